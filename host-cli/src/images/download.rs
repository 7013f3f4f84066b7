//! Downloads blobs that are still in a registry or a seed.

use super::{Blob, Presence};
use crate::events::Events;
use crate::problem::Problem;
use crate::spool::Spool;
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};

const BLOBS_AT_ONCE: usize = 6;

/// Makes local those of `blobs` that are remote.
pub async fn all(blobs: impl Iterator<Item = &mut Blob>, events: &Events) -> Result<()> {
    let (remote, spool) =
        (Vec::from_iter(blobs.filter(|blob| matches!(blob.presence, Presence::Remote(_)))), Spool::default());
    if !remote.is_empty() {
        events.transfer("Downloading", remote.iter().fold(0, |total, blob| blob.size().saturating_add(total)));
    }
    let downloads = remote.into_iter().map(async |blob| {
        let gone = Problem::new(format!("{}: blob {} is missing", blob.origin, blob.digest));
        let local = one(blob, &spool).await?;
        *blob = local.ok_or(gone.hint("the source is incomplete, or has just changed"))?;
        Ok(())
    });
    stream::iter(downloads).buffer_unordered(BLOBS_AT_ONCE).try_collect().await
}

/// Gives the blob as a local one, or `None` if it is not to be had.
pub async fn one(blob: &Blob, spool: &Spool) -> Result<Option<Blob>> {
    let Presence::Remote(supplier) = &blob.presence else { return Ok(blob.is_local().then(|| blob.clone())) };
    let slot = spool.reserve(blob.size())?;
    let is_there =
        supplier.supply(blob, &slot).await.with_context(|| format!("{}: blob {}", blob.origin, blob.digest))?;
    Ok(is_there.then(|| Blob::local(blob.digest.clone(), slot.into_extent(), blob.origin.clone())))
}
