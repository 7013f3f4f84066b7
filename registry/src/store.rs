//! Content that has been checked against its digest. Nothing else is ever served.

use crate::digest::Digest;
use crate::manifest::Descriptor;
use bytes::Bytes;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;

/// An OCI layout: `index.json` and the blobs, manifests among them.
#[derive(Clone, Default)]
pub struct Store {
    pub index: Bytes,
    pub(crate) blobs: BTreeMap<Digest, Bytes>,
    /// Some raw layers again, in the gzip form in which they arrived.
    pub(crate) gzipped: BTreeMap<Digest, Bytes>,
}

impl Store {
    /// The caller vouches that `bytes` has this digest.
    pub fn insert_verified(&mut self, digest: Digest, bytes: Bytes) {
        self.blobs.insert(digest, bytes);
    }

    pub fn insert(&mut self, media_type: &str, bytes: Vec<u8>) -> Descriptor {
        let descriptor = Descriptor::of(media_type, &bytes);
        self.blobs.insert(descriptor.digest.clone(), bytes.into());
        descriptor
    }

    pub fn get(&self, digest: &Digest) -> Option<&Bytes> {
        self.blobs.get(digest)
    }

    pub fn digests(&self) -> impl Iterator<Item = &Digest> {
        self.blobs.keys()
    }

    pub(crate) fn retain(&mut self, is_needed: &dyn Fn(&Digest) -> bool) {
        for blobs in [&mut self.blobs, &mut self.gzipped] {
            blobs.retain(|digest, _| is_needed(digest));
        }
    }
}

/// Maps a file that this process wrote and will not write again. Its pages count as cache, not as our memory.
pub fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: we only ever replace such a file by unlinking it, which leaves the mapped content as it is.
    unsafe { memmap2::Mmap::map(file) }.map(Bytes::from_owner)
}
