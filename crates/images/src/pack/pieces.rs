//! Writes the layout as a tar stream, cut into pieces that can be compressed independently.

use crate::compression::Compression;
use crate::model::{Blob, Images};
use anyhow::Result;
use ociseed_base::Events;
use ociseed_registry::digest::Digest;
use std::io::Read;

/// Large enough that starting each without history costs under one percent.
const PIECE_BYTES: usize = 512 << 10;
/// From this size a blob has chunks of its own, which stay the same when other blobs change.
const LARGE_BLOB_BYTES: u64 = 512 << 10;
const BLOCK: u64 = 512;

pub struct Piece {
    pub bytes: Vec<u8>,
    pub deflate: bool,
    pub boundary: Boundary,
}

/// What ends with a piece.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    None,
    /// A large one.
    Blob,
    End,
}

/// `files` are what the layout has beside its blobs.
pub fn cut(
    images: &Images,
    files: &[(&str, &[u8])],
    events: &Events,
    emit: &mut dyn FnMut(Piece) -> Result<()>,
) -> Result<()> {
    let mut cutter = Cutter { piece: Vec::new(), deflate: false, emit };
    let mut blobs = Vec::from_iter(images.carried());
    blobs.sort_by_key(|blob| order(blob));
    for group in blobs.chunk_by(|one, next| is_large(one) == is_large(next)) {
        // Each is looked at only in its turn, since later ones may still be on their way.
        let mut raw = Vec::new();
        for blob in group {
            if is_raw(blob)? { raw.push(blob) } else { cutter.blob(blob, false, events)? }
        }
        raw.into_iter().try_for_each(|blob| cutter.blob(blob, true, events))?;
    }
    cutter.set_deflate(true)?;
    for (name, mut content) in files.iter().copied() {
        cutter.entry(name, content.len() as u64, &mut content, &Events::ignored())?;
    }
    cutter.piece.extend([0; 2 * BLOCK as usize]);
    cutter.end_piece(Boundary::End)
}

/// The order in which blobs are first read. Large ones come first, so that all that changes with any image shares the last chunks.
pub fn order(blob: &Blob) -> (bool, Digest) {
    (!is_large(blob), blob.digest.clone())
}

fn is_large(blob: &Blob) -> bool {
    blob.size() >= LARGE_BLOB_BYTES
}

/// Whether deflating it is worth the time.
pub fn is_raw(blob: &Blob) -> Result<bool> {
    let head = blob.extent.head(Compression::HEAD_BYTES).map_err(|cause| blob.unreadable(&cause))?;
    Ok(Compression::detect(&head).is_none())
}

struct Cutter<'a> {
    piece: Vec<u8>,
    deflate: bool,
    emit: &'a mut dyn FnMut(Piece) -> Result<()>,
}

impl Cutter<'_> {
    fn set_deflate(&mut self, deflate: bool) -> Result<()> {
        if deflate != self.deflate && !self.piece.is_empty() {
            self.end_piece(Boundary::None)?;
        }
        self.deflate = deflate;
        Ok(())
    }

    fn blob(&mut self, blob: &Blob, deflate: bool, events: &Events) -> Result<()> {
        self.set_deflate(deflate)?;
        self.entry(&blob.digest.layout_path(), blob.size(), &mut blob.open()?, events)?;
        if is_large(blob) { self.end_piece(Boundary::Blob) } else { Ok(()) }
    }

    fn entry(&mut self, name: &str, size: u64, content: &mut dyn Read, events: &Events) -> Result<()> {
        self.piece.extend(header(name, size)?);
        let mut left = size;
        while left > 0 {
            if self.piece.len() >= PIECE_BYTES {
                self.end_piece(Boundary::None)?;
            }
            let start = self.piece.len();
            let count = left.min((PIECE_BYTES - start) as u64);
            self.piece.resize(start + count as usize, 0);
            content.read_exact(&mut self.piece[start..])?;
            events.advanced(count);
            left -= count;
        }
        // An empty blob is checked by the read that finds its end.
        content.read_to_end(&mut self.piece)?;
        self.piece.resize(self.piece.len() + (size.next_multiple_of(BLOCK) - size) as usize, 0);
        Ok(())
    }

    fn end_piece(&mut self, boundary: Boundary) -> Result<()> {
        let bytes = std::mem::replace(&mut self.piece, Vec::with_capacity(PIECE_BYTES));
        (self.emit)(Piece { bytes, deflate: self.deflate, boundary })
    }
}

/// With nothing of this machine in it. A sha512 name needs GNU's long-name entry, which the builder adds.
fn header(name: &str, size: u64) -> Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(size);
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, name, std::io::empty())?;
    Ok(builder.get_ref().clone())
}
