//! Notices when a blob's file may no longer hold what was verified. Whoever owns the files decides what to do about that.

use crate::digest::{Digest, Hasher};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

const BUFFER_BYTES: u64 = 256 << 10;
/// A file that is verified and flushed gets this modification time, the start of the year 2000. Any write takes it away, so
/// a restart can tell which files it must hash again.
const VERIFIED_TIME: u64 = 946_684_800;
/// The stamp of a file that is known to be bad.
const BAD: u64 = 0;

/// It watches no file until it is given a folder.
#[derive(Default)]
pub struct Integrity {
    data: OnceLock<PathBuf>,
    state: Mutex<State>,
    pub(crate) checked_bytes: AtomicU64,
}

#[derive(Default)]
struct State {
    /// How each file looked when it was verified. A blob whose file looks otherwise is not served.
    stamps: BTreeMap<Digest, u64>,
    /// Those that are to be hashed again at once.
    suspects: BTreeSet<Digest>,
    /// Where the next sweep begins.
    swept: usize,
    /// Why some file cannot be read. Empty if all can.
    read_error: String,
}

impl Integrity {
    pub fn watch(&self, data: &Path) {
        self.data.get_or_init(|| data.into());
    }

    pub(crate) fn data(&self) -> Option<&Path> {
        self.data.get().map(PathBuf::as_path)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.data().unwrap_or(Path::new("")).join(digest.layout_path())
    }

    /// Changes with a file's size, its modification time or its inode.
    fn stamp(&self, digest: &Digest) -> Option<u64> {
        let own = fs::metadata(self.path(digest)).ok()?;
        let parts = [own.len(), own.ino(), own.mtime() as u64, own.mtime_nsec() as u64];
        Some(
            parts.iter().fold(0, |all: u64, part| (all ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)) | 1,
        )
    }

    /// For a file that has just been verified.
    pub fn trust(&self, digest: &Digest) {
        let stamp = self.stamp(digest).unwrap_or(BAD);
        self.state().stamps.insert(digest.clone(), stamp);
    }

    /// For a file that has been deleted on purpose, or that no catalog has any more.
    pub(crate) fn forget(&self, digest: &Digest) {
        self.state().stamps.remove(digest);
    }

    /// Lets the next start trust a flushed file too. Where the filesystem refuses that, the file is hashed again.
    pub(crate) fn mark_verified(&self, digest: &Digest) {
        let Ok(file) = File::open(self.path(digest)) else { return };
        if let Some(stamp) = self.state().stamps.get_mut(digest).filter(|own| Some(**own) == self.stamp(digest)) {
            let _ = file.set_modified(UNIX_EPOCH + Duration::from_secs(VERIFIED_TIME));
            *stamp = self.stamp(digest).unwrap_or(BAD);
        }
    }

    pub(crate) fn is_marked_verified(file: &File) -> bool {
        file.metadata().is_ok_and(|own| own.mtime() == VERIFIED_TIME as i64)
    }

    /// Whether the blob may be served. One that is not watched may.
    pub(crate) fn is_intact(&self, digest: &Digest) -> bool {
        let mut state = self.state();
        let is_intact = state.stamps.get(digest).is_none_or(|own| Some(*own) == self.stamp(digest));
        if !is_intact {
            state.suspects.insert(digest.clone());
        }
        is_intact
    }

    /// Looks at the next `count` files without reading them. `usize::MAX` looks at all.
    pub fn sweep(&self, count: usize) {
        let State { stamps, suspects, swept, .. } = &mut *self.state();
        let start = if *swept < stamps.len() && count < stamps.len() { *swept } else { 0 };
        for (digest, stamp) in stamps.iter().skip(start).take(count) {
            if Some(*stamp) != self.stamp(digest) {
                suspects.insert(digest.clone());
            }
        }
        *swept = start.saturating_add(count);
    }

    /// On somebody else's word, so the blob is served until it has been hashed. `None` means all.
    pub(crate) fn suspect(&self, meant: Option<&Digest>) {
        let State { stamps, suspects, .. } = &mut *self.state();
        for digest in stamps.keys().filter(|own| meant.is_none_or(|meant| meant == *own)) {
            suspects.insert(digest.clone());
        }
    }

    pub fn suspects(&self) -> Vec<Digest> {
        self.state().suspects.iter().cloned().collect()
    }

    /// For a suspect that has been dealt with.
    pub fn acquit(&self, digest: &Digest) {
        self.state().suspects.remove(digest);
    }

    /// Keeps the first of several errors, until it is cleared.
    pub(crate) fn note_read_error(&self, error: String) {
        let mut state = self.state();
        if state.read_error.is_empty() {
            state.read_error = error;
        }
    }

    pub fn read_error(&self) -> String {
        self.state().read_error.clone()
    }

    pub(crate) fn clear_read_error(&self) {
        self.state().read_error.clear();
    }

    /// Hashes the file, and gives whether it has the blob's bytes. An error says nothing about those.
    ///
    /// It reads and does not map the file, since a bad disk kills a process that reads a map.
    pub fn verify(&self, digest: &Digest, progress: &mut dyn FnMut(u64)) -> io::Result<bool> {
        let mut file = File::open(self.path(digest))?;
        let mut hasher = Hasher::new(digest.algorithm());
        let mut buffer = vec![0; file.metadata()?.len().clamp(1, BUFFER_BYTES) as usize];
        loop {
            let count = match file.read(&mut buffer) {
                Ok(0) => return Ok(hasher.finish() == *digest),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            };
            hasher.update(&buffer[..count]);
            self.checked_bytes.fetch_add(count as u64, Relaxed);
            progress(count as u64);
        }
    }

    /// Hashes every file, for the damage that leaves no sign on it. `pause` sets the rate.
    pub fn scrub(&self, pause: &mut dyn FnMut(u64)) {
        let all: Vec<Digest> = self.state().stamps.keys().cloned().collect();
        for digest in all {
            let before = self.state().stamps.get(&digest).copied();
            if before.is_some() && !self.verify(&digest, pause).unwrap_or(false) {
                let State { stamps, suspects, .. } = &mut *self.state();
                // It may have been deleted or replaced meanwhile.
                if let Some(stamp) = stamps.get_mut(&digest).filter(|own| Some(**own) == before) {
                    *stamp = BAD;
                    suspects.insert(digest);
                }
            }
        }
    }
}
