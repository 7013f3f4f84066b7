//! A read-only view of manifests and indexes. The bytes are what is served; they are never serialised again.

use crate::digest::Digest;
use crate::{Error, Result, limits};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const OCI_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";

/// Every media type whose content refers to other content.
pub const MANIFEST_TYPES: [&str; 6] = [
    OCI_INDEX,
    OCI_MANIFEST,
    DOCKER_INDEX,
    DOCKER_MANIFEST,
    "application/vnd.oci.artifact.manifest.v1+json",
    "application/vnd.cncf.oras.artifact.manifest.v1+json",
];

pub type Annotations = BTreeMap<String, String>;

/// Also the part of an image's config that names its platform.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    pub variant: Option<String>,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        match self.variant.as_deref() {
            None | Some("") => Ok(()),
            Some(variant) => write!(f, "/{variant}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Annotations>,
    #[serde(skip_serializing)]
    pub platform: Option<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub urls: Option<Vec<String>>,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        let media_type = media_type.into();
        Self { media_type, digest, size, artifact_type: None, annotations: None, platform: None, urls: None }
    }

    /// The descriptor of `bytes`.
    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self::new(media_type, Digest::of(bytes), bytes.len() as u64)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// False for the plain blobs that some indexes list, such as a build cache's.
    pub fn is_manifest(&self) -> bool {
        self.media_type.is_empty() || MANIFEST_TYPES.contains(&self.media_type.as_str())
    }

    /// A layer that runtimes fetch from elsewhere, so that a registry need not hold it.
    pub fn is_foreign(&self) -> bool {
        self.urls.as_ref().is_some_and(|urls| !urls.is_empty())
    }
}

/// An image manifest, an artifact or an index.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    schema_version: Option<u64>,
    media_type: Option<String>,
    artifact_type: Option<String>,
    manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    #[serde(alias = "blobs")]
    layers: Option<Vec<Descriptor>>,
    pub subject: Option<Descriptor>,
    pub annotations: Option<Annotations>,
}

impl Manifest {
    /// Reads the manifest that `descriptor` points to.
    pub fn parse(descriptor: &Descriptor, bytes: &[u8]) -> Result<Self> {
        let what = format!("manifest {}", descriptor.digest);
        let mut manifest = Self::parse_within(&what, bytes, limits::MANIFEST_BYTES)?;
        if manifest.schema_version == Some(1) {
            return Err(Error::malformed(&what, &"it has Docker's retired schema 1; convert it with skopeo copy"));
        }
        if manifest.media_type.as_deref().is_none_or(str::is_empty) {
            // Many manifests do not state their type. What points to them may, but the shape cannot lie.
            let (oci, docker) = match (&manifest.manifests, &manifest.config) {
                (Some(_), _) => (OCI_INDEX, DOCKER_INDEX),
                (None, Some(_)) => (OCI_MANIFEST, DOCKER_MANIFEST),
                (None, None) => return Err(Error::malformed(&what, &"it has neither a config nor manifests")),
            };
            manifest.media_type = Some(if descriptor.media_type == docker { docker } else { oci }.into());
        }
        if !manifest.media_type().bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err(Error::malformed(&what, &"its mediaType is not plain text"));
        }
        Ok(manifest)
    }

    pub(crate) fn parse_within(what: &str, bytes: &[u8], limit: u64) -> Result<Self> {
        if bytes.len() as u64 > limit {
            return Err(Error::TooLarge { what: what.into(), limit, unit: "bytes" });
        }
        serde_json::from_slice(bytes).map_err(|cause| Error::malformed(what, &cause))
    }

    pub fn media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or(OCI_INDEX)
    }

    pub fn is_index(&self) -> bool {
        self.manifests.is_some()
    }

    /// What an index lists. Any of them may be absent.
    pub fn children(&self) -> &[Descriptor] {
        self.manifests.as_deref().unwrap_or_default()
    }

    pub fn layers(&self) -> &[Descriptor] {
        self.layers.as_deref().unwrap_or_default()
    }

    /// The config and the layers.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(self.layers())
    }

    /// As the referrers API reports it.
    pub fn artifact_type(&self) -> Option<&str> {
        let stated = self.artifact_type.as_deref().filter(|stated| !stated.is_empty());
        stated.or(self.config.as_ref().map(|config| config.media_type.as_str()))
    }
}

/// An OCI index of `entries`, as bytes.
pub fn write_index(entries: &[&Descriptor]) -> Vec<u8> {
    let entries = serde_json::to_string(entries).unwrap_or_default();
    format!(r#"{{"schemaVersion":2,"mediaType":"{OCI_INDEX}","manifests":{entries}}}"#).into_bytes()
}

/// An OCI image manifest, as bytes.
pub fn write_manifest(config: &Descriptor, layers: &[&Descriptor]) -> Vec<u8> {
    let config = serde_json::to_string(config).unwrap_or_default();
    let layers = serde_json::to_string(layers).unwrap_or_default();
    format!(r#"{{"schemaVersion":2,"mediaType":"{OCI_MANIFEST}","config":{config},"layers":{layers}}}"#).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pointer_type: &str, body: &str) -> Result<Manifest> {
        let body = body.replace("BLOB", &format!(r#"{{"digest":"{}","size":0}}"#, Digest::of(b"")));
        Manifest::parse(&Descriptor::of(pointer_type, body.as_bytes()), body.as_bytes())
    }

    #[test]
    fn the_true_media_type_comes_from_the_body_then_the_shape() {
        let stated = format!(r#"{{"mediaType":"{DOCKER_MANIFEST}","config":BLOB}}"#);
        for (pointer, body, expected) in [
            (OCI_MANIFEST, stated.as_str(), DOCKER_MANIFEST),
            ("", r#"{"config":BLOB,"layers":null}"#, OCI_MANIFEST),
            (DOCKER_MANIFEST, r#"{"config":BLOB}"#, DOCKER_MANIFEST),
            (OCI_MANIFEST, r#"{"manifests":[],"annotations":null}"#, OCI_INDEX),
        ] {
            assert_eq!(parse(pointer, body).unwrap().media_type(), expected, "{body}");
        }
    }

    #[test]
    fn what_is_no_manifest_is_refused() {
        for (body, cause) in [
            ("{}", "neither a config"),
            (r#"{"schemaVersion":1,"fsLayers":[]}"#, "schema 1"),
            (r#"{"mediaType":"a\r\nb: c","config":BLOB}"#, "plain text"),
            (r#"{"config":{"digest":"sha256:../x","size":1}}"#, "not a valid digest"),
        ] {
            let message = parse(OCI_MANIFEST, body).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
