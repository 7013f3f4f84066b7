//! Writes below one folder, and follows no link that is there.

use super::Output;
use crate::problem::Problem;
use crate::staging::flush_folder;
use anyhow::{Context, Result, bail, ensure};
use ociseed_registry::digest::HashingReader;
use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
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
        let permissions = Permissions::from_mode(if output.is_executable { 0o777 } else { 0o666 });
        let mut file = tempfile::Builder::new().prefix(".ociseed-").permissions(permissions).tempfile_in(parent)?;
        let (mut content, mut buffer) = (output.blob.open()?, vec![0; BUFFER_BYTES]);
        while let count @ 1.. = content.read(&mut buffer)? {
            file.write_all(&buffer[..count])?;
            advance(count as u64)?;
        }
        file.as_file().sync_all()?;
        // On a filesystem that ignores case, an earlier file of this run may have taken the name.
        ensure!(state == State::Different || target.symlink_metadata().is_err(), "another file has taken that name");
        file.persist(&target)?;
        Ok(flush_folder(parent)?)
    }
}
