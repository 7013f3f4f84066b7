//! What the cache holds, and taking files out of it.

use super::{LOCK, open_to_write};
use anyhow::{Context, Result, ensure};
use ociseed_base::Problem;
use ociseed_registry::digest::Algorithm;
use serde::Serialize;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Its JSON form is public.
#[derive(Default, Serialize)]
pub struct Usage {
    pub blobs: usize,
    pub size: u64,
}

pub fn usage(folder: &Path) -> Result<Usage> {
    Ok(sum(&files(folder)?))
}

/// Removes what no run has used for `unused`, and gives how much that was.
pub fn prune(folder: &Path, unused: Duration) -> Result<Usage> {
    if !folder.exists() {
        return Ok(Usage::default());
    }
    let lock = open_to_write(&folder.join(LOCK)).with_context(|| format!("cannot write in {}", folder.display()))?;
    ensure!(
        lock.try_lock().is_ok(),
        Problem::new("another ociseed is using the cache").hint("prune it when that has ended")
    );
    let mut old = files(folder)?;
    old.retain(|(_, metadata)| metadata.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default() >= unused);
    for (path, _) in &old {
        std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(sum(&old))
}

fn sum(files: &[(PathBuf, Metadata)]) -> Usage {
    Usage { blobs: files.len(), size: files.iter().map(|(_, metadata)| metadata.len()).sum() }
}

fn files(folder: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut files = Vec::new();
    for own in Algorithm::ALL.map(|algorithm| folder.join(algorithm.name())).iter().filter(|own| own.exists()) {
        let entries = std::fs::read_dir(own).with_context(|| format!("cannot read {}", own.display()))?.flatten();
        // A running download may rename one meanwhile.
        files
            .extend(entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok().filter(Metadata::is_file)?))));
    }
    Ok(files)
}
