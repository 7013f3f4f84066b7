//! `docker save` before 1.10: `repositories` names the top layer, and each layer's `json` names its parent.

use crate::model::Blob;
use crate::sources::listing::{BlobFinder, GivenName, Listing, Root};
use crate::sources::tree::Tree;
use anyhow::{Context, Result, ensure};
use ociseed_registry::digest::{Algorithm, HashingReader};
use ociseed_registry::manifest::{Descriptor, OCI_CONFIG, OCI_LAYER, OCI_MANIFEST, write_manifest};
use ociseed_registry::name::ImageName;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

const FILE: &str = "repositories";
/// Docker itself stops at 127.
const MAX_LAYERS: usize = 1000;

/// Repository, tag, top layer.
type Repositories = BTreeMap<String, BTreeMap<String, String>>;

pub fn is_in(tree: &Tree) -> bool {
    // Later archives have this file too, so one that was cut short must not pass for an old one.
    !tree.archive().is_some_and(|archive| archive.is_unterminated) && tree.read_json::<Repositories>(FILE).is_ok()
}

pub fn read(tree: &Tree) -> Result<Listing> {
    let mut listing = Listing::default();
    for (repository, tags) in tree.read_json::<Repositories>(FILE)? {
        for (tag, top_layer) in tags {
            let name = GivenName::Full(ImageName::full(&format!("{repository}:{tag}"))?);
            let descriptor = build(tree, &top_layer, &mut listing.blobs)?;
            listing.roots.push(Root { descriptor, name, has_new_digest: true });
        }
    }
    Ok(listing)
}

fn build(tree: &Tree, top_layer: &str, blobs: &mut BlobFinder) -> Result<Descriptor> {
    let describe = |id: &str| tree.read_json::<Map<String, Value>>(&format!("{id}/json"));
    let mut ids = vec![top_layer.to_owned()];
    while let Some(Value::String(parent)) = describe(&ids[0])?.remove("parent").filter(|parent| parent != "") {
        ensure!(ids.len() < MAX_LAYERS, "layer {top_layer} has more than the limit of {MAX_LAYERS} parents");
        ids.insert(0, parent);
    }
    let mut layers = Vec::new();
    for name in ids.iter().map(|id| format!("{id}/layer.tar")) {
        let extent = tree.file(&name)?.with_context(|| format!("the layer {name} is missing"))?;
        let digest = HashingReader::new(extent.open()?, Algorithm::Sha256).drain()?;
        layers.push(blobs.add(OCI_LAYER, Blob::local(digest, extent, tree.origin(&name))));
    }

    let mut config = describe(top_layer)?;
    config.retain(|key, _| matches!(key.as_str(), "architecture" | "os" | "created" | "author" | "config"));
    config.entry("architecture").or_insert("amd64".into());
    config.entry("os").or_insert("linux".into());
    let diff_ids: Vec<_> = layers.iter().map(|layer| &layer.digest).collect();
    config.insert("rootfs".into(), json!({"type": "layers", "diff_ids": diff_ids}));
    let config = blobs.add(OCI_CONFIG, Blob::made(serde_json::to_vec(&config)?));
    Ok(blobs.add(OCI_MANIFEST, Blob::made(write_manifest(&config, &layers.iter().collect::<Vec<_>>()))))
}
