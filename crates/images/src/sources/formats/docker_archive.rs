//! `docker save` from 1.10 on, and what imitates it. It has no registry manifest, so one is built around the config.

use crate::compression::Compression;
use crate::extent::Extent;
use crate::model::Blob;
use crate::sources::limits;
use crate::sources::listing::{BlobFinder, GivenName, Listing, Root};
use crate::sources::tree::Tree;
use crate::spool::Spool;
use anyhow::{Context, Result, ensure};
use ociseed_registry::digest::{Algorithm, Digest, HashingReader};
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::{Descriptor, Manifest, OCI_CONFIG, OCI_LAYER, OCI_MANIFEST, write_manifest};
use ociseed_registry::name::ImageName;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::{BufReader, Read};

const FILE: &str = "manifest.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
    /// Foreign layers, by diff ID.
    layer_sources: Option<BTreeMap<String, Descriptor>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    rootfs: RootFs,
}

#[derive(Default, Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

pub fn is_in(tree: &Tree) -> bool {
    matches!(super::json_opening(tree, FILE), Some(b'[' | b'n'))
}

pub fn read(tree: &Tree, spool: &Spool) -> Result<Listing> {
    let mut listing = Listing::default();
    for saved in saved_images(tree)? {
        let descriptor = saved.build(tree, &mut listing.blobs, spool)?;
        listing.roots.extend(saved.roots(&descriptor, true)?);
    }
    ensure!(!listing.roots.is_empty(), "{FILE} lists no images");
    Ok(listing)
}

/// Docker 25 and others write a layout with `manifest.json` beside it. That fills the layout's known gaps: images
/// and names that `index.json` leaves out, and the layers that 25.0.0 listed out of order.
pub fn complete_layout(tree: &Tree, listing: &mut Listing, spool: &Spool) -> Result<()> {
    let mut manifests = Vec::new();
    for root in &listing.roots {
        let Some(blob) = listing.blobs.find(&root.descriptor.digest)? else { return Ok(()) };
        manifests.push(Manifest::parse(&root.descriptor, &blob.read(MANIFEST_BYTES)?)?);
    }
    let has_indexes = manifests.iter().any(Manifest::is_index);
    // The layout is the authority, so what cannot be read of `manifest.json` adds nothing.
    for saved in saved_images(tree).unwrap_or_default() {
        let Ok((config, diff_ids)) = saved.config(tree) else { continue };
        let has_config = |at: &usize| manifests[*at].config.as_ref().is_some_and(|own| own.digest == config.digest);
        let same: Vec<usize> = (0..manifests.len()).filter(has_config).collect();
        if same.is_empty() && !has_indexes {
            let descriptor = saved.build(tree, &mut listing.blobs, spool)?;
            listing.roots.extend(saved.roots(&descriptor, true)?);
        }
        for at in same {
            if is_shuffled(manifests[at].layers(), &diff_ids) {
                listing.roots[at].descriptor = saved.build(tree, &mut listing.blobs, spool)?;
                listing.roots[at].has_new_digest = true;
            }
            let root = &listing.roots[at];
            if !matches!(root.name, GivenName::Full(_)) && saved.repo_tags.as_ref().is_some_and(|tags| !tags.is_empty())
            {
                let mut named = saved.roots(&root.descriptor, root.has_new_digest)?;
                listing.roots[at] = named.remove(0);
                listing.roots.extend(named);
            }
        }
    }
    Ok(())
}

fn is_shuffled(layers: &[Descriptor], diff_ids: &[Digest]) -> bool {
    let are_the_same_layers = layers.iter().all(|layer| diff_ids.contains(&layer.digest));
    are_the_same_layers && !layers.iter().map(|layer| &layer.digest).eq(diff_ids)
}

fn saved_images(tree: &Tree) -> Result<Vec<Saved>> {
    Ok(tree.read_json::<Option<_>>(FILE)?.unwrap_or_default())
}

impl Saved {
    fn roots(&self, descriptor: &Descriptor, has_new_digest: bool) -> Result<Vec<Root>> {
        let mut names = Vec::new();
        for written in self.repo_tags.iter().flatten().filter(|name| !name.is_empty() && !name.starts_with("<none>")) {
            names.push(GivenName::Full(ImageName::full(written).with_context(|| format!("{FILE}: RepoTags"))?));
        }
        if names.is_empty() {
            names.push(GivenName::None);
        }
        Ok(names.into_iter().map(|name| Root { descriptor: descriptor.clone(), name, has_new_digest }).collect())
    }

    fn config(&self, tree: &Tree) -> Result<(Blob, Vec<Digest>)> {
        let (name, bytes) = (&self.config, tree.read(&self.config, limits::CONFIG_BYTES)?);
        let parsed: Config =
            serde_json::from_slice(&bytes).with_context(|| format!("the config {name} is malformed"))?;
        let digest = Digest::of(&bytes);
        let is_as_named = digest_in_name(name).is_none_or(|named| named == digest);
        ensure!(is_as_named, "the config {name} does not match its digest: its content is {digest}");
        let blob = tree.blob(name, &digest)?.with_context(|| format!("{name} is missing"))?;
        Ok((blob, parsed.rootfs.diff_ids.unwrap_or_default()))
    }

    /// Keeps the config's bytes, and with them the image ID.
    fn build(&self, tree: &Tree, blobs: &mut BlobFinder, spool: &Spool) -> Result<Descriptor> {
        let (config, diff_ids) = self.config(tree)?;
        let names = self.layers.as_deref().unwrap_or_default();
        let (listed, needed) = (names.len(), diff_ids.len());
        ensure!(listed == needed, "{FILE} lists {listed} layers, but the config {} has {needed}", self.config);

        let mut layers = Vec::new();
        for (name, diff_id) in names.iter().zip(&diff_ids) {
            let foreign = self.layer_sources.as_ref().and_then(|sources| sources.get(diff_id.as_str()));
            layers.push(match (tree.file(name)?, foreign.filter(|layer| layer.is_foreign())) {
                (Some(file), _) => {
                    let (suffix, digest, extent) =
                        layer(name, file, diff_id, spool).with_context(|| format!("layer {name}"))?;
                    blobs.add(&format!("{OCI_LAYER}{suffix}"), Blob::local(digest, extent, tree.origin(name)))
                }
                (None, Some(foreign)) => foreign.clone(),
                (None, None) => anyhow::bail!("the layer {name} ({diff_id}) is missing"),
            });
        }
        let manifest = write_manifest(&blobs.add(OCI_CONFIG, config), &layers.iter().collect::<Vec<_>>());
        Ok(blobs.add(OCI_MANIFEST, Blob::made(manifest)))
    }
}

/// The suffix of the layer's media type, its digest and its content.
fn layer(name: &str, file: Extent, diff_id: &Digest, spool: &Spool) -> Result<(&'static str, Digest, Extent)> {
    // A raw layer's digest is its diff ID, which is checked when the layer is read.
    let Some(compression) = Compression::detect(&file.head(Compression::HEAD_BYTES)?) else {
        return Ok(("", diff_id.clone(), file));
    };
    let expanded = || -> Result<_> {
        Ok(compression.decoder(BufReader::new(file.open()?))?.take(limits::max_expansion(file.size())))
    };
    let suffix = match compression {
        Compression::Gzip => "+gzip",
        Compression::Zstd => "+zstd",
        // Docker loads these, but no registry media type stands for them.
        _ => return Ok(("", diff_id.clone(), spool.append(&mut expanded()?)?)),
    };
    let digest = HashingReader::new(file.open()?, Algorithm::Sha256).drain()?;
    if digest_in_name(name).as_ref() != Some(&digest) {
        let actual = HashingReader::new(expanded()?, diff_id.algorithm()).drain().context("it is corrupt")?;
        ensure!(actual == *diff_id, "it does not match its digest {diff_id}: its content is {actual}");
    }
    Ok((suffix, digest, file))
}

/// Tools name files `HEX.json`, `HEX.tar.gz`, `sha256:HEX` or `blobs/sha256/HEX`.
fn digest_in_name(name: &str) -> Option<Digest> {
    Digest::from_checksum(name.rsplit('/').next()?.split('.').next()?).ok()
}
