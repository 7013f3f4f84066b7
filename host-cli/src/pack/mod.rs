//! The second stage: images become a payload. `docs/payload.md` gives the format.
//!
//! One thread reads and verifies blobs and cuts the tar stream into pieces, a pool makes a gzip member of each piece,
//! the caller's thread joins the members into chunks, and one more hashes them all. Where pieces and chunks end depends
//! only on the content.

mod checksum;
mod folder;
mod members;
mod packed;
mod pieces;

pub use folder::{check_folder, is_payload_with, write_files, write_folder};
pub use packed::Packed;
pub use pieces::is_raw;

use crate::events::Events;
use crate::images::Images;
use anyhow::Result;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::CHUNK_BYTES;
use ociseed_registry::payload::{ChunkRecord, SeedFile};

/// Hands each chunk to `keep`, in order. An error means that the chunks so far are worthless.
pub fn pack(images: &Images, events: &Events, keep: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<SeedFile> {
    events.transfer("Packing", images.size());
    let index = images.index();
    let whole = checksum::Checksum::start()?;
    let mut chunks = Vec::new();
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);

    let produce = |emit: &mut dyn FnMut(pieces::Piece) -> Result<()>| pieces::cut(images, &index, events, emit);
    members::compress_in_order(produce, &mut |member| {
        let mut rest = &member.bytes[..];
        while !rest.is_empty() {
            let (taken, left) = rest.split_at(rest.len().min(CHUNK_BYTES - chunk.len()));
            chunk.extend_from_slice(taken);
            rest = left;
            if chunk.len() == CHUNK_BYTES || (rest.is_empty() && member.ends_chunk) {
                chunks.push(ChunkRecord { size: chunk.len() as u64, sha256: Digest::of(&chunk) });
                keep(&chunk)?;
                chunk.clear();
            }
        }
        whole.add(member.bytes);
        Ok(())
    })?;
    let size = chunks.iter().map(|chunk| chunk.size).sum();
    Ok(SeedFile { format: SeedFile::FORMAT, sha256: whole.finish()?, size, index: Digest::of(&index), chunks })
}

#[cfg(test)]
mod tests;
