//! The folder that holds a streamed replica's images. It may outlive the pod, and the next pod may start before the
//! last one has ended.

use ociseed_registry::fatal::Fatal;
use ociseed_registry::stream::SEED_FILE;
use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Waits until no other process uses the folder, and keeps it until this one ends.
pub fn occupy(data: &Path) -> io::Result<()> {
    let folder = File::open(data)?;
    // A network filesystem may have no such locks. Its claims are never shared between pods.
    let _ = folder.lock();
    std::mem::forget(folder);
    Ok(())
}

/// Keeps the images from the node's other users. The volume's group is the seed's own.
pub fn keep_private() {
    // SAFETY: the call takes no pointer, and cannot fail.
    unsafe { libc::umask(0o007) };
}

/// Deletes all that is in the folder. With the ID of a `seed`, a folder from which another has served stays as it is.
pub fn clear(data: &Path, seed: Option<&str>) -> Result<(), Fatal> {
    if seed.is_some_and(|seed| fs::read(data.join(SEED_FILE)).is_ok_and(|last| last != seed.as_bytes())) {
        return Ok(());
    }
    let remove = |entry: io::Result<fs::DirEntry>| {
        let path = entry?.path();
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))
    };
    occupy(data)
        .and_then(|()| fs::read_dir(data)?.try_for_each(remove))
        .map_err(|cause| Fatal::of_io(&format!("cannot empty {}", data.display()), &cause))
}
