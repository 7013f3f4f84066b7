//! The second stage: images become a payload. `docs/payload.md` gives the format.
//!
//! One thread reads and verifies blobs and cuts the tar stream into pieces, a pool makes a gzip member of each piece,
//! the caller's thread joins the members into chunks, and one more hashes them all. Where pieces and chunks end depends
//! only on the content.

mod arrival;
pub mod beside;
mod checksum;
mod folder;
mod members;
mod packed;
mod pieces;

pub use arrival::while_downloading;
pub use folder::{Extras, SEED_ID, Settings, check_folder, foreign_files, settings_in, write_files, write_folder};
pub use packed::Packed;
pub use pieces::is_raw;

use crate::model::{Blob, Images, omitted};
use anyhow::Result;
use beside::Beside;
use ociseed_base::Events;
use ociseed_registry::digest::Digest;
use ociseed_registry::index;
use ociseed_registry::limits::CHUNK_BYTES;
use ociseed_registry::payload::{ChunkRecord, SeedFile};
use pieces::Boundary;

/// A chunk is held in memory.
pub const MAX_CHUNK_MIB: usize = 32;

/// Hands each chunk to `keep`, in order. An error means that the chunks so far are worthless.
pub fn pack(images: &Images, events: &Events, keep: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<SeedFile> {
    pack_in(CHUNK_BYTES, images, &Beside::default(), events, &|| Ok(()), keep)
}

/// The checksum does not depend on `chunk_bytes`.
fn pack_in(
    chunk_bytes: usize,
    images: &Images,
    beside: &Beside,
    events: &Events,
    proceed: &dyn Fn() -> Result<()>,
    keep: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<SeedFile> {
    events.transfer("Packing", images.local().map(Blob::size).sum());
    let (index, omitted) = (images.index(), omitted::write(images)?);
    let mut files = vec![(index::FILE, &index[..]), (index::LAYOUT_FILE, index::LAYOUT)];
    files.extend(omitted.as_deref().map(|list| (omitted::FILE, list)));
    let beside = beside.list();
    files.extend(beside.as_deref().map(|list| (beside::LIST, list)));
    let whole = checksum::Checksum::start()?;
    let mut chunks = Vec::new();
    let mut chunk = Vec::with_capacity(chunk_bytes);

    let produce = |emit: &mut dyn FnMut(pieces::Piece) -> Result<()>| pieces::cut(images, &files, events, emit);
    members::compress_in_order(produce, &mut |member| {
        // Not once a chunk: a gigabyte of zeros fits in one.
        proceed()?;
        let mut rest = &member.bytes[..];
        while !rest.is_empty() {
            let (taken, left) = rest.split_at(rest.len().min(chunk_bytes - chunk.len()));
            chunk.extend_from_slice(taken);
            rest = left;
            // Larger chunks are asked for to have fewer, so they do not end with each large blob.
            let ends_early =
                member.boundary == Boundary::End || (member.boundary == Boundary::Blob && chunk_bytes == CHUNK_BYTES);
            if chunk.len() == chunk_bytes || (rest.is_empty() && ends_early) {
                chunks.push(ChunkRecord { size: chunk.len() as u64, sha256: Digest::of(&chunk) });
                keep(&chunk)?;
                chunk.clear();
            }
        }
        whole.add(member.bytes);
        Ok(())
    })?;
    let size = chunks.iter().map(|chunk| chunk.size).sum();
    let newest_patch = images.omitted().flat_map(|blob| blob.patches()).map(|patch| patch.format).max();
    let format = match (omitted, newest_patch) {
        (None, _) => SeedFile::FORMAT,
        (Some(_), None) => SeedFile::DELTA_FORMAT,
        (Some(_), Some(patch_format)) => SeedFile::DELTA_FORMAT + u64::from(patch_format),
    };
    Ok(SeedFile { format, sha256: whole.finish()?, size, index: Digest::of(&index), chunks })
}

#[cfg(test)]
mod tests;
