//! The copy of a stream's `index.json` in its record. With it, a replica that has missed a change can serve what it has
//! of the newest images, although no other replica is left to tell it which those are.

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::INDEX_BYTES;
use ociseed_registry::stream::INDEX_COPY_FILE;
use std::io::Read;

/// With the rest of the record, and as base64, that stays below the 1 MiB that proxies often allow a request.
const MAX_GZIP_BYTES: usize = 512 << 10;

/// An index that is too large is left out.
pub fn attach(record: &mut ConfigMap, index: &[u8]) {
    let mut gzip = Vec::new();
    let is_compressed = GzEncoder::new(index, Compression::default()).read_to_end(&mut gzip).is_ok();
    if is_compressed && gzip.len() <= MAX_GZIP_BYTES {
        record.binary_data = Some([(INDEX_COPY_FILE.into(), ByteString(gzip))].into());
    }
}

/// `None` unless the record has a copy with this digest.
pub fn read(record: &ConfigMap, digest: &Digest) -> Option<Bytes> {
    let ByteString(gzip) = record.binary_data.as_ref()?.get(INDEX_COPY_FILE)?;
    let mut index = Vec::new();
    GzDecoder::new(&gzip[..]).take(INDEX_BYTES).read_to_end(&mut index).ok()?;
    (Digest::of(&index) == *digest).then(|| index.into())
}
