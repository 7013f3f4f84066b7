//! Turns patches into layers.

use super::progress::{Counted, Share};
use super::scratch::{self, Output, as_texts};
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
    let patched = |work: &Content| Vec::from_iter(work.blobs.values().filter(|blob| patch_of(blob).is_some()).cloned());
    let (mut waiting, spool) = (patched(&work), Arc::new(Spool::default()));
    if !waiting.is_empty() {
        events.transfer("Rebuilding layers from patches", waiting.iter().map(Blob::size).sum());
    }
    while !waiting.is_empty() {
        let ready = Vec::from_iter(waiting.into_iter().filter_map(|layer| {
            let Patch { file, bases } = patch_of(&layer)?;
            let bases = bases.iter().map(|base| work.blobs.get(&base.digest).filter(|own| own.is_local()).cloned());
            Some((Patch { file: file.clone(), bases: bases.collect::<Option<_>>()? }, layer))
        }));
        ensure!(!ready.is_empty(), "some patches need each other's layers");
        let jobs = stream::iter(ready).map(async |(patch, layer)| {
            let (spool, share) = (spool.clone(), Share::new(layer.size(), 1, events));
            tokio::task::spawn_blocking(move || apply(&patch, &layer, &spool, &share)).await?
        });
        let layers: Vec<Blob> = jobs.buffer_unordered(super::layers_at_once()).try_collect().await?;
        layers.into_iter().for_each(|layer| work.add(layer));
        waiting = patched(&work);
    }
    for blob in content.blobs.values_mut().filter(|blob| patch_of(blob).is_some()) {
        work.blobs.remove(&blob.digest).into_iter().for_each(|layer| *blob = layer);
    }
    Ok(())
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

fn apply(Patch { file, bases }: &Patch, layer: &Blob, spool: &Spool, share: &Share) -> Result<Blob> {
    // A patch that was changed on its way is found out before the long work starts.
    std::io::copy(&mut file.open()?, &mut std::io::sink())?;
    let text = |base: &Blob| {
        scratch::text_of(base).with_context(|| format!("cannot read {}, the base of a patch", base.digest))
    };
    let mut texts = bases.iter().map(text).collect::<Result<Vec<_>>>()?;
    let mut output = Output::new(Some(spool.reserve(layer.size())?), Hasher::new(layer.digest.algorithm()));
    let outcome = ociseed_patch::apply(
        &mut file.open()?,
        &mut as_texts(&mut texts),
        layer.size(),
        &mut Counted(&mut output, share),
    );
    output.refusal.take().map_or(Ok(()), Err)?;
    let why = match (outcome, output.finish()) {
        (Ok(()), (digest, extent)) if digest == layer.digest => {
            return Ok(Blob::local(digest, extent, layer.origin.clone()));
        }
        (Ok(()), (digest, _)) => format!("it gives {digest}"),
        (Err(cause), _) => cause.to_string(),
    };
    let problem = Problem::new(format!("{}: the patch for the layer {} is damaged: {why}", layer.origin, layer.digest));
    bail!(problem.hint("pack the delta again; --no-patch carries whole layers"))
}
