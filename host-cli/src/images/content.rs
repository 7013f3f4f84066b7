//! The blobs of all sources, each once, and what the manifests among them say.

use super::Blob;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, Manifest, Platform};
use std::collections::{BTreeMap, BTreeSet};

/// Every manifest in here is complete. Blobs are verified as they are read.
#[derive(Clone, Debug, Default)]
pub struct Content {
    /// Manifests too.
    pub blobs: BTreeMap<Digest, Blob>,
    pub manifests: BTreeMap<Digest, Manifest>,
    /// Of image manifests, from their configs.
    pub platforms: BTreeMap<Digest, Platform>,
}

impl Content {
    /// `root` and all that it reaches here, referrers aside.
    pub fn reach(&self, root: &Digest) -> BTreeSet<Digest> {
        let mut reached = BTreeSet::new();
        let mut pending = vec![root];
        while let Some(digest) = pending.pop() {
            if self.blobs.contains_key(digest)
                && reached.insert(digest.clone())
                && let Some(manifest) = self.manifests.get(digest)
            {
                pending.extend(manifest.blobs().chain(manifest.children()).map(|part| &part.digest));
            }
        }
        reached
    }

    pub fn subject_of(&self, digest: &Digest) -> Option<&Digest> {
        Some(&self.manifests.get(digest)?.subject.as_ref()?.digest)
    }

    /// Adds to `reached` those of `referrers` that refer to it, however indirectly, and gives them.
    pub fn follow_referrers<'a>(&self, reached: &mut BTreeSet<Digest>, referrers: &[&'a Digest]) -> Vec<&'a Digest> {
        let (mut followed, mut waiting) = (Vec::new(), referrers.to_vec());
        loop {
            let is_due =
                |referrer: &mut &Digest| self.subject_of(referrer).is_some_and(|subject| reached.contains(subject));
            let due: Vec<_> = waiting.extract_if(.., is_due).collect();
            if due.is_empty() {
                return followed;
            }
            reached.extend(due.iter().flat_map(|referrer| self.reach(referrer)));
            followed.extend(due);
        }
    }

    /// A manifest's descriptor, with its true media type and nothing that a source added.
    pub fn describe(&self, digest: &Digest) -> Option<Descriptor> {
        Some(Descriptor::new(self.manifests.get(digest)?.media_type(), digest.clone(), self.blobs.get(digest)?.size()))
    }
}
