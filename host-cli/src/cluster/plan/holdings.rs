//! What a streamed pod has, what it lacks, and whether that fits.

use super::limits;
use crate::images::{Blob, Images};
use crate::problem::Problem;
use indicatif::HumanBytes;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Manifest;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Holdings {
    /// The size of each file.
    pub whole: BTreeMap<Digest, u64>,
    pub parts: BTreeMap<Digest, u64>,
    pub free_disk: u64,
    pub total_disk: u64,
}

impl Holdings {
    /// Each blob to send, and the offset to start from. A manifest follows its parts, so one on disk is always complete.
    pub fn lacking(&self, images: &Images) -> Vec<(Blob, u64)> {
        let offset = |blob: &Blob| self.parts.get(&blob.digest).copied().filter(|part| *part <= blob.size());
        let absent = images.content.blobs.values().filter(|blob| !self.whole.contains_key(&blob.digest));
        let mut lacking = Vec::from_iter(absent.map(|blob| (blob.clone(), offset(blob).unwrap_or(0))));
        lacking.sort_by_key(|(blob, _)| images.content.manifests.get(&blob.digest).map(Manifest::is_index));
        lacking
    }

    /// The old blobs stay until the new ones are all there, so the pod's `limit` and its node must hold both.
    pub fn check_room(&self, lacking: &[(Blob, u64)], limit: Option<&str>, node: &str) -> Result<(), Problem> {
        let new = lacking.iter().map(|(blob, offset)| blob.size() - offset);
        let all = self.whole.values().chain(self.parts.values()).copied().chain(new.clone());
        limit.and_then(|limit| limits::disk_problem(limit, all)).map_or(Ok(()), Err)?;
        let (free, needed) = (HumanBytes(self.free_disk), HumanBytes(new.sum()));
        if self.total_disk > 0 && needed.0 > free.0 {
            let message = format!("{node} has too little disk: {free} are free, and the seed needs {needed} more");
            return Err(Problem::new(message).hint("free some space there, or choose another node with --node"));
        }
        Ok(())
    }

    /// Whether `needed` more bytes leave under a tenth of the disk free.
    pub fn is_left_tight(&self, needed: u64) -> bool {
        needed > 0 && self.free_disk.saturating_sub(needed) < self.total_disk / 10
    }
}
