//! The agent, as it travels: gzip, in chunks.

use anyhow::Result;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use ociseed_registry::digest::Digest;
use std::io::Read;

/// The most that an injector may have, which passes a proxy that caps requests at 1 MiB.
const CHUNK_BYTES: usize = super::elf::MAX_INJECTOR_BYTES;

#[derive(Clone, Debug)]
pub struct Agent {
    gzip: Bytes,
    /// Of the program itself.
    pub sha256: Digest,
}

impl Agent {
    pub fn of(program: &[u8]) -> Result<Self> {
        let mut gzip = Vec::new();
        GzEncoder::new(program, Compression::best()).read_to_end(&mut gzip)?;
        Ok(Self { gzip: gzip.into(), sha256: Digest::of(program) })
    }

    /// From the files of the build script, which are empty for an architecture that the build lacks.
    pub(super) fn embedded(gzip: &'static [u8], sha256: &str) -> Option<Self> {
        Some(Self { gzip: Bytes::from_static(gzip), sha256: Digest::from_checksum(sha256).ok()? })
    }

    pub fn program(&self) -> Result<Vec<u8>> {
        let mut program = Vec::new();
        GzDecoder::new(&self.gzip[..]).read_to_end(&mut program)?;
        Ok(program)
    }

    pub fn chunks(&self) -> Vec<Bytes> {
        self.gzip.chunks(CHUNK_BYTES).map(|chunk| self.gzip.slice_ref(chunk)).collect()
    }
}
