//! What a streamed pod has, what it lacks, and whether that fits.

use crate::model::Space;
use crate::placement::limits;
use ociseed_base::Problem;
use ociseed_images::{Blob, Images};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Manifest;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Holdings {
    /// The size of each file.
    pub whole: BTreeMap<Digest, u64>,
    pub parts: BTreeMap<Digest, u64>,
    /// The index that it serves.
    pub serving: Option<Digest>,
    /// The index that an earlier seed of this name has left in its folder.
    pub left: Option<Digest>,
    /// Of either. `None` for the injector of an earlier release, which does not tell.
    pub generation: Option<u64>,
    /// As they were stored with that index.
    pub settings: Option<String>,
    pub space: Space,
}

impl Holdings {
    /// Each blob to send, and the offset to start from. A manifest follows its parts, so one on disk is always complete.
    pub fn lacking(&self, images: &Images) -> Vec<(Blob, u64)> {
        let offset = |blob: &Blob| self.parts.get(&blob.digest).copied().filter(|part| *part <= blob.size());
        let absent = images.content.blobs.values().filter(|blob| !self.whole.contains_key(&blob.digest));
        let mut lacking = absent.map(|blob| (blob.clone(), offset(blob).unwrap_or(0))).collect::<Vec<_>>();
        lacking.sort_by_key(|(blob, _)| images.content.manifests.get(&blob.digest).map(Manifest::is_index));
        lacking
    }

    /// How many bytes of each of `blobs` it does not have yet.
    pub fn lacking_sizes(&self, blobs: &BTreeMap<Digest, u64>) -> Vec<u64> {
        let absent = blobs.iter().filter(|(digest, _)| !self.whole.contains_key(*digest));
        absent.map(|(digest, size)| size.saturating_sub(self.parts.get(digest).copied().unwrap_or(0))).collect()
    }

    /// The old blobs stay until the new ones are all there, so the pod's `limit` must hold both.
    pub fn over_the_limit(&self, lacking: &[u64], limit: &str) -> Option<Problem> {
        limits::disk_problem(limit, self.whole.values().chain(self.parts.values()).chain(lacking).copied())
    }
}
