//! Files as an artifact that `oras pull` reads: each is a layer, whose title is its path.

use super::{Artifact, LOCAL_HOST, LeftOut, describe};
use crate::extent::Extent;
use crate::lfs;
use crate::model::kind::TITLE;
use crate::model::{Blob, legal};
use anyhow::{Context, Result, bail, ensure};
use ociseed_base::Problem;
use ociseed_registry::digest::{Algorithm, Digest, HashingReader};
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::{Annotations, Descriptor};
use ociseed_registry::name::{ImageName, Reference, Repository};
use ociseed_registry::tar_guard::contained_path;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use walkdir::WalkDir;

const ARTIFACT_TYPE: &str = "application/vnd.ociseed.files.v1";
const EXECUTABLE: &str = "ociseed.executable";
/// Few filesystems take a longer name for a file.
const NAME_BYTES: usize = 255;

pub struct File {
    /// Below the folder that it is extracted to.
    pub path: String,
    pub blob: Blob,
    pub is_executable: bool,
}

pub fn is_executable(layer: &Descriptor) -> bool {
    layer.annotation(EXECUTABLE) == Some("true")
}

/// That of the artifact for the file or folder `path`. Where a name cannot spell the path, its tag tells the path from others.
pub fn name_for(path: &str) -> Result<ImageName> {
    let parts = path.split('/').map(legal::component).map(|own| if own.is_empty() { "file".into() } else { own });
    let spelt = Vec::from_iter(parts).join("/");
    let tag = if spelt == path { "latest".into() } else { Digest::of(path.as_bytes()).hex()[..8].to_owned() };
    let repository = Repository::on_host(LOCAL_HOST, &format!("files/{spelt}"));
    Ok(ImageName {
        repository: repository.context("its name is too long; give it a shorter `name`")?,
        reference: Reference::Tag(legal::tag(&tag)),
    })
}

/// `written` as a path that `extract` can write, below its folder.
pub fn usable_path(written: &str) -> Option<String> {
    let path = contained_path(written)?;
    let is_usable =
        !path.is_empty() && !path.contains(char::is_control) && path.split('/').all(|name| name.len() <= NAME_BYTES);
    if is_usable { Some(path) } else { None }
}

pub fn refuse_pointer(content: &Extent) -> Result<()> {
    Ok(lfs::refuse_pointer(&content.head(lfs::POINTER_BYTES)?)?)
}

/// The file at `from`, or all below that folder, as `path`.
pub fn read(from: &Path, path: &str, left_out: &LeftOut) -> Result<Vec<File>> {
    let walk = WalkDir::new(from).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !left_out.has(entry.path())) {
        let entry = entry?;
        let (metadata, origin) = (entry.metadata()?, entry.path().display().to_string());
        if metadata.is_dir() {
            continue;
        }
        ensure!(metadata.is_file(), "{origin} is neither a file nor a folder");
        let below =
            entry.path().strip_prefix(from)?.to_str().with_context(|| format!("{origin} is not named in UTF-8"))?;
        if below.contains(char::is_control) {
            let problem = Problem::new(format!("{origin:?} has a line break or another control character in its name"));
            bail!(problem.hint("rename it, or give it an entry of its own with the key `name`"));
        }
        let extent = Extent::whole_file(entry.path(), metadata.len());
        refuse_pointer(&extent).with_context(|| origin.clone())?;
        let digest = extent.open().and_then(|own| HashingReader::new(own, Algorithm::Sha256).drain());
        files.push(File {
            path: if below.is_empty() { path.into() } else { format!("{path}/{below}") },
            blob: Blob::local(digest.with_context(|| format!("cannot read {origin}"))?, extent, origin),
            is_executable: metadata.permissions().mode() & 0o100 != 0,
        });
    }
    ensure!(!files.is_empty(), "it holds no file");
    Ok(files)
}

pub fn artifact(name: ImageName, files: Vec<File>, origin: String) -> Result<Artifact> {
    let layer = |file: &File| {
        let mut annotations = Annotations::from([(TITLE.into(), file.path.clone())]);
        annotations.extend(file.is_executable.then(|| (EXECUTABLE.into(), "true".into())));
        Descriptor { annotations: Some(annotations), ..describe("application/octet-stream", &file.blob) }
    };
    let config = Blob::made(b"{}".into());
    let manifest = json!({
        "artifactType": ARTIFACT_TYPE,
        "config": describe("application/vnd.oci.empty.v1+json", &config),
    });
    let layers = files.iter().map(layer).collect();
    let blobs = files.into_iter().map(|file| file.blob).chain([config]).collect();
    let artifact = Artifact::new(name, origin, manifest, layers, blobs);
    ensure!(
        artifact.manifest.size <= MANIFEST_BYTES,
        "it holds more files than a manifest can list; make an archive of it"
    );
    Ok(artifact)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn each_path_has_a_name_of_its_own() {
        assert_eq!(name_for("bin/k3s").unwrap().to_string(), "ociseed.local/files/bin/k3s:latest");
        let paths = ["readme.md", "README.md", "read me.md", "read-me.md", "说明", "手册", "a/b", "a-b", ".env", "env"];
        assert_eq!(BTreeSet::from_iter(paths.map(|path| name_for(path).unwrap())).len(), paths.len());
    }
}
