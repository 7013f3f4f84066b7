//! A blob of a source. Its content is checked against its digest whenever it is read.

use crate::extent::{Extent, ExtentReader};
use crate::problem::Problem;
use anyhow::Result;
use ociseed_registry::digest::{Digest, HashingReader};
use std::io::{self, Read};

#[derive(Clone, Debug)]
pub struct Blob {
    pub digest: Digest,
    pub extent: Extent,
    /// The source and the entry, for messages.
    pub origin: String,
}

impl Blob {
    /// A blob that we made ourselves.
    pub fn made(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), extent: Extent::in_memory(bytes), origin: "ociseed".into() }
    }

    pub fn size(&self) -> u64 {
        self.extent.size()
    }

    /// The read that would deliver the last byte fails instead if the digest does not hold.
    pub fn open(&self) -> io::Result<BlobReader> {
        let content = self.extent.open().map_err(|cause| self.unreadable(&cause))?;
        let content = Some(HashingReader::new(content, self.digest.algorithm()));
        Ok(BlobReader { blob: self.clone(), content, left: self.size() })
    }

    /// Reads a manifest or a config, which may have `limit` bytes at most.
    pub fn read(&self, limit: u64) -> Result<Vec<u8>> {
        anyhow::ensure!(
            self.size() <= limit,
            "{}: its {} bytes are over the limit of {limit}",
            self.origin,
            self.size()
        );
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.open()?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn unreadable(&self, cause: &io::Error) -> io::Error {
        io::Error::other(format!("{}: {cause}", self.origin))
    }
}

pub struct BlobReader {
    blob: Blob,
    content: Option<HashingReader<ExtentReader>>,
    left: u64,
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(content) = &mut self.content else { return Ok(0) };
        let count = content.read(buffer).map_err(|cause| self.blob.unreadable(&cause))?;
        self.left -= count as u64;
        match self.content.take_if(|_| self.left == 0).map(HashingReader::finish) {
            Some(actual) if actual != self.blob.digest => {
                let Blob { origin, digest, .. } = &self.blob;
                let message = format!("{origin}: blob {digest} does not match its digest: its content is {actual}");
                Err(io::Error::other(Problem::new(message).hint("the source is corrupt: copy or export it again")))
            }
            _ => Ok(count),
        }
    }
}
