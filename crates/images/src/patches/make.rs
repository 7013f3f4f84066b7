//! Makes the patches of a plan, and keeps those that save enough and are seen to work.

use super::pairing::{Candidates, Plan, Whole};
use super::progress::{Counted, Share};
use super::scratch::{self, Output, as_texts};
use crate::model::inventory::{self, Inventory};
use crate::model::{Blob, Content, Images, Patch, download};
use crate::pack::is_raw;
use crate::spool::Spool;
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::Events;
use ociseed_registry::digest::{Algorithm, Hasher};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// Patches that take more than this share of their layer are not worth the work at the site.
const LARGEST_PERCENT: u64 = 80;

/// For each reason, how many layers travel whole, and their size.
pub type Report = BTreeMap<Whole, (usize, u64)>;

/// Replaces layers of `images`, which must be local, with patches.
pub async fn make(images: &mut Images, mut plan: Plan, sites: Vec<Inventory>, events: &Events) -> Result<Report> {
    for (digest, cause) in download::most(plan.old.blobs.values_mut(), events).await {
        events.detail(cause.to_string());
        plan.old.blobs.remove(&digest);
    }
    plan.set_aside_the_unpaired();
    let Plan { pairs, old, mut whole } = plan;
    let blobs = &mut images.content.blobs;
    let mut jobs =
        Vec::from_iter(pairs.into_iter().filter_map(|(digest, own)| Some((blobs.get(&digest)?.clone(), own))));
    // The largest take the longest, so they start first.
    jobs.sort_by_key(|(layer, _)| std::cmp::Reverse(layer.size()));
    if !jobs.is_empty() {
        events.transfer("Making patches", jobs.iter().map(|(layer, _)| layer.size()).sum());
    }
    let maker = Arc::new(Maker { old, sites, spool: Spool::default() });
    let jobs = stream::iter(jobs).map(async |(layer, candidates)| {
        // Each site may get a patch, which is made and then tried.
        let (maker, share) = (maker.clone(), Share::new(layer.size(), 2 * candidates.len(), events));
        tokio::task::spawn_blocking(move || Ok((maker.patches(&layer, &candidates, &share)?, layer))).await?
    });
    let outcomes: Result<Vec<_>> = jobs.buffer_unordered(super::layers_at_once()).try_collect().await;
    for (outcome, layer) in outcomes? {
        match outcome {
            Ok(patches) => drop(blobs.insert(layer.digest.clone(), inventory::omitted(&layer, patches, &maker.sites))),
            Err(why) => drop(whole.insert(layer.digest, why)),
        }
    }
    let mut report = Report::new();
    for (layer, why) in whole.into_iter().filter_map(|(digest, why)| Some((blobs.get(&digest)?, why))) {
        let (count, size) = report.entry(why).or_default();
        (*count, *size) = (*count + 1, *size + layer.size());
    }
    Ok(report)
}

struct Maker {
    old: Content,
    sites: Vec<Inventory>,
    spool: Spool,
}

impl Maker {
    /// Enough of them that each site can use one.
    fn patches(&self, layer: &Blob, all: &[Candidates], share: &Share) -> Result<Result<Vec<Patch>, Whole>> {
        let (mut patches, mut room) = (Vec::<Patch>::new(), packed_size(layer)? / 100 * LARGEST_PERCENT);
        for candidates in all {
            if !patches.iter().any(|patch| self.sites[candidates.site].has_all(&patch.bases)) {
                match self.patch(layer, candidates, room, share)? {
                    Ok(patch) => {
                        room -= patch.file.size();
                        patches.push(patch);
                    }
                    Err(why) => return Ok(Err(why)),
                }
            }
        }
        Ok(Ok(patches))
    }

    /// What goes wrong with a layer only makes it travel whole. If the layer itself is corrupt, packing it then says so.
    fn patch(&self, layer: &Blob, candidates: &Candidates, room: u64, share: &Share) -> Result<Result<Patch, Whole>> {
        let failed = |cause: &dyn std::fmt::Display| Ok(Err(Whole::Failed(format!("no patch can be made: {cause:#}"))));
        let (mut old, mut unreadable) = (Vec::new(), None);
        for base in candidates.layers.iter().filter_map(|digest| self.old.blobs.get(digest)) {
            match scratch::text_of(base) {
                Ok(text) => old.push((base, text)),
                Err(cause) => unreadable = Some(cause),
            }
        }
        let mut new = ociseed_patch::text_of(layer.open()?)?;
        let alike = match ociseed_patch::resembling(&mut new, &mut as_texts(old.iter_mut().map(|(_, text)| text))) {
            Ok(alike) => alike,
            Err(cause) => return failed(&cause),
        };
        let (bases, mut texts): (Vec<&Blob>, Vec<_>) =
            old.into_iter().zip(alike).filter_map(|(own, is_alike)| is_alike.then_some(own)).unzip();
        if bases.is_empty() {
            return unreadable.map_or(Ok(Err(candidates.why_none_serves())), |cause| failed(&cause));
        }

        let (mut texts, mut output) =
            (as_texts(&mut texts), Output::new(Some(self.spool.reserve(room)?), Hasher::new(Algorithm::Sha256)));
        let outcome = ociseed_patch::make(&mut Counted(layer.open()?, share), &mut texts, &mut output);
        output.refusal.take().map_or(Ok(()), Err)?;
        match outcome {
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge => return Ok(Err(Whole::SavesLittle)),
            Err(cause) => return failed(&cause),
            Ok(()) => {}
        }
        let (digest, extent) = output.finish();
        let file = Blob::local(digest, extent, format!("the patch for {}", layer.digest));

        let mut rebuilt = Output::new(None, Hasher::new(layer.digest.algorithm()));
        match ociseed_patch::apply(&mut file.open()?, &mut texts, layer.size(), &mut Counted(&mut rebuilt, share)) {
            Err(cause) => failed(&cause),
            Ok(()) if rebuilt.finish().0 != layer.digest => failed(&"it would give another digest"),
            Ok(()) => {
                let bases = bases.into_iter().map(|base| inventory::omitted(base, Vec::new(), &self.sites));
                Ok(Ok(Patch { file, bases: bases.collect() }))
            }
        }
    }
}

/// About what the whole layer would take. A payload deflates raw layers, and zstd's quickest level comes close to that.
fn packed_size(layer: &Blob) -> Result<u64> {
    if !is_raw(layer)? {
        return Ok(layer.size());
    }
    Ok(io::copy(&mut zstd::stream::read::Encoder::new(layer.open()?, 1)?, &mut io::sink())?)
}
