//! Turns patches into layers.

use super::old_layers::OldLayers;
use super::progress::{Counted, Share};
use super::scratch::{Filling, Hashed};
use crate::model::{Blob, Content, Patch, Presence, download};
use crate::spool::Spool;
use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::{Events, Problem};
use ociseed_registry::digest::Hasher;
use std::sync::Arc;

/// Makes local each blob whose patch has found its bases, and checks it against its digest.
pub async fn rebuild(content: &mut Content, events: &Events) -> Result<()> {
    let mut work = with_bases(content);
    download::all(work.blobs.values_mut(), events).await?;
    let mut waiting = jobs_for(&work);
    if !waiting.is_empty() {
        events.transfer("Rebuilding layers from patches", waiting.iter().map(|job| job.layer.size()).sum());
    }
    let spool = Arc::new(Spool::default());
    while !waiting.is_empty() {
        let mut ready = Vec::new();
        for job in std::mem::take(&mut waiting) {
            match local_bases(&job.patch, &work) {
                Some(bases) => ready.push((job, bases)),
                None => waiting.push(job),
            }
        }
        ensure!(!ready.is_empty(), "some patches need each other's layers");
        let jobs = stream::iter(ready).map(async |(job, bases)| {
            let spool = spool.clone();
            let share = Share::new(job.layer.size(), 1, events);
            tokio::task::spawn_blocking(move || apply(&job, &bases, &spool, &share)).await?
        });
        let layers: Vec<Blob> = jobs.buffer_unordered(super::layers_at_once()).try_collect().await?;
        for layer in layers {
            work.add(layer);
        }
    }
    for blob in content.blobs.values_mut().filter(|blob| patch_of(blob).is_some()) {
        if let Some(layer) = work.blobs.remove(&blob.digest) {
            *blob = layer;
        }
    }
    Ok(())
}

struct Job {
    layer: Blob,
    patch: Patch,
    old_layers: OldLayers,
}

/// Those with the same first base are in a row, so that few old layers are unpacked at any time.
fn jobs_for(content: &Content) -> Vec<Job> {
    let mut all_old_layers = OldLayers::default();
    let mut jobs = Vec::new();
    for layer in content.blobs.values() {
        if let Some(patch) = patch_of(layer) {
            let old_layers = all_old_layers.share(patch.bases.iter().map(|base| &base.digest));
            jobs.push(Job { layer: layer.clone(), patch: patch.clone(), old_layers });
        }
    }
    jobs.sort_by_cached_key(|job| job.patch.bases.first().map(|base| base.digest.clone()));
    jobs
}

/// `None` while some of them are yet to be rebuilt.
fn local_bases(patch: &Patch, content: &Content) -> Option<Vec<Blob>> {
    let local = |base: &Blob| content.blobs.get(&base.digest).filter(|blob| blob.is_local()).cloned();
    patch.bases.iter().map(local).collect()
}

fn patch_of(blob: &Blob) -> Option<&Patch> {
    if let Presence::Patched(patch) = &blob.presence { Some(patch) } else { None }
}

/// The patched blobs and all that they need, each once.
fn with_bases(content: &Content) -> Content {
    let (mut all, mut pending) =
        (Content::default(), Vec::from_iter(content.blobs.values().filter(|own| patch_of(own).is_some())));
    while let Some(blob) = pending.pop() {
        let blob = content.blobs.get(&blob.digest).filter(|own| own.ease() > blob.ease()).unwrap_or(blob);
        if all.blobs.get(&blob.digest).is_none_or(|own| own.ease() < blob.ease()) {
            all.add(blob.clone());
            pending.extend(patch_of(blob).into_iter().flat_map(|patch| &patch.bases));
        }
    }
    all
}

fn apply(job: &Job, old_blobs: &[Blob], spool: &Spool, share: &Share) -> Result<Blob> {
    let Job { layer, patch, old_layers } = job;
    // A patch that was changed on its way is found out before the long work starts.
    std::io::copy(&mut patch.file.open()?, &mut std::io::sink())?;
    let mut bases = Vec::new();
    for blob in old_blobs {
        let base = old_layers.unpacked(blob);
        bases.push(base.with_context(|| format!("cannot read {}, the base of a patch", blob.digest))?);
    }
    let mut output = Hashed::new(Filling::new(spool.reserve(layer.size())?), Hasher::new(layer.digest.algorithm()));
    let outcome = ociseed_patch::apply(&mut patch.file.open()?, &bases, layer.size(), &mut Counted(&mut output, share));
    output.to.check_disk()?;
    let (digest, written) = output.finish();
    let why = match outcome {
        Ok(()) if digest == layer.digest => return Ok(Blob::local(digest, written.extent(), layer.origin.clone())),
        Ok(()) => format!("it gives {digest}"),
        Err(cause) => cause.to_string(),
    };
    let problem = Problem::new(format!("{}: the patch for the layer {} is damaged: {why}", layer.origin, layer.digest));
    bail!(problem.hint("pack the delta again; --no-patch carries whole layers"))
}
