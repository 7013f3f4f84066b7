//! The files that making and applying a patch work on.

use crate::extent::{Extent, ExtentReader};
use crate::model::Blob;
use crate::spool::{Slot, Spool};
use anyhow::Result;
use ociseed_patch::Text;
use ociseed_registry::digest::{Digest, Hasher};
use std::io::{self, Write};

/// The text of an old layer, on the disk for as long as this lives.
pub fn text_of(base: &Blob) -> Result<ExtentReader> {
    Ok(Spool::default().append(&mut ociseed_patch::text_of(base.open()?)?)?.open()?)
}

pub fn as_texts<'a>(readers: impl IntoIterator<Item = &'a mut ExtentReader>) -> Vec<&'a mut dyn Text> {
    readers.into_iter().map(|own| own as &mut dyn Text).collect()
}

/// Hashes what it is given, and keeps it if it has a slot. It takes no more than the slot's size.
pub struct Output {
    slot: Option<Slot>,
    hasher: Hasher,
    size: u64,
    /// Why the disk has refused a write. That is no fault of a patch.
    pub refusal: Option<anyhow::Error>,
}

impl Output {
    pub fn new(slot: Option<Slot>, hasher: Hasher) -> Self {
        Self { slot, hasher, size: 0, refusal: None }
    }

    pub fn finish(self) -> (Digest, Extent) {
        (self.hasher.finish(), self.slot.map_or(Extent::absent(self.size), |slot| slot.extent().part(0, self.size)))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(slot) = &self.slot {
            if self.size + bytes.len() as u64 > slot.extent().size() {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            if let Err(cause) = slot.write_at(self.size, bytes) {
                self.refusal = Some(cause);
                return Err(io::ErrorKind::StorageFull.into());
            }
        }
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
