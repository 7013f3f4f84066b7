//! The blobs of all sources, each once, and what the manifests among them say.

use super::platform::PlatformFilter;
use super::{Blob, Omission, Presence};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, Manifest, Platform};
use std::collections::{BTreeMap, BTreeSet};

/// How many deltas of one command may each build on the one before.
const PATCHES_IN_A_ROW: usize = 100;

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
        if self.blobs.get(&blob.digest).is_none_or(|own| own.ease() < blob.ease()) {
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
        self.find_bases(other);
    }

    /// Gives patches the bases that are here or in `other`. A base may have to be rebuilt itself.
    pub fn find_bases(&mut self, other: &Self) {
        for _ in 0..PATCHES_IN_A_ROW {
            let find = |base: &Blob| {
                let copies = [&*self, other].into_iter().filter_map(|content| content.blobs.get(&base.digest));
                copies
                    .filter(|own| own.size() == base.size() && !own.is_omitted())
                    .max_by_key(|own| own.ease())
                    .cloned()
            };
            let found = Vec::from_iter(self.blobs.values().filter_map(|blob| with_bases(blob, find)));
            if found.is_empty() {
                return;
            }
            self.blobs.extend(found.into_iter().map(|blob| (blob.digest.clone(), blob)));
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

    /// The children of `root` that are here, and theirs.
    pub fn manifests_below(&self, root: &Digest) -> BTreeSet<Digest> {
        let mut below = BTreeSet::new();
        let mut pending: Vec<&Manifest> = self.manifests.get(root).into_iter().collect();
        while let Some(parent) = pending.pop() {
            for child in parent.children() {
                if let Some(manifest) = self.manifests.get(&child.digest)
                    && below.insert(child.digest.clone())
                {
                    pending.push(manifest);
                }
            }
        }
        below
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

    /// A manifest's descriptor, with its true media type and nothing that a source added.
    pub fn describe(&self, digest: &Digest) -> Option<Descriptor> {
        Some(Descriptor::new(self.manifests.get(digest)?.media_type(), digest.clone(), self.blobs.get(digest)?.size()))
    }
}

/// `None` unless `find` gives a base that one of its patches lacks.
fn with_bases(blob: &Blob, find: impl Fn(&Blob) -> Option<Blob>) -> Option<Blob> {
    let Presence::Omitted(omission) = &blob.presence else { return None };
    let mut lacking = omission.patches.iter().flat_map(|patch| &patch.bases).filter(|base| base.is_omitted());
    lacking.find_map(&find)?;
    let mut omission = Omission::clone(omission);
    for base in omission.patches.iter_mut().flat_map(|patch| &mut patch.bases).filter(|base| base.is_omitted()) {
        find(base).into_iter().for_each(|found| *base = found);
    }
    let presence = match omission.patches.iter().position(|patch| !patch.bases.iter().any(Blob::is_omitted)) {
        Some(usable) => Presence::Patched(omission.patches.swap_remove(usable).into()),
        None => Presence::Omitted(omission.into()),
    };
    Some(Blob { presence, ..blob.clone() })
}
