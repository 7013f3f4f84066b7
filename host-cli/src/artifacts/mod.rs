//! Charts and files as OCI artifacts, so that payloads, deltas, `push` and a seed carry them as they do images.

pub mod chart;
pub mod extract;
pub mod file;
mod left_out;

pub use left_out::LeftOut;

use crate::images::Blob;
use ociseed_registry::manifest::{Descriptor, OCI_MANIFEST};
use ociseed_registry::name::ImageName;
use serde_json::Value;

/// The host in the names of those that come from no server. A seed also serves each name without its host.
pub const LOCAL_HOST: &str = "ociseed.local";

/// One that we have made.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub name: ImageName,
    /// What it was made from, for messages.
    pub origin: String,
    pub manifest: Descriptor,
    /// The manifest is among them.
    pub blobs: Vec<Blob>,
}

impl Artifact {
    fn new(name: ImageName, origin: String, mut manifest: Value, mut blobs: Vec<Blob>) -> Self {
        (manifest["schemaVersion"], manifest["mediaType"]) = (2.into(), OCI_MANIFEST.into());
        let blob = Blob::made(manifest.to_string().into_bytes());
        let manifest = describe(OCI_MANIFEST, &blob);
        blobs.push(blob);
        Self { name, origin, manifest, blobs }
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
