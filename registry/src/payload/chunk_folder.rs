//! Where a payload's files lie: a folder on disk, or one inside an archive.

use crate::{Error, Result};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub trait ChunkFolder: Send + Sync {
    /// For messages.
    fn path(&self) -> &Path;

    fn names(&self) -> Result<Vec<String>>;

    /// A file's size and content.
    fn open(&self, name: &str) -> Result<(u64, Box<dyn Read>)>;

    fn unreadable(&self, name: &str, cause: io::Error) -> Error {
        Error::io("read", &self.path().join(name), cause)
    }
}

/// Links are followed: a ConfigMap volume holds nothing else.
impl ChunkFolder for PathBuf {
    fn path(&self) -> &Path {
        self
    }

    fn names(&self) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = fs::read_dir(self).and_then(|entries| entries.map(name).collect());
        names.map_err(|cause| Error::io("read the chunks in", self, cause))
    }

    fn open(&self, name: &str) -> Result<(u64, Box<dyn Read>)> {
        let path = self.join(name);
        let opened = fs::metadata(&path).and_then(|metadata| match metadata.is_file() {
            true => Ok((metadata.len(), File::open(&path)?)),
            // Opening a pipe would wait for ever.
            false => Err(io::Error::other("it is not a file")),
        });
        let (size, file) = opened.map_err(|cause| self.unreadable(name, cause))?;
        Ok((size, Box::new(file)))
    }
}
