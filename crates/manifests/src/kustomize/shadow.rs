//! A scratch folder that looks like a part of the user's checkout, and can be changed without touching that.
//!
//! It consists of links. A folder becomes a real one, with a link for each of its entries, only when it is opened.

use crate::programs;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Component, Path, PathBuf};
use tempfile::TempDir;

pub struct Shadow {
    top: PathBuf,
    scratch: TempDir,
}

impl Shadow {
    pub fn of(top: &Path) -> Result<Self> {
        let shadow = Self { top: top.into(), scratch: programs::private_folder()? };
        link_entries(top, shadow.scratch.path())?;
        Ok(shadow)
    }

    /// Gives the shadow of `folder`, which need not exist.
    pub fn open(&self, folder: &Path) -> Result<PathBuf> {
        let mut original = self.top.clone();
        let mut shadow = self.scratch.path().to_owned();
        for part in folder.strip_prefix(&self.top).context("it refers to an absolute path")?.components() {
            if part == Component::ParentDir {
                ensure!(original != self.top, "it refers to a folder outside its repository");
                original.pop();
                shadow.pop();
                continue;
            }
            original.push(part);
            shadow.push(part);
            if shadow.is_symlink() {
                fs::remove_file(&shadow)?;
            }
            if !shadow.exists() {
                fs::create_dir(&shadow)?;
                link_entries(&original, &shadow)?;
            }
        }
        Ok(shadow)
    }

    /// Takes the file or folder at `path` out of the shadow, and gives the place where another can be written.
    pub fn vacate(&self, path: &Path) -> Result<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name()).context("it refers to a folder with no name")?;
        let place = self.open(parent)?.join(name);
        if place.is_symlink() {
            fs::remove_file(&place)?;
        } else if place.is_dir() {
            fs::remove_dir_all(&place)?;
        }
        Ok(place)
    }
}

fn link_entries(original: &Path, shadow: &Path) -> Result<()> {
    if !original.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(original)? {
        let entry = entry?;
        std::os::unix::fs::symlink(entry.path(), shadow.join(entry.file_name()))?;
    }
    Ok(())
}
