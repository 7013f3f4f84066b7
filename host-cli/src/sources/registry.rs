//! `docker://`: downloads images, with their signatures and other referrers, into the spool.

use super::limits;
use super::listing::{GivenName, Listing, Root};
use crate::events::Events;
use crate::images::Blob;
use crate::images::platform::PlatformFilter;
use crate::remote::{self, Access, PARALLEL, Registries, Remote};
use crate::spool::Spool;
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future, stream};
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::BLOBS;
use ociseed_registry::manifest::{Descriptor, Manifest};
use ociseed_registry::name::{ImageName, Reference, Written};
use std::collections::{BTreeMap, BTreeSet};

/// cosign keeps these under tags made of the image's digest.
const COSIGN_SUFFIXES: [&str; 3] = ["sig", "att", "sbom"];

/// One reference, with all its manifests and none of its blobs yet.
struct Surveyed {
    remote: Remote,
    listing: Listing,
    blobs: Vec<Descriptor>,
}

pub fn fetch(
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
    tokio::runtime::Handle::try_current()?.block_on(async {
        events.step(format!("Looking up {}", crate::problem::count(references.len(), "image")));
        let surveys = references.iter().map(|reference| async {
            survey(&registries, reference, platforms).await.with_context(|| format!("docker://{}", *reference))
        });
        let surveyed: Vec<Surveyed> = stream::iter(surveys).buffered(PARALLEL).try_collect().await?;
        let downloaded = download(&surveyed, spool, events).await?;
        let complete = |Surveyed { mut listing, blobs, .. }| {
            let own = blobs.iter().filter_map(|blob| downloaded.get_key_value(&blob.digest));
            listing.blobs.known.extend(own.map(|(digest, blob)| (digest.clone(), blob.clone())));
            listing
        };
        Ok(surveyed.into_iter().map(complete).collect())
    })
}

async fn survey(registries: &Registries, reference: &str, filter: &PlatformFilter) -> Result<Surveyed> {
    let name = ImageName::full(reference)?;
    let remote = registries.open(&name.repository, Access::Pull).await?;
    // With both, the digest says what to fetch and the tag what to call it.
    let pinned = Written::parse(reference)?.digest.map_or(name.reference.clone(), Reference::Digest);
    let listing = Listing { path: format!("docker://{reference}").into(), ..Default::default() };
    let mut surveyed = Surveyed { remote, listing, blobs: Vec::new() };

    let mut pending = vec![(pinned, Some(GivenName::Full(name.clone())), 0)];
    let mut seen = BTreeSet::new();
    while !pending.is_empty() {
        let fetches = pending.drain(..).map(|(reference, given, depth)| {
            let remote = &surveyed.remote;
            async move { anyhow::Ok((remote.manifest(&reference).await?, given, depth)) }
        });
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
            surveyed.listing.roots.extend(given.map(root));
            if !seen.insert(descriptor.digest.clone()) {
                continue;
            }
            ensure!(seen.len() <= BLOBS, "it has more than the limit of {BLOBS} manifests");
            surveyed.listing.blobs.add("", Blob { digest: descriptor.digest.clone(), ..Blob::made(bytes) });
            surveyed.blobs.extend(manifest.blobs().cloned());
            for child in filter.children(manifest.children()) {
                match child.is_manifest() {
                    true => pending.push((Reference::Digest(child.digest.clone()), None, depth + 1)),
                    false => surveyed.blobs.push(child.clone()),
                }
            }
            subjects.extend((!is_cosigns).then_some((descriptor.digest, depth + 1)));
        }

        let referrers =
            future::try_join_all(subjects.iter().map(|(subject, _)| surveyed.remote.referrers(subject))).await?;
        for ((subject, depth), referrers) in subjects.iter().zip(referrers) {
            pending
                .extend(referrers.into_iter().map(|digest| (Reference::Digest(digest), Some(GivenName::None), *depth)));
            pending.extend(
                cosign_tags(subject).map(|tag| {
                    (tag.clone(), Some(GivenName::Full(ImageName { reference: tag, ..name.clone() })), *depth)
                }),
            );
        }
    }
    Ok(surveyed)
}

fn cosign_tags(subject: &Digest) -> impl Iterator<Item = Reference> {
    let stem = subject.as_str().replace(':', "-");
    COSIGN_SUFFIXES.into_iter().filter_map(move |suffix| format!("{stem}.{suffix}").parse().ok()).map(Reference::Tag)
}

/// Each blob once, however many images share it.
async fn download(surveyed: &[Surveyed], spool: &Spool, events: &Events) -> Result<BTreeMap<Digest, Blob>> {
    let wanted = surveyed.iter().flat_map(|image| image.blobs.iter().map(move |blob| (&blob.digest, (image, blob))));
    let wanted: BTreeMap<_, _> = wanted.collect();
    events.transfer("Downloading", wanted.values().fold(0, |total, (_, blob)| blob.size.saturating_add(total)));
    let downloads = wanted.into_values().map(|(image, blob)| async move {
        let origin = image.listing.path.display().to_string();
        let slot = spool.reserve(blob.size)?;
        let is_there =
            image.remote.download(blob, &slot).await.with_context(|| format!("{origin}: blob {}", blob.digest))?;
        let blob = Blob { digest: blob.digest.clone(), extent: slot.into_extent(), origin };
        anyhow::Ok(is_there.then(|| (blob.digest.clone(), blob)))
    });
    stream::iter(downloads).buffer_unordered(PARALLEL).try_filter_map(future::ok).try_collect().await
}
