//! A chart's archive as the artifact that `helm push` would make of it.

use super::{Artifact, LOCAL_HOST, describe};
use crate::lfs;
use crate::model::kind::{CHART_CONFIG, CHART_LAYER, CHART_PROVENANCE};
use crate::model::{Blob, legal};
use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use ociseed_registry::name::{ImageName, Reference, Repository};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

/// helm itself unpacks no more.
pub const UNPACKED_BYTES: u64 = 100 << 20;

#[derive(Clone)]
pub struct Packaged {
    pub archive: Vec<u8>,
    /// The `.prov` file, with which `helm verify` checks the archive.
    pub provenance: Option<Vec<u8>>,
}

/// What we need of a `Chart.yaml`. It is also the artifact's config.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    #[serde(default)]
    api_version: String,
    pub name: String,
    pub version: String,
}

impl Metadata {
    pub fn of(archive: &[u8]) -> Result<Self> {
        let files = files_in(archive)?;
        let own = files.iter().find(|(path, _)| path.iter().skip(1).eq(["Chart.yaml"]));
        let text = encoding_rs::UTF_8.decode(own.context("it is not a chart: it has no Chart.yaml")?.1).0;
        serde_saphyr::from_str(&text).context("its Chart.yaml")
    }

    /// As helm calls the archive. No name leads into another folder.
    pub fn file_name(&self) -> String {
        format!("{}-{}.tgz", self.name, self.version).replace('/', "-")
    }
}

/// By their paths, which begin with the chart's folder.
pub fn files_in(archive: &[u8]) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    lfs::refuse_pointer(archive)?;
    let read = || -> Result<_> {
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(GzDecoder::new(archive).take(UNPACKED_BYTES)).entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                files.insert(entry.path()?.into_owned(), content);
            }
        }
        Ok(files)
    };
    read().with_context(|| format!("it is not a chart's archive of up to {} MiB", UNPACKED_BYTES >> 20))
}

/// In one order and with no times, so that each checkout of a chart gives the same digest.
pub fn archive_of(files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<Vec<u8>> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::default()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        builder.append_data(&mut header, path, &content[..])?;
    }
    Ok(builder.into_inner()?.finish()?)
}

/// What the chart `name` of a Helm repository is called: `https://a.io/stable` gives `a.io/stable/NAME`.
pub fn repository_at(url: &str, name: &str) -> Option<Repository> {
    let url = Url::parse(url).ok()?;
    let host = url.authority().rsplit('@').next()?;
    let parts = url.path().split('/').chain([name]).map(legal::component).filter(|own| !own.is_empty());
    // With neither a dot nor a port, a host would be read back as an account at Docker Hub.
    let host = if host.contains(['.', ':']) { host.into() } else { format!("{host}.local") };
    Repository::on_host(&host, &Vec::from_iter(parts).join("/"))
}

/// `repository` is the URL of the Helm repository that it is from, if any.
pub fn artifact(chart: Packaged, repository: Option<&str>, origin: String) -> Result<Artifact> {
    let metadata = Metadata::of(&chart.archive)?;
    let repository = repository_at(repository.unwrap_or(&format!("oci://{LOCAL_HOST}/charts")), &metadata.name);
    let name = ImageName {
        repository: repository.context("its address and its name make no legal name of an image")?,
        reference: Reference::Tag(legal::tag(&metadata.version)),
    };
    let config = Blob::made(serde_json::to_vec(&metadata)?);
    let archive = Blob::made(chart.archive);
    let provenance = chart.provenance.map(Blob::made);

    let mut layers = vec![describe(CHART_LAYER, &archive)];
    layers.extend(provenance.as_ref().map(|blob| describe(CHART_PROVENANCE, blob)));
    let manifest = json!({"config": describe(CHART_CONFIG, &config)});
    Ok(Artifact::new(name, origin, manifest, layers, [config, archive].into_iter().chain(provenance).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helm_repositorys_url_becomes_a_name_that_reads_back() {
        for (url, expected) in [
            ("https://charts.example.com", "charts.example.com/web"),
            ("https://me:secret@a.io:8443/Helm%20Charts/stable/?token=1", "a.io:8443/helm-20charts/stable/web"),
            ("http://museum/", "museum.local/web"),
        ] {
            assert_eq!(repository_at(url, "Web"), Repository::full(expected).ok(), "{url}");
        }
    }
}
