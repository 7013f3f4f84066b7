//! A blob of a source. Its content is checked against its digest whenever it is read.

use crate::extent::{Extent, ExtentReader};
use crate::spool::Spool;
use anyhow::Result;
use futures::future::LocalBoxFuture;
use ociseed_base::Problem;
use ociseed_registry::digest::{Digest, HashingReader};
use ociseed_registry::name::Repository;
use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

const CORRUPT_SOURCE: &str = "the source is corrupt: copy or export it again";
pub const CORRUPT_DOWNLOAD: &str = "the registry's copy is corrupt, or a proxy changes it";

#[derive(Clone, Debug)]
pub struct Blob {
    pub digest: Digest,
    pub extent: Extent,
    /// The source and the entry, for messages.
    pub origin: String,
    pub presence: Presence,
}

/// Where a blob's bytes are. Its size is always known.
#[derive(Clone, Debug)]
pub enum Presence {
    /// A delta has left it out.
    Omitted(Arc<Omission>),
    /// This patch gives it, and all the patch's bases can be had.
    Patched(Arc<Patch>),
    /// In a registry or a seed, from which it is downloaded only if it is needed.
    Remote(Arc<dyn Supplier>),
    Local,
}

/// Each site that a delta is for has the blob, or all the bases of one of its patches.
#[derive(Clone, Debug, Default)]
pub struct Omission {
    /// Where they have it, as far as is known.
    pub repositories: BTreeSet<Repository>,
    pub patches: Vec<Patch>,
}

#[derive(Clone, Debug)]
pub struct Patch {
    pub file: Blob,
    /// A site must read this format of patches.
    pub format: u32,
    /// The old layers that it draws on.
    pub bases: Vec<Blob>,
}

/// Who holds a download against its digest.
#[derive(Clone, Copy)]
pub enum Checker<'a> {
    Supplier,
    /// One that reads the whole blob through [`Blob::open`] while it arrives. It is told of the blob's start, as that grows.
    Reader(&'a dyn Fn(Extent)),
}

pub trait Supplier: fmt::Debug + Send + Sync {
    /// Gives a copy, in `spool` or elsewhere on this machine, or `None` if the blob is not there.
    fn supply<'a>(
        &'a self,
        blob: &'a Blob,
        spool: &'a Spool,
        checker: Checker<'a>,
    ) -> LocalBoxFuture<'a, Result<Option<Extent>>>;
}

impl Blob {
    pub fn local(digest: Digest, extent: Extent, origin: String) -> Self {
        Self { digest, extent, origin, presence: Presence::Local }
    }

    /// A blob that we made ourselves.
    pub fn made(bytes: Vec<u8>) -> Self {
        Self::local(Digest::of(&bytes), Extent::in_memory(bytes), "ociseed".into())
    }

    pub fn elsewhere(digest: Digest, size: u64, origin: String, presence: Presence) -> Self {
        Self { digest, extent: Extent::absent(size), origin, presence }
    }

    pub fn omitted(digest: Digest, size: u64, origin: String, omission: Omission) -> Self {
        Self::elsewhere(digest, size, origin, Presence::Omitted(omission.into()))
    }

    /// Those that still lack a base.
    pub fn patches(&self) -> &[Patch] {
        if let Presence::Omitted(omission) = &self.presence { &omission.patches } else { &[] }
    }

    /// Of two copies, the one with the greater number is easier to read.
    pub fn ease(&self) -> usize {
        match &self.presence {
            Presence::Omitted(omission) => usize::from(!omission.patches.is_empty()),
            Presence::Patched(_) => 2,
            Presence::Remote(_) => 3,
            Presence::Local => 4,
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.presence, Presence::Local)
    }

    pub fn is_omitted(&self) -> bool {
        matches!(self.presence, Presence::Omitted(_))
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
                let Blob { origin, digest, extent, .. } = &self.blob;
                let hint = if extent.is_growing() { CORRUPT_DOWNLOAD } else { CORRUPT_SOURCE };
                let message = format!("{origin}: blob {digest} does not match its digest: its content is {actual}");
                Err(io::Error::other(Problem::new(message).hint(hint)))
            }
            _ => Ok(count),
        }
    }
}
