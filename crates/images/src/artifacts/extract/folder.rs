//! Writes below one folder, and follows no link that is there.

use super::Output;
use crate::model::Blob;
use crate::staging::{self, PARTIAL, flush_folder};
use anyhow::{Context, Result, bail, ensure};
use ociseed_base::Problem;
use ociseed_registry::digest::HashingReader;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const BUFFER_BYTES: u64 = 256 << 10;
const FLUSHED_AT_ONCE: usize = 16 << 20;
/// A small file is mostly a wait for its flush, and a disk serves the flushes that wait together as one.
const FILES_AT_ONCE: usize = 32;
/// Well below the 256 that macOS allows.
const OPEN_FILES: usize = 96;

type Advance<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

pub struct Job<'a> {
    pub path: &'a str,
    pub output: &'a Output,
    pub state: State,
}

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

    /// A file gets its name only once its digest has held and it is on the disk. `advance` hears of each piece, and can stop the work.
    pub fn write(&self, jobs: &[Job<'_>], advance: Advance<'_>) -> Result<()> {
        let writers = ThreadPoolBuilder::new().num_threads(jobs.len().clamp(1, FILES_AT_ONCE)).build()?;
        let cannot_write = |job: &Job<'_>| format!("cannot write {}", self.0.join(job.path).display());
        let mut changed_folders = BTreeSet::new();
        for batch in jobs.chunks(OPEN_FILES) {
            let prepare = |job| self.prepare(job, advance).with_context(|| cannot_write(job));
            let partials: Vec<_> = writers.install(|| batch.par_iter().with_max_len(1).map(prepare).collect());
            for (job, partial) in batch.iter().zip(partials) {
                if let Some(partial) = partial? {
                    changed_folders.extend(partial.path().parent().map(Path::to_owned));
                    self.name(partial, job).with_context(|| cannot_write(job))?;
                }
            }
        }
        let flush =
            |folder: &PathBuf| flush_folder(folder).with_context(|| format!("cannot flush {}", folder.display()));
        writers.install(|| changed_folders.par_iter().try_for_each(flush))
    }

    /// Gives the file under a passing name, unless it is there already.
    fn prepare(&self, job: &Job<'_>, advance: Advance<'_>) -> Result<Option<NamedTempFile>> {
        let output = job.output;
        let target = self.0.join(job.path);
        if job.state == State::Same {
            let mode = target.metadata()?.permissions().mode();
            if output.is_executable && mode & 0o100 == 0 {
                fs::set_permissions(&target, Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
            }
            advance(output.blob.size())?;
            return Ok(None);
        }
        let parent = target.parent().context("it has no folder")?;
        if !parent.is_dir() {
            fs::create_dir_all(parent)?;
        }
        // A file that is replaced keeps its mode and its owner, since it may hold secrets.
        let old = target.symlink_metadata().ok().filter(|metadata| metadata.is_file());
        let usual_mode = if output.is_executable { 0o777 } else { 0o666 };
        let permissions = Permissions::from_mode(if old.is_some() { 0o600 } else { usual_mode });
        let partial = tempfile::Builder::new().prefix(PARTIAL).permissions(permissions).tempfile_in(parent)?;
        let file = partial.as_file();
        // The lock tells other runs that this one is alive. Some filesystems have no locks.
        let _ = file.try_lock();
        copy(&output.blob, file, advance)?;
        if let Some(old) = old {
            take_over_mode(file, &old, output);
        }
        file.sync_all()?;
        Ok(Some(partial))
    }

    fn name(&self, partial: NamedTempFile, job: &Job<'_>) -> Result<()> {
        let target = self.0.join(job.path);
        // On a filesystem that ignores case, an earlier file of this run may have taken the name.
        let is_free = job.state == State::Different || target.symlink_metadata().is_err();
        ensure!(is_free, "another file has taken that name");
        partial.persist(&target)?;
        Ok(())
    }
}

fn copy(blob: &Blob, mut file: &File, advance: Advance<'_>) -> Result<()> {
    let mut content = blob.open()?;
    let mut buffer = vec![0; blob.size().clamp(1, BUFFER_BYTES) as usize];
    let mut unflushed = 0;
    while let count @ 1.. = content.read(&mut buffer)? {
        file.write_all(&buffer[..count])?;
        advance(count as u64)?;
        unflushed += count;
        if unflushed >= FLUSHED_AT_ONCE {
            staging::begin_flush(file);
            unflushed = 0;
        }
    }
    Ok(())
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
