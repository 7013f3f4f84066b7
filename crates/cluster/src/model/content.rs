//! What the seed is to serve, without the bytes.

use super::last_add::LastAdd;
use super::spec::SeedSpec;
use bytes::Bytes;
use ociseed_images::Summary;
use ociseed_registry::digest::Digest;

#[derive(Clone, Debug)]
pub struct Content {
    pub index: Digest,
    /// `index.json` itself. Empty where there are no sources, and nothing in the cluster has told it.
    pub index_bytes: Bytes,
    pub images: Vec<Summary>,
    pub last_add: LastAdd,
    pub blob_sizes: Vec<u64>,
    /// The size of the blobs that the running seed is not known to have.
    pub bytes_to_send: u64,
    /// Whether `--via auto` would put it into ConfigMaps.
    pub is_small: bool,
}

impl Content {
    /// What the seed of `spec` has, for a run with no sources. `index_bytes` is empty if nothing has told it.
    pub fn of_the_running(spec: &SeedSpec, index_bytes: Bytes) -> Self {
        let images = Summary::from_index(&index_bytes).unwrap_or_default();
        // Images share layers, so only the largest tells for certain how much disk a node needs.
        let largest = images.iter().map(|image| image.size).max();
        Self {
            // A reconstructed record has none, and the run then learns it from the replicas before it needs it.
            index: spec.catalog.index.clone().unwrap_or_else(|| Digest::of(&index_bytes)),
            index_bytes,
            last_add: spec.catalog.last_add.clone(),
            blob_sizes: largest.into_iter().collect(),
            images,
            bytes_to_send: 0,
            is_small: !spec.is_stream(),
        }
    }

    pub fn size(&self) -> u64 {
        self.blob_sizes.iter().sum()
    }
}
