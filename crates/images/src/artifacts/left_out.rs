//! What is no part of a folder that is carried or searched, although it lies in there.

use crate::staging;
use std::path::{Path, PathBuf};

/// Always Git's own folder, and a payload that is being written.
#[derive(Clone, Default)]
pub struct LeftOut {
    /// With no links in them.
    paths: Vec<PathBuf>,
}

impl LeftOut {
    /// Those that do not exist are not in any folder.
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { paths: paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect() }
    }

    pub fn and(&self, path: &Path) -> Self {
        Self::of(self.paths.iter().cloned().chain([path.into()]))
    }

    pub fn has(&self, path: &Path) -> bool {
        if path.file_name().is_some_and(|name| name == ".git" || staging::is_partial(name)) {
            return true;
        }
        !self.paths.is_empty() && path.canonicalize().is_ok_and(|real| self.paths.contains(&real))
    }
}
