//! The only code that writes while unpacking. It follows no link, and takes back its files unless told to keep them.

use crate::disk::{check_room, write_failure};
use crate::{Error, Result};
use bytes::Bytes;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const BUFFER_BYTES: usize = 256 << 10;

pub struct DataFolder {
    root: PathBuf,
    written: Vec<PathBuf>,
    buffer: Vec<u8>,
}

impl DataFolder {
    pub fn open(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).map_err(|cause| write_failure(root, 0, cause))?;
        Ok(Self { root: root.into(), written: Vec::new(), buffer: vec![0; BUFFER_BYTES] })
    }

    /// Writes and maps `name`, which must come from a constant or a `Digest`.
    ///
    /// What an earlier run left is replaced, never trusted, so a kill at any moment does no harm.
    pub fn write(&mut self, name: &str, size: u64, content: &mut dyn Read) -> Result<Bytes> {
        let path = self.root.join(name);
        let failed = |cause| write_failure(&path, size, cause);
        for (end, _) in name.match_indices('/') {
            let folder = self.root.join(&name[..end]);
            real_folder(&folder).map_err(|cause| write_failure(&folder, size, cause))?;
        }
        let _ = fs::remove_file(&path);
        let mut file = File::options().read(true).write(true).create_new(true).open(&path).map_err(failed)?;
        self.written.push(path.clone());
        check_room(&file, size).map_err(failed)?;

        let mut left = size;
        while left > 0 {
            let count = match content.read(&mut self.buffer) {
                Ok(0) => return Err(Error::malformed("the payload", &format_args!("it ends inside {name}"))),
                Ok(count) => count,
                Err(cause) => return Err(Error::malformed("the payload", &format_args!("{name}: {cause}"))),
            };
            file.write_all(&self.buffer[..count]).map_err(failed)?;
            left = left.saturating_sub(count as u64);
        }
        crate::store::map(&file).map_err(|cause| Error::io("map", &path, cause))
    }

    pub fn keep(mut self) {
        self.written.clear();
    }
}

impl Drop for DataFolder {
    fn drop(&mut self) {
        for path in &self.written {
            let _ = fs::remove_file(path);
        }
    }
}

fn real_folder(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => Ok(()),
        Ok(_) => Err(io::Error::other("it is a link or a file, where the layout needs a folder")),
        Err(_) => fs::create_dir(path),
    }
}
