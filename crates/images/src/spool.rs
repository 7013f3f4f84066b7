//! Scratch space on disk: one file with no name, so that nothing is left however the process ends.

use crate::extent::Extent;
use anyhow::Result;
use ociseed_base::Problem;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Spool {
    file: OnceLock<Arc<File>>,
    end: AtomicU64,
}

/// A range of the spool that one writer fills.
pub struct Slot {
    file: Arc<File>,
    offset: u64,
    size: u64,
}

impl Spool {
    pub fn file(&self) -> Result<Arc<File>> {
        if let Some(file) = self.file.get() {
            return Ok(file.clone());
        }
        let file = tempfile::tempfile_in(folder()).map_err(unwritable)?;
        Ok(self.file.get_or_init(|| Arc::new(file)).clone())
    }

    pub fn reserve(&self, size: u64) -> Result<Slot> {
        let offset = self.end.fetch_update(Relaxed, Relaxed, |end| end.checked_add(size));
        let offset = offset.map_err(|_| unwritable(io::ErrorKind::FileTooLarge.into()))?;
        Ok(Slot { file: self.file()?, offset, size })
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Extent> {
        let slot = self.reserve(bytes.len() as u64)?;
        slot.write_at(0, bytes)?;
        Ok(slot.extent())
    }

    /// Copies a stream of unknown length. Nothing else may use the spool meanwhile.
    pub fn append(&self, content: &mut dyn Read) -> Result<Extent> {
        let mut slot = Slot { size: u64::MAX, ..self.reserve(0)? };
        slot.size = slot.fill(content)?;
        self.end.fetch_add(slot.size, Relaxed);
        Ok(slot.extent())
    }
}

impl Slot {
    pub fn write_at(&self, position: u64, bytes: &[u8]) -> Result<()> {
        anyhow::ensure!(position + bytes.len() as u64 <= self.size, "it has more than the stated {} bytes", self.size);
        Ok(self.file.write_all_at(bytes, self.offset + position).map_err(unwritable)?)
    }

    /// Copies all of `content`, and gives its length.
    pub fn fill(&self, content: &mut dyn Read) -> Result<u64> {
        let mut buffer = vec![0; self.size.clamp(1, BUFFER_BYTES as u64) as usize];
        let mut position = 0;
        loop {
            match content.read(&mut buffer)? {
                0 => return Ok(position),
                count => {
                    self.write_at(position, &buffer[..count])?;
                    position += count as u64;
                }
            }
        }
    }

    pub fn extent(&self) -> Extent {
        Extent::in_open_file(self.file.clone(), self.offset, self.size)
    }
}

/// `/tmp` is often memory, and images are large.
fn folder() -> PathBuf {
    let on_disk = Path::new("/var/tmp");
    let is_usable = || rustix::fs::access(on_disk, rustix::fs::Access::WRITE_OK).is_ok();
    if std::env::var_os("TMPDIR").is_none() && is_usable() { on_disk.into() } else { std::env::temp_dir() }
}

fn unwritable(cause: io::Error) -> Problem {
    Problem::new(format!("cannot write scratch data in {}: {cause}", folder().display()))
        .hint("free some space there, or set TMPDIR to a folder with room for the uncompressed images")
}
