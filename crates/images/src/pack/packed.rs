//! A payload in scratch space, ready to be uploaded.

use crate::extent::Extent;
use crate::model::Images;
use crate::spool::Spool;
use anyhow::{Result, ensure};
use ociseed_base::Events;
use ociseed_registry::digest::Digest;
use ociseed_registry::payload::{ChunkRecord, SeedFile};

#[derive(Clone, Debug)]
pub struct Packed {
    pub seed_file: SeedFile,
    pub chunks: Vec<Extent>,
}

impl Packed {
    /// Gives `None`, as early as it can tell, if the payload has more than `limit` bytes.
    pub fn within(images: &Images, limit: u64, events: &Events) -> Result<Option<Self>> {
        let mut stored = 0;
        for blob in images.content.blobs.values() {
            stored += if super::pieces::is_raw(blob)? { 0 } else { blob.size() };
        }
        if stored > limit {
            return Ok(None);
        }
        let (spool, mut chunks, mut size) = (Spool::default(), Vec::new(), 0);
        let outcome = super::pack(images, events, &mut |chunk| {
            size += chunk.len() as u64;
            ensure!(size <= limit, "the payload is too large");
            chunks.push(spool.put(chunk)?);
            Ok(())
        });
        if size > limit { Ok(None) } else { Ok(Some(Self { seed_file: outcome?, chunks })) }
    }

    /// The same payload, with the same checksum, in chunks of at most `size` bytes.
    pub fn split(&self, size: u64) -> Result<Self> {
        let parts = |chunk: &Extent| {
            (0..chunk.size().div_ceil(size)).map(|part| chunk.part(part * size, size)).collect::<Vec<_>>()
        };
        let chunks: Vec<Extent> = self.chunks.iter().flat_map(parts).collect();
        let record = |chunk: &Extent| Ok(ChunkRecord { size: chunk.size(), sha256: Digest::of(&chunk.to_vec()?) });
        let records = chunks.iter().map(record).collect::<Result<_>>()?;
        Ok(Self { seed_file: SeedFile { chunks: records, ..self.seed_file.clone() }, chunks })
    }
}
