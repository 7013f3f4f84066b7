//! The blobs of images that have been removed. Their files are gone, and their maps last while pulls may be under way.

use super::respond::{Reply, content};
use crate::digest::Digest;
use bytes::Bytes;
use hyper::http::request::Parts;
use std::time::{Duration, Instant};

/// From the last request for one. A runtime asks for a layer only when it has got some of the others.
const RETIRED_FOR: Duration = Duration::from_secs(600);

/// Sorted by digest. A manifest has its media type, and any other blob has none.
type Blobs = Vec<(Digest, String, Bytes)>;

/// Those of each change, and when one of them was last asked for.
#[derive(Default)]
pub struct Retired(Vec<(Blobs, Instant)>);

impl Retired {
    pub fn add(&mut self, blobs: Blobs) {
        self.0.push((blobs, Instant::now()));
    }

    pub fn expire(&mut self) {
        self.0.retain(|(_, used)| used.elapsed() < RETIRED_FOR);
    }

    /// Of the disk, which comes free with them.
    pub fn size(&self) -> u64 {
        self.0.iter().flat_map(|(blobs, _)| blobs).map(|(.., bytes)| bytes.len() as u64).sum()
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|(blobs, _)| blobs.len()).sum()
    }

    pub fn find(&mut self, request: &Parts, digest: &Digest, is_manifest: bool) -> Option<Reply> {
        self.0.iter_mut().find_map(|(blobs, used)| {
            let (_, media_type, bytes) = blobs.get(blobs.binary_search_by(|(own, ..)| own.cmp(digest)).ok()?)?;
            let media_type = if is_manifest { media_type } else { "application/octet-stream" };
            *used = Instant::now();
            (!media_type.is_empty()).then(|| content(request, media_type, digest, bytes))
        })
    }
}
