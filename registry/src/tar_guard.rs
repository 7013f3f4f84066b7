//! Bounds for reading an untrusted tar archive.

use crate::limits;
use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

/// The tar crate reads long names and pax records into memory, whatever size they claim. This counts entries, and
/// fails a read that takes more than [`limits::TAR_HEADER_BYTES`] to get from one entry to the next.
#[derive(Default)]
pub struct TarGuard {
    header_budget: Cell<Option<u64>>,
    entries: Cell<usize>,
}

impl TarGuard {
    pub fn reader<R>(&self, inner: R) -> GuardedReader<'_, R> {
        GuardedReader { guard: self, inner }
    }

    /// The next entry. Unless the archive seeks, the caller must have read the last one to its end.
    pub fn next<T>(&self, entries: &mut impl Iterator<Item = io::Result<T>>) -> io::Result<Option<T>> {
        self.header_budget.set(Some(limits::TAR_HEADER_BYTES));
        let entry = entries.next().transpose();
        self.header_budget.set(None);
        if self.entries.replace(self.entries.get() + 1) > limits::TAR_ENTRIES {
            return Err(io::Error::other(format!("it has more than the limit of {} entries", limits::TAR_ENTRIES)));
        }
        entry
    }
}

pub struct GuardedReader<'a, R> {
    guard: &'a TarGuard,
    inner: R,
}

impl<R: Read> Read for GuardedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if let Some(budget) = self.guard.header_budget.get() {
            let Some(left) = budget.checked_sub(count as u64) else {
                let limit = limits::TAR_HEADER_BYTES;
                return Err(io::Error::other(format!("an entry's header is over the limit of {limit} bytes")));
            };
            self.guard.header_budget.set(Some(left));
        }
        Ok(count)
    }
}

impl<R: Seek> Seek for GuardedReader<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }
}

/// An entry's path without `.` and empty components, or `None` if it is absolute or has a `..`.
pub fn contained_path(path: &str) -> Option<String> {
    let components: Vec<&str> = path.split('/').filter(|component| !matches!(*component, "" | ".")).collect();
    (!path.starts_with('/') && !components.contains(&"..")).then(|| components.join("/"))
}
