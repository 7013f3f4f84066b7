//! `docker://`: looks up images, with their signatures and other referrers. It fetches manifests and configs, and leaves
//! the layers until it is known which of them are needed.

use super::limits;
use super::listing::{GivenName, Listing, Root};
use crate::events::Events;
use crate::images::platform::PlatformFilter;
use crate::images::{Blob, Presence, download};
use crate::remote::{self, Access, PARALLEL, Registries, Remote};
use crate::spool::Spool;
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future, stream};
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::BLOBS;
use ociseed_registry::manifest::{Descriptor, Manifest};
use ociseed_registry::name::{ImageName, Reference, Written};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// cosign keeps these under tags made of the image's digest.
const COSIGN_SUFFIXES: [&str; 3] = ["sig", "att", "sbom"];

pub struct Wanted {
    pub remote: Arc<Remote>,
    pub name: ImageName,
    /// What to fetch.
    pub pinned: Reference,
    pub search: Search,
    /// For messages.
    pub origin: String,
}

/// What to look for beside an image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    Nothing,
    Referrers,
    ReferrersAndCosignTags,
}

/// What is done about a blob during the lookup.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Later,
    /// An image is whole without it, so it is asked whether the registry has it.
    IfThere,
    Now,
}

pub async fn list(
    references: &[&str],
    options: &remote::Options,
    platforms: &PlatformFilter,
    spool: &Spool,
    events: &Events,
) -> Result<Vec<Listing>> {
    if references.is_empty() {
        return Ok(Vec::new());
    }
    let registries = Registries::new(options, events)?;
    events.step(format!("Looking up {}", crate::problem::count(references.len(), "image")));
    let lookups = references.iter().map(async |reference| {
        let origin = format!("docker://{reference}");
        let lookup = async {
            let name = ImageName::full(reference)?;
            let remote = registries.open(&name.repository, Access::Pull).await?.into();
            // With both, the digest says what to fetch and the tag what to call it.
            let pinned = Written::parse(reference)?.digest.map_or(name.reference.clone(), Reference::Digest);
            let wanted =
                Wanted { remote, name, pinned, search: Search::ReferrersAndCosignTags, origin: origin.clone() };
            look_up(&wanted, platforms, spool).await
        };
        lookup.await.context(origin.clone())
    });
    stream::iter(lookups).buffered(PARALLEL).try_collect().await
}

pub async fn look_up(wanted: &Wanted, filter: &PlatformFilter, spool: &Spool) -> Result<Listing> {
    let (mut listing, parts) = manifests(wanted, filter).await?;
    let mut needs = BTreeMap::new();
    for (part, need) in &parts {
        let strongest = needs.entry(&part.digest).or_insert((part.size, *need));
        strongest.1 = strongest.1.max(*need);
    }
    let blobs = needs.into_iter().map(async |(digest, (size, need))| {
        ensure!(size < limits::BLOB_BYTES, "blob {digest} is said to have {size} bytes, which is over the limit");
        let blob =
            Blob::elsewhere(digest.clone(), size, wanted.origin.clone(), Presence::Remote(wanted.remote.clone()));
        match need {
            Need::Later => Ok(Some(blob)),
            Need::IfThere => Ok(wanted.remote.has_blob(digest).await?.then_some(blob)),
            Need::Now => download::one(&blob, spool).await,
        }
    });
    let blobs: Vec<Blob> =
        stream::iter(blobs).buffer_unordered(PARALLEL).try_filter_map(future::ok).try_collect().await?;
    for blob in blobs {
        listing.blobs.known.entry(blob.digest.clone()).or_insert(blob);
    }
    Ok(listing)
}

/// Also gives the other blobs that they name.
async fn manifests(wanted: &Wanted, filter: &PlatformFilter) -> Result<(Listing, Vec<(Descriptor, Need)>)> {
    let Wanted { remote, name, pinned, search, origin } = wanted;
    let (mut listing, mut parts) = (Listing { path: origin.into(), ..Default::default() }, Vec::new());
    let mut pending = vec![(pinned.clone(), Some(GivenName::Full(name.clone())), 0)];
    let mut seen = BTreeSet::new();
    while !pending.is_empty() {
        let fetches = pending
            .drain(..)
            .map(async |(reference, given, depth)| anyhow::Ok((remote.manifest(&reference).await?, given, depth)));
        let level: Vec<_> = stream::iter(fetches).buffered(PARALLEL).try_collect().await?;
        let mut subjects = Vec::new();
        for (found, given, depth) in level {
            ensure!(
                depth <= limits::INDEX_DEPTH,
                "manifests are nested deeper than the limit of {}",
                limits::INDEX_DEPTH
            );
            ensure!(found.is_some() || depth > 0, "the registry has no such image; check the name and the tag");
            // A mirror may hold only some of an index's children, and most images are not signed.
            let Some((descriptor, bytes)) = found else { continue };
            let manifest = Manifest::parse(&descriptor, &bytes)?;
            let root = |name| Root { descriptor: descriptor.clone(), name, has_new_digest: false };
            let is_cosigns = depth > 0 && matches!(given, Some(GivenName::Full(_)));
            listing.roots.extend(given.map(root));
            if !seen.insert(descriptor.digest.clone()) {
                continue;
            }
            ensure!(seen.len() <= BLOBS, "it has more than the limit of {BLOBS} manifests");
            listing.blobs.add("", Blob { digest: descriptor.digest.clone(), ..Blob::made(bytes) });
            parts.extend(manifest.config.clone().map(|config| (config, Need::Now)));
            let need = |layer: &Descriptor| if layer.is_foreign() { Need::IfThere } else { Need::Later };
            parts.extend(manifest.layers().iter().map(|layer| (layer.clone(), need(layer))));
            for child in filter.children(manifest.children()) {
                match child.is_manifest() {
                    true => pending.push((Reference::Digest(child.digest.clone()), None, depth + 1)),
                    false => parts.push((child.clone(), Need::IfThere)),
                }
            }
            subjects.extend((!is_cosigns && *search != Search::Nothing).then_some((descriptor.digest, depth + 1)));
        }

        let referrers = future::try_join_all(subjects.iter().map(|(subject, _)| remote.referrers(subject))).await?;
        for ((subject, depth), referrers) in subjects.iter().zip(referrers) {
            pending
                .extend(referrers.into_iter().map(|digest| (Reference::Digest(digest), Some(GivenName::None), *depth)));
            pending.extend(
                cosign_tags(subject).filter(|_| *search == Search::ReferrersAndCosignTags).map(|tag| {
                    (tag.clone(), Some(GivenName::Full(ImageName { reference: tag, ..name.clone() })), *depth)
                }),
            );
        }
    }
    Ok((listing, parts))
}

fn cosign_tags(subject: &Digest) -> impl Iterator<Item = Reference> {
    let stem = subject.as_str().replace(':', "-");
    COSIGN_SUFFIXES.into_iter().filter_map(move |suffix| format!("{stem}.{suffix}").parse().ok()).map(Reference::Tag)
}
