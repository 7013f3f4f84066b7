//! The artifact that makes a stick one version of an application: it lists every name and digest that belongs to that.

use super::{Artifact, LOCAL_HOST, describe};
use crate::model::kind::APPLICATION_TYPE;
use crate::model::{Blob, Images, Kind, edit, legal};
use anyhow::{Context, Result, ensure};
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::Manifest;
use ociseed_registry::name::{ImageName, Reference, Repository};
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

/// The list is an annotation of the manifest, so that it is at hand wherever the manifests have been read.
const LISTING: &str = "ociseed.application";
const EMPTY: &str = "application/vnd.oci.empty.v1+json";
/// Helm's limit for the name of a release.
const MAX_NAME_LEN: usize = 53;

pub const NAME_RULE: &str = "use up to 53 lower-case letters, digits and inner hyphens";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Listing {
    pub name: String,
    pub version: Version,
    /// By their full names. Aliases are left out, since they go with their images.
    pub contents: BTreeMap<String, Digest>,
}

/// A listing as some images have it.
#[derive(Clone, Debug)]
pub struct Application {
    pub listing: Listing,
    /// The artifact's own name.
    pub artifact: ImageName,
    pub digest: Digest,
}

/// Whether it can be the name of an application, of a Helm release and of a namespace.
pub fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=MAX_NAME_LEN).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

/// Makes all of `images` one version of an application. Gives the digest of its artifact.
pub fn add_to(images: &mut Images, name: &str, version: &Version) -> Result<Digest> {
    let mut contents = BTreeMap::new();
    for image in &images.named {
        ensure!(
            image.kind != Some(Kind::Application),
            "{} is an application, and cannot be part of another",
            image.name
        );
        if image.alias_of.is_none() {
            contents.insert(image.name.to_string(), image.descriptor.digest.clone());
        }
    }
    let artifact = artifact(&Listing { name: name.into(), version: version.clone(), contents })?;
    let digest = artifact.manifest.digest.clone();
    let of_the_artifact = artifact.into_images()?;
    images.named.extend(of_the_artifact.named);
    images.content.absorb(of_the_artifact.content);
    *images = edit::tidy(std::mem::take(images));
    Ok(digest)
}

fn artifact(listing: &Listing) -> Result<Artifact> {
    let repository = Repository::on_host(LOCAL_HOST, &format!("applications/{}", listing.name)).context(NAME_RULE)?;
    let name = ImageName { repository, reference: Reference::Tag(legal::tag(&listing.version.to_string())) };
    let empty = Blob::made(b"{}".into());
    let manifest = json!({
        "artifactType": APPLICATION_TYPE,
        "config": describe(EMPTY, &empty),
        "annotations": {LISTING: json!(listing).to_string()},
    });
    let artifact = Artifact::new(name, "the declaration".into(), manifest, vec![describe(EMPTY, &empty)], vec![empty]);
    ensure!(artifact.manifest.size <= MANIFEST_BYTES, "it has more names than one application can list; make two");
    Ok(artifact)
}

/// Each version of each application that `images` have, superseded ones too. A damaged artifact has no manifest, and is left out.
pub fn all_in(images: &Images) -> Result<Vec<Application>> {
    let mut applications = Vec::new();
    for image in &images.named {
        let digest = &image.descriptor.digest;
        if image.kind == Some(Kind::Application)
            && image.alias_of.is_none()
            && let Some(manifest) = images.content.manifests.get(digest)
        {
            let listing = read(manifest).with_context(|| format!("{} cannot be read", image.name))?;
            applications.push(Application { listing, artifact: image.name.clone(), digest: digest.clone() });
        }
    }
    Ok(applications)
}

fn read(manifest: &Manifest) -> Result<Listing> {
    let text = manifest.annotations.as_ref().and_then(|annotations| annotations.get(LISTING));
    let listing: Listing = serde_json::from_str(text.context("it lists nothing")?)?;
    ensure!(is_name(&listing.name), "{:?} is not the name of an application", listing.name);
    Ok(listing)
}

impl Application {
    /// Each of its images as `REPOSITORY@DIGEST`, which stays true when a tag moves. The artifact is among them.
    pub fn references(&self) -> Vec<String> {
        let mut references = vec![by_digest(&self.artifact, &self.digest)];
        for (name, digest) in &self.listing.contents {
            if let Ok(name) = ImageName::literal(name) {
                references.push(by_digest(&name, digest));
            }
        }
        references
    }
}

pub fn by_digest(name: &ImageName, digest: &Digest) -> String {
    format!("{}@{digest}", name.repository)
}
