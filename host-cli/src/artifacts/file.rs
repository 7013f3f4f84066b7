//! Files as an artifact that `oras pull` reads: each is a layer, whose title is its path.

use super::{Artifact, LOCAL_HOST, describe};
use crate::extent::Extent;
use crate::images::kind::TITLE;
use crate::images::{Blob, legal};
use anyhow::{Context, Result, ensure};
use ociseed_registry::digest::{Algorithm, Digest, HashingReader};
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::{Annotations, Descriptor};
use ociseed_registry::name::{ImageName, Reference, Repository};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use walkdir::WalkDir;

const ARTIFACT_TYPE: &str = "application/vnd.ociseed.files.v1";
const EXECUTABLE: &str = "ociseed.executable";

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

/// The file at `from`, or all below that folder but for Git's own, as `path`.
pub fn read(from: &Path, path: &str) -> Result<Vec<File>> {
    let walk = WalkDir::new(from).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|own| own.depth() == 0 || own.file_name() != ".git") {
        let entry = entry?;
        let (metadata, origin) = (entry.metadata()?, entry.path().display().to_string());
        if metadata.is_dir() {
            continue;
        }
        ensure!(metadata.is_file(), "{origin} is neither a file nor a folder");
        let below =
            entry.path().strip_prefix(from)?.to_str().with_context(|| format!("{origin} is not named in UTF-8"))?;
        let extent = Extent::whole_file(entry.path(), metadata.len());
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
        "layers": Vec::from_iter(files.iter().map(layer)),
    });
    let blobs = files.into_iter().map(|file| file.blob).chain([config]).collect();
    let artifact = Artifact::new(name, origin, manifest, blobs);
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
