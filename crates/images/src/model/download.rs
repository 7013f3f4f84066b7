//! Downloads blobs that are still in a registry or a seed.

use super::{Blob, Checker, Presence};
use crate::spool::Spool;
use anyhow::{Context, Result};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use ociseed_base::{Events, Problem};
use ociseed_registry::digest::Digest;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// That many only where they share a connection. The supplier lets fewer of the others run.
pub const BLOBS_AT_ONCE: usize = 256;

/// Makes local those of `blobs` that are remote.
pub async fn all(blobs: impl Iterator<Item = &mut Blob>, events: &Events) -> Result<()> {
    each(blobs, &Spool::default(), events).map(|(_, outcome)| outcome).try_collect().await
}

/// The same, but it goes on after a failure. Gives the blobs that cannot be had.
pub async fn most(blobs: impl Iterator<Item = &mut Blob>, events: &Events) -> BTreeMap<Digest, Problem> {
    let failed = async |(digest, outcome): (_, Result<()>)| Some((digest, outcome.err()?.into()));
    each(blobs, &Spool::default(), events).filter_map(failed).collect().await
}

fn each<'a, 'b: 'a>(
    blobs: impl Iterator<Item = &'b mut Blob>,
    spool: &'a Spool,
    events: &Events,
) -> LocalBoxStream<'a, (Digest, Result<()>)> {
    let mut remote = Vec::from_iter(blobs.filter(|blob| matches!(blob.presence, Presence::Remote(_))));
    announce(remote.iter().map(|blob| blob.size()), events);
    // The largest take the longest, so they start first.
    remote.sort_by_key(|blob| Reverse(blob.size()));
    let downloads = remote.into_iter().map(move |blob| async move {
        let outcome = required(blob, spool, Checker::Supplier).await;
        (blob.digest.clone(), outcome.map(|local| *blob = local))
    });
    stream::iter(downloads).buffer_unordered(BLOBS_AT_ONCE).boxed_local()
}

/// Starts the progress bar for blobs of these sizes, if there are any.
pub fn announce(sizes: impl Iterator<Item = u64>, events: &Events) {
    if let Some(total) = sizes.reduce(u64::saturating_add) {
        events.transfer("Downloading", total);
    }
}

/// Gives the blob as a local one, or `None` if it is not to be had.
pub async fn one(blob: &Blob, spool: &Spool) -> Result<Option<Blob>> {
    fetch(blob, spool, Checker::Supplier).await
}

/// The same, where that is an error.
pub async fn required(blob: &Blob, spool: &Spool, checker: Checker<'_>) -> Result<Blob> {
    let gone = Problem::new(format!("{}: blob {} is missing", blob.origin, blob.digest));
    Ok(fetch(blob, spool, checker).await?.ok_or(gone.hint("the source is incomplete, or has just changed"))?)
}

async fn fetch(blob: &Blob, spool: &Spool, checker: Checker<'_>) -> Result<Option<Blob>> {
    let Presence::Remote(supplier) = &blob.presence else { return Ok(blob.is_local().then(|| blob.clone())) };
    let extent = supplier
        .supply(blob, spool, checker)
        .await
        .with_context(|| format!("{}: blob {}", blob.origin, blob.digest))?;
    Ok(extent.map(|extent| Blob::local(blob.digest.clone(), extent, blob.origin.clone())))
}
