//! Free space, and errors that call a full disk by its name.

use crate::Error;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;

/// The free and the total bytes of the filesystem that holds `file`. Some report none.
pub fn space(file: &File) -> Option<(u64, u64)> {
    let mut status = std::mem::MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the descriptor is open, and `status` is read only after the call has filled it.
    let status = unsafe { (libc::fstatvfs(file.as_raw_fd(), status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    let bytes = |blocks| u64::try_from(u128::from(blocks) * u128::from(status.f_frsize)).unwrap_or(u64::MAX);
    (status.f_blocks > 0).then(|| (bytes(status.f_bavail), bytes(status.f_blocks)))
}

/// Refuses what cannot fit before any of it is written, so that a false size cannot fill a node's disk.
pub fn check_room(file: &File, size: u64) -> io::Result<()> {
    if space(file).is_some_and(|(free, _)| free < size) { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
}

/// Waits until a file or a folder is on the disk.
pub fn flush(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Has the kernel begin to write the file, so that a later [`flush`] has less to wait for.
pub fn start_flush(file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call takes no pointer.
    unsafe {
        libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

pub fn write_failure(path: &Path, needed: u64, cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::DiskFull { path: path.into(), needed },
        _ => Error::io("write", path, cause),
    }
}
