//! The download cache: blobs and manifests by digest, shared by all of a user's runs.
//!
//! Nothing in it is trusted: each file is checked against its digest before it is used. So no write needs a flush.

mod upkeep;

pub use upkeep::{Usage, prune, usage};

use crate::extent::Extent;
use anyhow::{Context, Result};
use ociseed_base::{Events, Problem};
use ociseed_registry::digest::{Algorithm, Digest, Hasher};
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Each run holds this file's lock in common, and pruning needs it alone.
const LOCK: &str = "lock";
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    _in_use: File,
}

pub enum Entry {
    Whole(Extent),
    /// What an earlier run left, which may be nothing.
    Partial {
        file: Partial,
        hasher: Box<Hasher>,
        length: u64,
    },
}

/// Nobody else writes to it for as long as this lives.
pub struct Partial {
    file: Arc<File>,
    path: PathBuf,
}

/// Other programs may keep their own files beside it in `ociseed/`.
pub fn folder() -> Result<PathBuf> {
    let stated = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| !path.as_os_str().is_empty());
    let home = stated.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(home.context("neither XDG_CACHE_HOME nor HOME is set")?.join("ociseed/blobs"))
}

fn open_to_write(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

impl Cache {
    /// A cache that cannot be written is no reason to fail.
    pub fn open(events: &Events) -> Option<Self> {
        let open = || -> Result<Self> {
            let folder = folder()?;
            for algorithm in Algorithm::ALL {
                let own = folder.join(algorithm.name());
                // It holds private images.
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(&own)
                    .with_context(|| own.display().to_string())?;
            }
            let lock = open_to_write(&folder.join(LOCK)).with_context(|| folder.display().to_string())?;
            lock.lock_shared()?;
            Ok(Self { folder, _in_use: lock })
        };
        open().inspect_err(|cause| events.warning(format!("going on without the download cache: {cause:#}"))).ok()
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.algorithm().name()).join(digest.hex())
    }

    pub fn may_have(&self, digest: &Digest) -> bool {
        self.path(digest).exists()
    }

    /// A small file, if it is there and whole.
    pub fn read(&self, digest: &Digest, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        open_as_used(&self.path(digest))?.take(limit).read_to_end(&mut bytes).ok()?;
        (Digest::with(digest.algorithm(), &bytes) == *digest).then_some(bytes)
    }

    /// If this fails, the next run only has to download it again.
    pub fn write(&self, digest: &Digest, bytes: &[u8]) {
        let path = self.path(digest);
        if let Some(mut file) = path.parent().and_then(|folder| tempfile::NamedTempFile::new_in(folder).ok()) {
            let _ = file.write_all(bytes).map(|()| file.persist(path));
        }
    }

    /// Keeps a small file that is later asked for by `key`, and not by its digest.
    pub fn write_as(&self, key: &str, bytes: &[u8]) {
        let digest = Digest::of(bytes);
        self.write(&digest, bytes);
        self.write(&Digest::of(key.as_bytes()), digest.as_str().as_bytes());
    }

    pub fn has_key(&self, key: &str) -> bool {
        open_as_used(&self.path(&Digest::of(key.as_bytes()))).is_some()
    }

    pub fn read_as(&self, key: &str, limit: u64) -> Option<Vec<u8>> {
        let mut digest = String::new();
        open_as_used(&self.path(&Digest::of(key.as_bytes())))?.take(256).read_to_string(&mut digest).ok()?;
        self.read(&digest.parse().ok()?, limit)
    }

    /// Waits while another run downloads the same blob. A file's size may not be known.
    pub async fn entry(&self, digest: &Digest, size: Option<u64>) -> Result<Entry> {
        let limit = size.unwrap_or(u64::MAX);
        let (whole, path) = (self.path(digest), self.path(digest).with_extension("partial"));
        loop {
            if let Some(file) = open_as_used(&whole) {
                let (hasher, length, _) = hash(file, digest.algorithm(), limit).await?;
                if size.is_none_or(|size| size == length) && hasher.finish() == *digest {
                    return Ok(Entry::Whole(Extent::whole_file(&whole, length)));
                }
                let _ = std::fs::remove_file(&whole);
            }
            let file = open_to_write(&path).map_err(|cause| unwritable(&path, cause))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
                Err(TryLockError::Error(cause)) => return Err(unwritable(&path, cause).into()),
                // The other run has just finished.
                Ok(()) if whole.is_file() && file.metadata()?.len() == 0 => drop(std::fs::remove_file(&path)),
                Ok(()) if !path.exists() => {}
                Ok(()) => {
                    let (hasher, length, file) = hash(file, digest.algorithm(), limit).await?;
                    return Ok(Entry::Partial {
                        file: Partial { file: file.into(), path },
                        hasher: hasher.into(),
                        length,
                    });
                }
            }
        }
    }
}

/// Pruning goes by the time of the last use.
fn open_as_used(path: &Path) -> Option<File> {
    File::open(path).ok().inspect(|file| drop(file.set_modified(SystemTime::now())))
}

/// Of the first `limit` bytes. Also gives how many there are, and the file back.
async fn hash(file: File, algorithm: Algorithm, limit: u64) -> Result<(Hasher, u64, File)> {
    let work = move || {
        let (mut hasher, mut length, mut buffer) = (Hasher::new(algorithm), 0, vec![0; limit.min(256 << 10) as usize]);
        let mut content = (&file).take(limit);
        // What cannot be read is downloaded again.
        while let Ok(count @ 1..) = content.read(&mut buffer) {
            hasher.update(&buffer[..count]);
            length += count as u64;
        }
        (hasher, length, file)
    };
    Ok(tokio::task::spawn_blocking(work).await?)
}

impl Partial {
    pub fn write_at(&self, position: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all_at(bytes, position).map_err(|cause| unwritable(&self.path, cause))?)
    }

    /// Its first `size` bytes, which need not be written yet.
    pub fn extent(&self, size: u64) -> Extent {
        Extent::in_open_file(self.file.clone(), 0, size)
    }

    pub fn clear(&self) -> Result<()> {
        Ok(self.file.set_len(0).map_err(|cause| unwritable(&self.path, cause))?)
    }

    /// Like any file of the cache, it is checked again before another run uses it.
    pub fn complete(self, digest: &Digest, size: u64) -> Result<Extent> {
        let whole = self.path.with_file_name(digest.hex());
        self.file
            .set_len(size)
            .and_then(|()| std::fs::rename(&self.path, &whole))
            .map_err(|cause| unwritable(&whole, cause))?;
        Ok(Extent::whole_file(&whole, size))
    }
}

impl Drop for Partial {
    /// A reader may still have the file open.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

fn unwritable(path: &Path, cause: io::Error) -> Problem {
    Problem::new(format!("cannot write {}: {cause}", path.display()))
        .hint("make room with `ociseed cache --prune`, set XDG_CACHE_HOME to a larger disk, or pass --no-cache")
}
