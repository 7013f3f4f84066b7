//! Builds a folder under another name and moves it into place, so that it appears whole or not at all.

use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use rustix::fs::{CWD, RenameFlags};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Dropping it removes what was written.
pub struct Staging<'a> {
    folder: TempDir,
    target: Target<'a>,
    made_parents: MadeParents,
}

struct Target<'a> {
    path: PathBuf,
    /// Such as "a payload".
    what: &'a str,
    is_replaceable: &'a dyn Fn(&Path) -> bool,
}

/// Innermost first.
struct MadeParents(Vec<PathBuf>);

impl Drop for MadeParents {
    fn drop(&mut self) {
        self.0.iter().for_each(|parent| drop(fs::remove_dir(parent)));
    }
}

impl<'a> Staging<'a> {
    /// `to` must be absent, empty, or what `is_replaceable` accepts.
    pub fn beside(to: &Path, what: &'a str, is_replaceable: &'a dyn Fn(&Path) -> bool) -> Result<Self> {
        let unwritable = || format!("cannot write {}", to.display());
        let path = to.canonicalize().or_else(|_| std::path::absolute(to)).with_context(unwritable)?;
        let target = Target { path, what, is_replaceable };
        target.is_occupied()?;
        let parent = target.path.parent().with_context(unwritable)?;
        if let (Ok(own), Ok(parents)) = (fs::metadata(&target.path), fs::metadata(parent))
            && own.dev() != parents.dev()
        {
            let inside = to.join("seed");
            bail!(
                Problem::new(format!("{} is a mount point", to.display()))
                    .hint(format!("name a folder in it, such as {}", inside.display()))
            );
        }
        let made_parents =
            MadeParents(parent.ancestors().take_while(|folder| !folder.exists()).map(Into::into).collect());
        fs::create_dir_all(parent).with_context(unwritable)?;
        let folder =
            tempfile::Builder::new().prefix(".ociseed-partial-").tempdir_in(parent).with_context(unwritable)?;
        Ok(Self { folder, target, made_parents })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn commit(mut self) -> Result<()> {
        let (new, old) = (self.folder.path(), &self.target.path);
        let outcome = if self.target.is_occupied()? { replace(new, old) } else { fs::rename(new, old) };
        outcome.with_context(|| format!("cannot move {} into place", old.display()))?;
        self.made_parents.0.clear();
        Ok(())
    }
}

impl Target<'_> {
    /// Fails if it is occupied by something that must stay.
    fn is_occupied(&self) -> Result<bool> {
        let is_empty = fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none());
        if is_empty || fs::symlink_metadata(&self.path).is_err() {
            return Ok(false);
        }
        if !(self.is_replaceable)(&self.path) {
            let message = format!("{} exists and is not {}, so it is left as it is", self.path.display(), self.what);
            bail!(Problem::new(message).hint("name a new or empty folder"));
        }
        Ok(true)
    }
}

/// Afterwards the old content is gone, or lies at `new`.
fn replace(new: &Path, old: &Path) -> std::io::Result<()> {
    // The old content must not be given up for content that a power cut would take.
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(fs::File::open(new)?)?;
    if rustix::fs::renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    // The filesystems of USB sticks cannot exchange.
    let aside = new.with_extension("old");
    fs::rename(old, &aside)?;
    fs::rename(new, old).inspect_err(|_| drop(fs::rename(&aside, old)))?;
    fs::remove_dir_all(aside)
}
