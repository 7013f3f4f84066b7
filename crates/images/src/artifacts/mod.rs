//! Charts and files as OCI artifacts, so that payloads, deltas, `push` and a seed carry them as they do images.

pub mod application;
pub mod chart;
pub mod extract;
pub mod file;
pub mod install;
mod left_out;
pub mod program;

pub use left_out::LeftOut;

use crate::model::kind::CHART_LAYER;
use crate::model::{Blob, Image, Images, Kind, legal};
use anyhow::Result;
use ociseed_registry::manifest::{Descriptor, Manifest, OCI_MANIFEST};
use ociseed_registry::name::{ImageName, Reference};
use serde_json::{Value, json};

/// The host in the names of those that come from no server. A seed also serves each name without its host.
pub const LOCAL_HOST: &str = "ociseed.local";

/// One that we have made.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub name: ImageName,
    /// What it was made from, for messages.
    pub origin: String,
    pub manifest: Descriptor,
    pub layers: Vec<Descriptor>,
    /// The manifest is among them.
    pub blobs: Vec<Blob>,
}

impl Artifact {
    /// `manifest` has all of its fields but those that every manifest has, and the layers.
    fn new(
        name: ImageName,
        origin: String,
        mut manifest: Value,
        layers: Vec<Descriptor>,
        mut blobs: Vec<Blob>,
    ) -> Self {
        manifest["schemaVersion"] = 2.into();
        manifest["mediaType"] = OCI_MANIFEST.into();
        manifest["layers"] = json!(layers);
        let blob = Blob::made(manifest.to_string().into_bytes());
        let manifest = describe(OCI_MANIFEST, &blob);
        blobs.push(blob);
        Self { name, origin, manifest, layers, blobs }
    }

    /// The caller tidies them, which gives the image its size and its kind.
    fn into_images(self) -> Result<Images> {
        let mut images = Images::default();
        for blob in self.blobs {
            if blob.digest == self.manifest.digest {
                let manifest = Manifest::parse(&self.manifest, &blob.read(self.manifest.size)?)?;
                images.content.manifests.insert(blob.digest.clone(), manifest);
            }
            images.content.add(blob);
        }
        images.named.push(Image {
            name: self.name,
            alias_of: None,
            descriptor: self.manifest,
            platforms: Default::default(),
            kind: None,
            size: 0,
            has_new_digest: false,
            superseded_tag: None,
        });
        Ok(images)
    }

    pub fn kind(&self) -> Kind {
        if self.layers.iter().any(|layer| layer.media_type == CHART_LAYER) { Kind::Chart } else { Kind::File }
    }

    /// The same under another tag.
    pub fn tagged(&self, tag: &str) -> Self {
        Self { name: ImageName { reference: Reference::Tag(legal::tag(tag)), ..self.name.clone() }, ..self.clone() }
    }
}

impl PartialEq for Artifact {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.manifest) == (&other.name, &other.manifest)
    }
}

impl Eq for Artifact {}

fn describe(media_type: &str, blob: &Blob) -> Descriptor {
    Descriptor::new(media_type, blob.digest.clone(), blob.size())
}
