//! Builds a folder under another name and moves it into place, so that it appears whole or not at all.

use anyhow::{Context, Result, bail};
use ociseed_base::Problem;
use rustix::fs::{CWD, RenameFlags};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};
use tempfile::TempDir;

/// The start of the name of a folder or a file that is not whole yet.
pub const PARTIAL: &str = ".ociseed-partial-";
const NAMES_SHOWN: usize = 10;

/// Dropping it removes what was written.
pub struct Staging<'a> {
    folder: TempDir,
    /// Its lock tells other runs that this one is alive.
    _lock: Option<fs::File>,
    target: Target<'a>,
    made_parents: MadeParents,
}

struct Target<'a> {
    path: PathBuf,
    /// Such as "a payload".
    what: &'a str,
    foreign_files: ForeignFiles<'a>,
}

/// Gives the names in a folder that an earlier run cannot have written.
type ForeignFiles<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<String>>;

/// Innermost first.
struct MadeParents(Vec<PathBuf>);

impl Drop for MadeParents {
    fn drop(&mut self) {
        self.0.iter().for_each(|parent| drop(fs::remove_dir(parent)));
    }
}

impl<'a> Staging<'a> {
    /// `to` must be absent, or a folder with no `foreign_files`.
    pub fn beside(to: &Path, what: &'a str, foreign_files: ForeignFiles<'a>) -> Result<Self> {
        let unwritable = || format!("cannot write {}", to.display());
        let path = to.canonicalize().or_else(|_| std::path::absolute(to)).with_context(unwritable)?;
        let target = Target { path, what, foreign_files };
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
        // No other run may look at the new folder before it is locked.
        let _turn = fs::File::open(parent).and_then(|own| own.lock().map(|()| own));
        remove_abandoned(parent);
        let folder = tempfile::Builder::new().prefix(PARTIAL).tempdir_in(parent).with_context(unwritable)?;
        Ok(Self { _lock: locked(folder.path()), folder, target, made_parents })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// When it returns, the folder is on the disk, and a stick can be pulled.
    pub fn commit(mut self) -> Result<()> {
        let (new, old) = (self.folder.path(), &self.target.path);
        let unflushed = || format!("cannot flush {} to its disk", old.display());
        flush_all(new).with_context(unflushed)?;
        let outcome = if self.target.is_occupied()? { replace(new, old) } else { fs::rename(new, old) };
        outcome.with_context(|| format!("cannot move {} into place", old.display()))?;
        // What an exchange has put aside goes first, so that nothing is written after the flush.
        drop(fs::remove_dir_all(new));
        let parents = std::mem::take(&mut self.made_parents.0).len() + 1;
        old.ancestors().skip(1).take(parents).try_for_each(flush_folder).with_context(unflushed)
    }
}

impl Target<'_> {
    /// Fails if it is occupied by something that must stay.
    fn is_occupied(&self) -> Result<bool> {
        let is_empty = fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none());
        if is_empty || fs::symlink_metadata(&self.path).is_err() {
            return Ok(false);
        }
        let message = format!("{} exists and is not {}, so it is left as it is", self.path.display(), self.what);
        let problem = Problem::new(message).hint("name a new or empty folder");
        let foreign = (self.foreign_files)(&self.path).map_err(|cause| problem.clone().details([cause.to_string()]))?;
        if !foreign.is_empty() {
            let more = (foreign.len() > NAMES_SHOWN).then(|| format!("and {} more", foreign.len() - NAMES_SHOWN));
            bail!(problem.details(foreign.iter().take(NAMES_SHOWN).map(|name| format!("it has {name}")).chain(more)));
        }
        Ok(true)
    }
}

pub fn is_partial(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PARTIAL.as_bytes())
}

fn locked(folder: &Path) -> Option<fs::File> {
    fs::File::open(folder).ok().filter(|own| own.try_lock().is_ok())
}

/// What killed runs have left. A folder that `replace` has put aside is whole, and may be the only copy.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_unfinished = is_partial(&entry.file_name()) && entry.path().extension().is_none();
        if is_unfinished && entry.file_type().is_ok_and(|kind| kind.is_dir()) && locked(&entry.path()).is_some() {
            drop(fs::remove_dir_all(entry.path()));
        }
    }
}

/// Afterwards the old content is gone, or lies at `new`.
fn replace(new: &Path, old: &Path) -> io::Result<()> {
    if rustix::fs::renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    // The filesystems of USB sticks cannot exchange.
    let aside = new.with_extension("old");
    fs::rename(old, &aside)?;
    fs::rename(new, old).inspect_err(|_| drop(fs::rename(&aside, old)))?;
    fs::remove_dir_all(aside)
}

/// Sorted, and without the files that macOS, Windows and KDE leave in any folder that they show.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_known =
            [".DS_Store", "Thumbs.db", "desktop.ini", ".directory"].iter().any(|own| own.eq_ignore_ascii_case(&name));
        let is_litter = (is_known || name.starts_with("._")) && entry.file_type()?.is_file();
        names.extend((!is_litter).then_some(name));
    }
    names.sort();
    Ok(names)
}

fn flush_all(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { flush_all(&path) } else { fs::File::open(path)?.sync_all() }?;
    }
    flush_folder(folder)
}

/// Has the disk begin on the file at once, so that the flush at the end finds little to do.
pub fn begin_flush(file: &fs::File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// Network and FUSE filesystems may have no way to do that.
pub fn flush_folder(folder: &Path) -> io::Result<()> {
    match fs::File::open(folder)?.sync_all() {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}
