//! The files that making and applying a patch write.

use crate::extent::Extent;
use crate::spool::Slot;
use anyhow::Result;
use ociseed_registry::digest::{Digest, Hasher};
use std::io::{self, Write};

/// Writes a slot from its start, and takes no more than its size.
pub struct Filling {
    slot: Slot,
    size: u64,
    refusal: Option<anyhow::Error>,
}

impl Filling {
    pub fn new(slot: Slot) -> Self {
        Self { slot, size: 0, refusal: None }
    }

    /// Fails if the disk has refused a write. That is no fault of a patch or a layer.
    pub fn check_disk(&mut self) -> Result<()> {
        self.refusal.take().map_or(Ok(()), Err)
    }

    pub fn extent(&self) -> Extent {
        self.slot.extent().part(0, self.size)
    }
}

impl Write for Filling {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.size + bytes.len() as u64 > self.slot.extent().size() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if let Err(cause) = self.slot.write_at(self.size, bytes) {
            self.refusal = Some(cause);
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hashes what it passes on.
pub struct Hashed<W> {
    pub to: W,
    hasher: Hasher,
}

impl<W> Hashed<W> {
    pub fn new(to: W, hasher: Hasher) -> Self {
        Self { to, hasher }
    }

    pub fn finish(self) -> (Digest, W) {
        (self.hasher.finish(), self.to)
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.to.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
