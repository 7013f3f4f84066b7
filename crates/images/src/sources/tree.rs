//! A folder of files, on disk or inside an archive. Formats are read through this, so each works in both.

use super::archive::Archive;
use crate::extent::Extent;
use crate::model::Blob;
use anyhow::{Context, Result, ensure};
use ociseed_registry::digest::Digest;
use ociseed_registry::tar_guard::contained_path;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Tree {
    /// Where it is, for messages. Inside an archive, the path goes on from the archive's own.
    pub path: PathBuf,
    /// The archive, and this folder's prefix in it.
    archive: Option<(Arc<Archive>, String)>,
}

pub enum Child {
    File(PathBuf, Extent),
    Folder(Tree),
}

impl Tree {
    pub fn on_disk(path: &Path) -> Self {
        Self { path: path.into(), archive: None }
    }

    pub fn in_archive(path: &Path, archive: Archive) -> Self {
        Self { path: path.into(), archive: Some((Arc::new(archive), String::new())) }
    }

    pub fn archive(&self) -> Option<&Archive> {
        self.archive.as_ref().map(|(archive, _)| &**archive)
    }

    pub fn folder(&self, name: impl AsRef<OsStr>) -> Self {
        let name = name.as_ref();
        let descend = |(archive, prefix): &(Arc<Archive>, String)| {
            (archive.clone(), format!("{prefix}{}/", name.to_string_lossy()))
        };
        Self { path: self.path.join(name), archive: self.archive.as_ref().map(descend) }
    }

    pub fn origin(&self, name: &str) -> String {
        format!("{}: {name}", self.path.display())
    }

    /// `name` may come from the source itself, and may not lead out of it.
    pub fn file(&self, name: &str) -> Result<Option<Extent>> {
        let name = contained_path(name).with_context(|| format!("the entry '{name}' leaves the source"))?;
        match &self.archive {
            Some((archive, prefix)) => Ok(archive.file(&format!("{prefix}{name}"))?.cloned()),
            None => disk_file(&self.path.join(name)),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        matches!(self.file(name), Ok(Some(_)))
    }

    pub fn blob(&self, name: &str, digest: &Digest) -> Result<Option<Blob>> {
        Ok(self.file(name)?.map(|extent| Blob::local(digest.clone(), extent, self.origin(name))))
    }

    /// A small file that must be there.
    pub fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let file = self.file(name)?.with_context(|| format!("{name} is missing"))?;
        ensure!(file.size() <= limit, "{name} has {} bytes, over the limit of {limit}", file.size());
        file.to_vec().with_context(|| format!("cannot read {name}"))
    }

    pub fn read_json<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.read(name, super::limits::CONFIG_BYTES)?)
            .with_context(|| format!("{name} is malformed"))
    }

    /// Sorted.
    pub fn names(&self) -> std::io::Result<BTreeSet<OsString>> {
        let Some((archive, prefix)) = &self.archive else {
            return std::fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect();
        };
        let below = archive.nodes.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(prefix));
        Ok(below
            .filter_map(|path| path.split('/').next())
            .filter(|name| !name.is_empty())
            .map(OsString::from)
            .collect())
    }

    /// `None` for what is neither file nor folder, such as a socket.
    pub fn child(&self, name: &OsStr) -> Result<Option<Child>> {
        let path = self.path.join(name);
        let file = if self.archive.is_some() { self.file(&name.to_string_lossy())? } else { disk_file(&path)? };
        Ok(match file {
            Some(extent) => Some(Child::File(path, extent)),
            None => (self.archive.is_some() || path.is_dir()).then(|| Child::Folder(self.folder(name))),
        })
    }
}

fn disk_file(path: &Path) -> Result<Option<Extent>> {
    match std::fs::metadata(path) {
        Ok(metadata) => Ok(metadata.is_file().then(|| Extent::whole_file(path, metadata.len()))),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(cause) => Err(cause).with_context(|| format!("cannot read {}", path.display())),
    }
}
