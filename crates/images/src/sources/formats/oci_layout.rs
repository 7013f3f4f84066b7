//! An OCI image layout, in the dialects of Docker, containerd, podman, oras, cosign, Hauler and Zarf.

use super::docker_archive;
use crate::model::legal;
use crate::sources::listing::{BlobFinder, GivenName, Listing, Root};
use crate::sources::tree::Tree;
use crate::spool::Spool;
use anyhow::{Context, Result};
use ociseed_registry::index::{self, Dialect};
use ociseed_registry::limits;
use ociseed_registry::manifest::Descriptor;
use ociseed_registry::name::{ImageName, Reference};

/// cosign and Hauler list a signature under its image's name, and tell them apart by this annotation.
const KIND: &str = "kind";
/// containerd's pointer from an attestation to its image.
const SUBJECT: &str = "io.containerd.manifest.subject";

/// Hauler may leave out `oci-layout`.
pub fn is_in(tree: &Tree) -> bool {
    let has_blobs = || tree.folder("blobs").names().is_ok_and(|names| !names.is_empty());
    tree.has(index::FILE) && (tree.has(index::LAYOUT_FILE) || has_blobs())
}

pub fn read(tree: &Tree, dialect: Dialect, spool: &Spool) -> Result<Listing> {
    let roots = roots(&index::descriptors(&tree.read(index::FILE, limits::INDEX_BYTES)?)?, dialect)?;
    let blobs = BlobFinder { tree: Some((tree.clone(), |digest| vec![digest.layout_path()])), ..Default::default() };
    let mut listing = Listing { roots, blobs, ..Default::default() };
    if docker_archive::is_in(tree) {
        docker_archive::complete_layout(tree, &mut listing, spool)?;
    }
    Ok(listing)
}

pub fn roots(entries: &[Descriptor], dialect: Dialect) -> Result<Vec<Root>> {
    let root = |entry: &Descriptor| {
        let name = name_of(entry, entries, dialect).with_context(|| format!("{}: {}", index::FILE, entry.digest))?;
        Ok(Root { descriptor: entry.clone(), name, has_new_digest: false })
    };
    entries.iter().map(root).collect()
}

fn name_of(entry: &Descriptor, entries: &[Descriptor], dialect: Dialect) -> Result<GivenName> {
    let kind = |entry: &Descriptor| entry.annotation(KIND).and_then(|kind| kind.split('/').nth(1)).map(String::from);
    let suffix = match kind(entry).as_deref() {
        Some("sigs") => "sig",
        Some("atts") => "att",
        Some("sboms") => "sbom",
        Some("referrers") => return Ok(GivenName::None),
        _ => return own_name(entry, dialect),
    };
    let written = written_name(entry, dialect);
    let is_its_image = |other: &&Descriptor| {
        matches!(kind(other).as_deref(), None | Some("image" | "imageIndex")) && written_name(other, dialect) == written
    };
    let by_digest = Reference::Digest(entry.digest.clone());
    let reference = match entries.iter().find(is_its_image) {
        Some(image) => {
            format!("{}.{suffix}", image.digest.as_str().replace(':', "-")).parse().map_or(by_digest, Reference::Tag)
        }
        None => by_digest,
    };
    Ok(match own_name(entry, dialect)? {
        GivenName::Full(name) => GivenName::Full(ImageName { reference, ..name }),
        _ => GivenName::Reference(reference),
    })
}

fn written_name(entry: &Descriptor, dialect: Dialect) -> Option<&str> {
    let keys: &[&str] = match dialect {
        Dialect::Ociseed => &[index::NAME, index::REF_NAME],
        Dialect::Zarf => &[index::NAME, index::REF_NAME, index::BASE_NAME],
    };
    // Docker and containerd make up names of these forms for images that have none.
    let is_real = |name: &&str| !name.is_empty() && !name.starts_with("sha256:") && !name.starts_with("moby-dangling@");
    keys.iter().find_map(|key| entry.annotation(key).filter(is_real))
}

fn own_name(entry: &Descriptor, dialect: Dialect) -> Result<GivenName> {
    let Some(written) = written_name(entry, dialect) else {
        let is_attestation = entry.annotation(SUBJECT).is_some();
        return Ok(if is_attestation {
            GivenName::Reference(Reference::Digest(entry.digest.clone()))
        } else {
            GivenName::None
        });
    };
    if let Some(existing) = entry.annotation(index::ALIAS_OF) {
        return Ok(GivenName::Alias { name: ImageName::literal(written)?, of: ImageName::full(existing)? });
    }
    let is_only_a_tag = entry.annotation(index::NAME) != Some(written) && !written.contains(['/', ':', '@']);
    Ok(match is_only_a_tag {
        true => GivenName::Reference(Reference::Tag(legal::tag(written))),
        false => GivenName::Full(ImageName::full(written)?),
    })
}
