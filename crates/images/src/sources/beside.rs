//! The names that lie beside images which have none of their own: in a folder's path, or in a lock file.

use super::listing::{GivenName, Listing, Root};
use super::tree::Tree;
use crate::model::{Blob, platform};
use anyhow::{Context, Result};
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::{INDEX_BYTES, MANIFEST_BYTES};
use ociseed_registry::manifest::{Descriptor, Manifest, OCI_INDEX, write_index};
use ociseed_registry::name::{ImageName, Reference, Written};
use serde::Deserialize;
use std::path::Path;

/// Those of Helm's distribution tooling, and of imgpkg.
const LOCK_FILES: [&str; 3] = ["Images.lock", "chart/Images.lock", ".imgpkg/images.yml"];
/// A folder that is called so was unpacked from an archive, and is no registry.
const NO_DOMAINS: [&str; 8] = ["tar", "gz", "tgz", "zst", "xz", "zip", "oci", "bak"];

/// `skopeo sync` writes each image to `HOST/PATH:TAG`, or without `--scoped` to `NAME:TAG`. Gives that, and whether it has a host.
pub fn name_in_path(path: &Path) -> Option<(ImageName, bool)> {
    let parts = Vec::from_iter(path.iter().map(|own| own.to_str().unwrap_or_default()));
    let (last, folders) = parts.split_last()?;
    Written::parse(last).ok()?.reference()?;
    let is_host = |part: &&str| {
        let (name, port) = part.split_once(':').map_or((*part, None), |(name, port)| (name, Some(port)));
        let is_domain = |(first, last): (&str, &str)| {
            !first.is_empty()
                && last.len() > 1
                && last.bytes().all(|byte| byte.is_ascii_lowercase())
                && !NO_DOMAINS.contains(&last)
        };
        port.map_or(name.rsplit_once('.').is_some_and(is_domain), |own| own.parse::<u16>().is_ok())
    };
    let scoped = folders.iter().rposition(is_host).and_then(|host| ImageName::full(&parts[host..].join("/")).ok());
    scoped.map(|name| (name, true)).or_else(|| Some((ImageName::full(last).ok()?, false)))
}

#[derive(Deserialize)]
struct Lock {
    #[serde(default)]
    images: Vec<Locked>,
}

#[derive(Deserialize)]
struct Locked {
    image: String,
    /// One for each platform. Without them, `image` has the digest.
    #[serde(default)]
    digests: Vec<LockedPlatform>,
}

#[derive(Deserialize)]
struct LockedPlatform {
    digest: Digest,
    #[serde(default)]
    arch: String,
}

/// Gives the unnamed images of `listings`, which were found below `tree`, the names from its lock file.
pub fn name_by_lock(tree: &Tree, listings: &mut Vec<Listing>, from: usize) -> Result<()> {
    let Some(file) = LOCK_FILES.into_iter().find(|name| tree.has(name)) else { return Ok(()) };
    let text = encoding_rs::UTF_8.decode(&tree.read(file, INDEX_BYTES)?).0.into_owned();
    let lock: Lock = serde_saphyr::from_str(&text).with_context(|| tree.origin(file))?;
    let (mut locked, mut named) = (Listing { path: tree.path.clone(), ..Default::default() }, Vec::new());
    for Locked { image, digests } in &lock.images {
        let name = ImageName::full(image).with_context(|| tree.origin(file))?;
        let own = Written::parse(image)?
            .digest
            .filter(|_| digests.is_empty())
            .map(|digest| LockedPlatform { digest, arch: String::new() });
        let mut children = Vec::new();
        for LockedPlatform { digest, arch } in digests.iter().chain(&own) {
            let holder = listings[from..].iter().find_map(|listing| {
                Some((listing, listing.roots.iter().find(|own| own.descriptor.digest == *digest)?))
            });
            if let Some((listing, root)) = holder.filter(|(_, root)| !matches!(root.name, GivenName::Full(_))) {
                let media_type = take_over(listing, &root.descriptor, &mut locked)?;
                children.push(Descriptor {
                    platform: platform::parse(arch).ok(),
                    ..Descriptor::new(&media_type, digest.clone(), root.descriptor.size)
                });
                named.push(digest.clone());
            }
        }
        let root = match &children[..] {
            [] => continue,
            [only] => Root { descriptor: only.clone(), name: GivenName::Full(name), has_new_digest: false },
            // Each platform was saved alone, so one tag needs a new index.
            several if matches!(name.reference, Reference::Tag(_)) => {
                let descriptor = locked.blobs.add(OCI_INDEX, Blob::made(write_index(&Vec::from_iter(several))));
                Root { descriptor, name: GivenName::Full(name), has_new_digest: true }
            }
            several => {
                let by_digest = |own: &Descriptor| {
                    GivenName::Full(ImageName { reference: Reference::Digest(own.digest.clone()), ..name.clone() })
                };
                locked.roots.extend(several.iter().map(|own| Root {
                    descriptor: own.clone(),
                    name: by_digest(own),
                    has_new_digest: false,
                }));
                continue;
            }
        };
        locked.roots.push(root);
    }
    let mut found = listings.split_off(from);
    found.iter_mut().for_each(|listing| listing.roots.retain(|root| !named.contains(&root.descriptor.digest)));
    listings.extend(found.into_iter().chain([locked]).filter(|listing| !listing.roots.is_empty()));
    Ok(())
}

/// Makes all that `root` reaches in `listing` known to `other` too. Gives its true media type.
fn take_over(listing: &Listing, root: &Descriptor, other: &mut Listing) -> Result<String> {
    let (mut pending, mut media_type) = (vec![(root.clone(), true)], None);
    while let Some((descriptor, is_manifest)) = pending.pop() {
        let Some(blob) = listing.blobs.find(&descriptor.digest)? else { continue };
        if is_manifest && (media_type.is_none() || !other.blobs.known.contains_key(&blob.digest)) {
            let manifest = Manifest::parse(&descriptor, &blob.read(MANIFEST_BYTES)?)?;
            media_type.get_or_insert(manifest.media_type().to_owned());
            pending.extend(
                manifest
                    .blobs()
                    .map(|own| (own.clone(), false))
                    .chain(manifest.children().iter().map(|own| (own.clone(), own.is_manifest()))),
            );
        }
        other.blobs.add("", blob);
    }
    Ok(media_type.unwrap_or_default())
}
