//! The files that lie beside a payload's chunks, and never go into a seed.
//!
//! Their checksums are in the chunks. So the payload's own checksum covers them, and so does the signature of that.

use crate::extent::Extent;
use crate::model::Blob;
use anyhow::{Context, Result, bail, ensure};
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use serde_json::json;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// An application's values and manifests.
pub const INSTALL: &str = "install.json";
/// A backup's history and keys.
pub const HISTORY: &str = "history.json";
/// A static ociseed.
pub const PROGRAM: &str = "ociseed";
pub const NAMES: [&str; 3] = [INSTALL, HISTORY, PROGRAM];

/// In the chunks, beside `index.json`.
pub(crate) const LIST: &str = "ociseed-beside.json";
/// For those that are read into memory.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default)]
pub struct Beside(BTreeMap<&'static str, Blob>);

impl Beside {
    pub fn add(&mut self, name: &'static str, bytes: Vec<u8>) -> Result<()> {
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} would be over the limit of {} MiB", MAX_BYTES >> 20);
        self.0.insert(name, Blob::made(bytes));
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.keys().copied().collect()
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.0.get(name).map(|blob| blob.read(MAX_BYTES)).transpose()
    }

    /// `None` if there are no such files.
    pub(super) fn list(&self) -> Option<Vec<u8>> {
        if self.0.is_empty() {
            return None;
        }
        let digests: BTreeMap<&str, &Digest> = self.0.iter().map(|(name, blob)| (*name, &blob.digest)).collect();
        Some(json!(digests).to_string().into())
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        for (name, blob) in &self.0 {
            let mode = if *name == PROGRAM { 0o777 } else { 0o666 };
            let write = || {
                let mut file =
                    std::fs::File::options().write(true).create_new(true).mode(mode).open(folder.join(name))?;
                io::copy(&mut blob.open()?, &mut file)
            };
            write().with_context(|| format!("cannot write {name}"))?;
        }
        Ok(())
    }

    /// Checks each file of the `list`. `find` looks for one in the payload's folder.
    pub(crate) fn checked(list: &[u8], find: impl Fn(&str) -> Option<Extent>) -> Result<Self> {
        let listed: BTreeMap<String, Digest> = serde_json::from_slice(list).context(LIST)?;
        let mut files = BTreeMap::new();
        for (name, digest) in listed {
            let Some(name) = NAMES.into_iter().find(|known| *known == name) else {
                bail!(
                    Problem::new(format!("it has {name:?}, which this release does not know"))
                        .hint("use a newer ociseed")
                );
            };
            let missing = Problem::new(format!("its file {name} is missing")).hint("copy all the files of its folder");
            let blob = Blob::local(digest, find(name).ok_or(missing)?, name.into());
            io::copy(&mut blob.open()?, &mut io::sink())?;
            files.insert(name, blob);
        }
        Ok(Self(files))
    }
}
