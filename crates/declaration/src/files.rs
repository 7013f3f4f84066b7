//! Reads or downloads the files of one entry, and holds them against the lock.

use super::lock::{Lock, LockedFiles};
use super::model::{File, Origin};
use anyhow::{Result, bail, ensure};
use ociseed_base::{Events, Problem};
use ociseed_images::artifacts::{LeftOut, file};
use ociseed_images::remote::{self, Options};
use ociseed_registry::digest::Digest;

const TAKE_IT: &str = "if it is meant to have changed, --update takes the new one";

pub struct Fetcher<'a> {
    pub options: &'a Options,
    pub left_out: &'a LeftOut,
    pub lock: &'a Lock,
    /// `--locked`. Without it, the lock follows a file on this machine, since that is edited beside its declaration.
    pub is_strict: bool,
    pub events: &'a Events,
}

impl Fetcher<'_> {
    /// Blocks. `key` is the entry's in the lock.
    pub fn fetch(&self, declared: &File, key: &str) -> Result<(Vec<file::File>, LockedFiles)> {
        let is_download = declared.from.iter().any(|origin| matches!(origin, Origin::Url(_)));
        let locked = if self.is_strict || is_download { self.lock.files.get(key) } else { None };
        let expected = declared.sha256.as_ref().or(locked);
        let mut failures = Vec::new();
        for origin in &declared.from {
            match self.files_at(origin, &declared.name, expected) {
                Ok((digest, files)) => return self.with_modes(declared, key, digest, files),
                Err(cause) => failures.push((shown(origin), Problem::from(cause))),
            }
        }
        let differs = failures.iter().any(|(_, problem)| problem.message.starts_with("its sha256"));
        let problem = Problem::new("it cannot be had:").including_each(failures);
        if differs && declared.sha256.is_none() {
            bail!(problem.hint(format!("that checksum is the lock's; {TAKE_IT}")));
        }
        bail!(problem)
    }

    /// The x bit is part of the payload's checksum. The lock has it wherever the declaration does not say.
    fn with_modes(
        &self,
        declared: &File,
        key: &str,
        digest: Digest,
        mut files: Vec<file::File>,
    ) -> Result<(Vec<file::File>, LockedFiles)> {
        let mut locked = LockedFiles { digest, executables: Default::default() };
        let mut changed = Vec::new();
        for file in &mut files {
            if let Some(is_executable) = declared.executable {
                file.is_executable = is_executable;
                continue;
            }
            let path = format!("{}{}", key.trim_end_matches('/'), &file.path[declared.name.len()..]);
            if self.is_strict
                && self.lock.has_modes_of(key)
                && self.lock.executables.contains(&path) != file.is_executable
            {
                changed.push(format!("{path} has {} its x bit", if file.is_executable { "gained" } else { "lost" }));
            }
            if file.is_executable {
                locked.executables.insert(path);
            }
        }
        let problem = Problem::new("its modes differ from the lock's:").details(changed);
        ensure!(
            problem.details.is_empty(),
            problem.hint(TAKE_IT).hint("the key `executable` sets the bit on any filesystem")
        );
        Ok((files, locked))
    }

    /// Also gives their digest for the lock.
    fn files_at(&self, origin: &Origin, name: &str, expected: Option<&Digest>) -> Result<(Digest, Vec<file::File>)> {
        let files = match origin {
            Origin::Path(_, path) => {
                self.events.step(format!("Reading {}", path.display()));
                file::read(path, name, self.left_out)?
            }
            Origin::Url(url) => {
                let url = url.parse()?;
                let download = remote::file::fetch(&url, expected, self.options, self.events);
                let blob = tokio::runtime::Handle::try_current()?.block_on(download)?;
                file::refuse_pointer(&blob.extent)?;
                vec![file::File { path: name.into(), blob, is_executable: false }]
            }
        };
        let digest = match &files[..] {
            [only] if only.path == name => only.blob.digest.clone(),
            all => {
                let line =
                    |file: &file::File| format!("{}  {}\n", file.blob.digest.hex(), &file.path[name.len() + 1..]);
                Digest::of(all.iter().map(line).collect::<String>().as_bytes())
            }
        };
        if let Some(expected) = expected {
            ensure!(digest == *expected, "its sha256 is {}, and not {}", digest.hex(), expected.hex());
        }
        Ok((digest, files))
    }
}

fn shown(origin: &Origin) -> String {
    match origin {
        Origin::Url(url) => remote::without_login(url),
        Origin::Path(written, _) => written.clone(),
    }
}
