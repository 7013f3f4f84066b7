//! The blobs of all sources, each once, and what the manifests among them say.

use super::Blob;
use super::platform::PlatformFilter;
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
    /// Of two copies, it keeps the one that is easier to read.
    pub fn add(&mut self, blob: Blob) {
        let ease = |blob: &Blob| (blob.is_local(), !blob.is_omitted());
        if self.blobs.get(&blob.digest).is_none_or(|own| ease(own) < ease(&blob)) {
            self.blobs.insert(blob.digest.clone(), blob);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        other.blobs.into_values().for_each(|blob| self.add(blob));
        self.manifests.extend(other.manifests);
        self.platforms.extend(other.platforms);
    }

    /// Takes from `other` the blobs that are not local here.
    pub fn borrow_from(&mut self, other: &Self) {
        for (digest, blob) in self.blobs.iter_mut().filter(|(_, blob)| !blob.is_local()) {
            let same = other.blobs.get(digest).filter(|theirs| theirs.size() == blob.size() && !theirs.is_omitted());
            same.into_iter().for_each(|theirs| *blob = theirs.clone());
        }
    }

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

    /// The URL of a layer that this manifest lists, and that is not here.
    pub fn own_url_layer(&self, manifest: &Digest) -> Option<&str> {
        let mut layers = self.manifests.get(manifest)?.layers().iter();
        layers.find(|layer| !self.blobs.contains_key(&layer.digest))?.urls.as_ref()?.first().map(String::as_str)
    }

    /// The same for the image `root` on any of `wanted`. With none wanted, Windows counts only if it has nothing else.
    pub fn url_layer(&self, root: &Digest, wanted: &PlatformFilter) -> Option<&str> {
        let reached = self.reach(root);
        let has_linux = reached.iter().filter_map(|own| self.platforms.get(own)).any(|own| own.os != "windows");
        let is_needed =
            |own: &Platform| if wanted.0.is_empty() { own.os != "windows" || !has_linux } else { wanted.keeps(own) };
        reached
            .iter()
            .filter(|own| self.platforms.get(own).is_none_or(is_needed))
            .find_map(|own| self.own_url_layer(own))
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
