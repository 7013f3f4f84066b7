//! Follows the manifests that refer to others, such as signatures, from their subjects.

use super::Content;
use ociseed_registry::digest::Digest;
use std::collections::{BTreeMap, BTreeSet};

/// Make it once for many images, since that looks at every referrer.
pub struct Referrers<'a> {
    content: &'a Content,
    by_subject: BTreeMap<&'a Digest, Vec<&'a Digest>>,
}

impl<'a> Referrers<'a> {
    /// Those of `manifests` that have a subject.
    pub fn among(manifests: impl IntoIterator<Item = &'a Digest>, content: &'a Content) -> Self {
        let mut by_subject = BTreeMap::<_, Vec<_>>::new();
        for manifest in manifests {
            if let Some(subject) = content.subject_of(manifest) {
                by_subject.entry(subject).or_default().push(manifest);
            }
        }
        Self { content, by_subject }
    }

    /// Adds to `reached` those that refer to it, however indirectly, and gives them.
    pub fn follow(&self, reached: &mut BTreeSet<Digest>) -> Vec<&'a Digest> {
        let mut waiting: Vec<&Digest> = reached.iter().flat_map(|subject| self.of(subject)).collect();
        let mut followed = Vec::new();
        while let Some(referrer) = waiting.pop() {
            followed.push(referrer);
            for blob in self.content.reach(referrer) {
                if !reached.contains(&blob) {
                    waiting.extend(self.of(&blob));
                    reached.insert(blob);
                }
            }
        }
        followed
    }

    /// The blobs of the manifest `root`, and of all that refers to it.
    pub fn needed_by(&self, root: &Digest) -> BTreeSet<Digest> {
        let mut reached = self.content.reach(root);
        self.follow(&mut reached);
        reached
    }

    fn of(&self, subject: &Digest) -> Vec<&'a Digest> {
        self.by_subject.get(subject).cloned().unwrap_or_default()
    }
}
