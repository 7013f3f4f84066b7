//! Writes below one folder, and follows no link that is there.

use super::Output;
use crate::staging::{self, PARTIAL, flush_folder};
use anyhow::{Context, Result, bail, ensure};
use ociseed_base::Problem;
use ociseed_registry::digest::HashingReader;
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

const BUFFER_BYTES: usize = 256 << 10;

pub struct Folder<'a>(pub &'a Path);

/// Of what is at a path already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Absent,
    Same,
    Different,
}

impl Folder<'_> {
    pub fn state(&self, path: &str, output: &Output) -> Result<State> {
        let look = |path: &str| match self.0.join(path).symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some).with_context(|| format!("cannot read {}", self.0.join(path).display())),
        };
        let in_the_way = |path: &str, what: &str| {
            Problem::new(format!("{} is {what}", self.0.join(path).display()))
                .hint("move it away, or give --to another folder")
        };
        for above in path.match_indices('/').map(|(at, _)| &path[..at]) {
            ensure!(
                look(above)?.is_none_or(|own| own.is_dir()),
                in_the_way(above, "a file or a link, where a folder is to be")
            );
        }
        Ok(match look(path)? {
            None => State::Absent,
            Some(own) if own.is_dir() => bail!(in_the_way(path, "a folder, where a file is to be")),
            Some(own) if !own.is_file() || own.len() != output.blob.size() => State::Different,
            Some(_) => {
                let reader = HashingReader::new(fs::File::open(self.0.join(path))?, output.blob.digest.algorithm());
                if reader.drain()? == output.blob.digest { State::Same } else { State::Different }
            }
        })
    }

    /// Removes the partial files that killed runs have left beside any of `paths`.
    pub fn clear_leftovers<'p>(&self, paths: impl Iterator<Item = &'p String>) {
        let folders: BTreeSet<&str> =
            paths.map(|path| path.rsplit_once('/').map_or("", |(folder, _)| folder)).collect();
        for folder in folders {
            for entry in fs::read_dir(self.0.join(folder)).into_iter().flatten().flatten() {
                let is_partial =
                    staging::is_partial(&entry.file_name()) && entry.file_type().is_ok_and(|kind| kind.is_file());
                if is_partial && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
                    let _ = fs::remove_file(entry.path());
                }
            }
        }
    }

    /// The file gets its name only once its digest has held. `advance` hears of each piece, and can stop the work.
    pub fn write(&self, path: &str, output: &Output, state: State, advance: &dyn Fn(u64) -> Result<()>) -> Result<()> {
        let target = self.0.join(path);
        if state == State::Same {
            let mode = target.metadata()?.permissions().mode();
            if output.is_executable && mode & 0o100 == 0 {
                fs::set_permissions(&target, Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
            }
            return advance(output.blob.size());
        }
        let parent = target.parent().context("it has no folder")?;
        fs::create_dir_all(parent)?;
        // A file that is replaced keeps its mode and its owner, since it may hold secrets.
        let old = target.symlink_metadata().ok().filter(|metadata| metadata.is_file());
        let usual_mode = if output.is_executable { 0o777 } else { 0o666 };
        let permissions = Permissions::from_mode(if old.is_some() { 0o600 } else { usual_mode });
        let mut file = tempfile::Builder::new().prefix(PARTIAL).permissions(permissions).tempfile_in(parent)?;
        // The lock tells other runs that this one is alive. Some filesystems have no locks.
        let _ = file.as_file().try_lock();
        let (mut content, mut buffer) = (output.blob.open()?, vec![0; BUFFER_BYTES]);
        while let count @ 1.. = content.read(&mut buffer)? {
            file.write_all(&buffer[..count])?;
            advance(count as u64)?;
        }
        if let Some(old) = old {
            take_over_mode(file.as_file(), &old, output);
        }
        file.as_file().sync_all()?;
        // On a filesystem that ignores case, an earlier file of this run may have taken the name.
        ensure!(state == State::Different || target.symlink_metadata().is_err(), "another file has taken that name");
        file.persist(&target)?;
        Ok(flush_folder(parent)?)
    }
}

/// Only root may give a file away, and some filesystems have no modes. The file then stays its writer's alone.
fn take_over_mode(file: &File, old: &Metadata, output: &Output) {
    let mut mode = old.mode() & 0o666;
    if output.is_executable {
        mode |= (mode & 0o444) >> 2;
    }
    let _ = fchown(file, Some(old.uid()), None);
    if fchown(file, None, Some(old.gid())).is_err() {
        mode &= !0o070;
    }
    let _ = file.set_permissions(Permissions::from_mode(mode));
}
