//! Makes the patches of a plan, and keeps those that save enough and are seen to work.

use super::old_layers::OldLayers;
use super::pairing::{Candidates, Plan, Whole};
use super::progress::{Counted, Share};
use super::scratch::{Filling, Hashed};
use crate::model::inventory::{self, Inventory};
use crate::model::{Blob, Content, Images, Patch, download};
use crate::pack::is_raw;
use crate::spool::Spool;
use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::Events;
use ociseed_patch::{Base, Sketch};
use ociseed_registry::digest::{Algorithm, Digest, Hasher};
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
    let jobs = jobs_for(pairs, blobs);
    if !jobs.is_empty() {
        events.transfer("Making patches", jobs.iter().map(|job| job.layer.size()).sum());
    }
    let maker = Arc::new(Maker { old, sites, spool: Spool::default() });
    let jobs = stream::iter(jobs).map(async |job| {
        let maker = maker.clone();
        // Each site may get a patch, which is made and then tried.
        let share = Share::new(job.layer.size(), 2 * job.candidates.len(), events);
        tokio::task::spawn_blocking(move || Ok((maker.patches(&job, &share)?, job.layer))).await?
    });
    let outcomes: Result<Vec<_>> = jobs.buffer_unordered(super::layers_at_once()).try_collect().await;
    for (outcome, layer) in outcomes? {
        match outcome {
            Ok(patches) => {
                blobs.insert(layer.digest.clone(), inventory::omitted(&layer, patches, &maker.sites));
            }
            Err(why) => {
                whole.insert(layer.digest, why);
            }
        }
    }
    let mut report = Report::new();
    for (layer, why) in whole.into_iter().filter_map(|(digest, why)| Some((blobs.get(&digest)?, why))) {
        let (count, size) = report.entry(why).or_default();
        (*count, *size) = (*count + 1, *size + layer.size());
    }
    Ok(report)
}

struct Job {
    layer: Blob,
    /// Those of each site that lacks the layer.
    candidates: Vec<Candidates>,
    old_layers: OldLayers,
}

/// The largest take the longest, so they start first. Layers of one size also have the same candidates, which are so soon let go of.
fn jobs_for(pairs: BTreeMap<Digest, Vec<Candidates>>, blobs: &BTreeMap<Digest, Blob>) -> Vec<Job> {
    let mut all_old_layers = OldLayers::default();
    let mut jobs = Vec::new();
    for (digest, candidates) in pairs {
        if let Some(layer) = blobs.get(&digest) {
            let old_layers = all_old_layers.share(candidates.iter().flat_map(|of_site| &of_site.layers));
            jobs.push(Job { layer: layer.clone(), candidates, old_layers });
        }
    }
    jobs.sort_by_key(|job| std::cmp::Reverse(job.layer.size()));
    jobs
}

/// What goes wrong with a layer only makes it travel whole. If the layer itself is corrupt, packing it then says so.
type Outcome<T> = Result<Result<T, Whole>>;

fn failed<T>(cause: &dyn std::fmt::Display) -> Outcome<T> {
    Ok(Err(Whole::Failed(format!("no patch can be made: {cause:#}"))))
}

struct Maker {
    old: Content,
    sites: Vec<Inventory>,
    spool: Spool,
}

impl Maker {
    /// Enough of them that each site can use one.
    fn patches(&self, job: &Job, share: &Share) -> Outcome<Vec<Patch>> {
        let mut patches = Vec::<Patch>::new();
        let mut room = packed_size(&job.layer)? / 100 * LARGEST_PERCENT;
        for candidates in &job.candidates {
            if patches.iter().any(|patch| self.sites[candidates.site].has_all(&patch.bases)) {
                continue;
            }
            let outcome = match self.resembling(job, candidates)? {
                Ok(bases) => self.patch(&job.layer, &bases, room, share)?,
                Err(why) => Err(why),
            };
            match outcome {
                Ok(patch) => {
                    room -= patch.file.size();
                    patches.push(patch);
                }
                Err(why) => return Ok(Err(why)),
            }
        }
        Ok(Ok(patches))
    }

    /// Those of the candidates that a patch would draw on.
    fn resembling<'a>(&'a self, job: &'a Job, candidates: &Candidates) -> Outcome<Vec<(&'a Blob, &'a Base)>> {
        let mut readable = Vec::new();
        let mut unreadable = None;
        let sketch = std::thread::scope(|scope| {
            let sketching = scope.spawn(|| anyhow::Ok(Sketch::of(&mut job.layer.open()?)));
            for blob in candidates.layers.iter().filter_map(|digest| self.old.blobs.get(digest)) {
                match job.old_layers.unpacked(blob) {
                    Ok(base) => readable.push((blob, base)),
                    Err(cause) => unreadable = Some(cause),
                }
            }
            sketching.join().map_err(|_| anyhow!("cannot read {}", job.layer.origin))?
        })?;
        let sketch = match sketch {
            Ok(sketch) => sketch,
            Err(cause) => return failed(&cause),
        };

        let bases: Vec<&Base> = readable.iter().map(|(_, base)| *base).collect();
        let mut alike = Vec::new();
        for (candidate, is_alike) in readable.into_iter().zip(sketch.resembles(&bases)) {
            if is_alike {
                alike.push(candidate);
            }
        }
        if !alike.is_empty() {
            return Ok(Ok(alike));
        }
        match unreadable {
            Some(cause) => failed(&cause),
            None => Ok(Err(candidates.why_none_serves())),
        }
    }

    /// It has `room` bytes at most, and has been seen to give the layer.
    fn patch(&self, layer: &Blob, old: &[(&Blob, &Base)], room: u64, share: &Share) -> Outcome<Patch> {
        let bases: Vec<&Base> = old.iter().map(|(_, base)| *base).collect();
        let mut output = Hashed::new(Filling::new(self.spool.reserve(room)?), Hasher::new(Algorithm::Sha256));
        let outcome = ociseed_patch::make(&mut Counted(layer.open()?, share), &bases, &mut output);
        output.to.check_disk()?;
        match outcome {
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge => return Ok(Err(Whole::SavesLittle)),
            Err(cause) => return failed(&cause),
            Ok(()) => {}
        }
        let (digest, written) = output.finish();
        let file = Blob::local(digest, written.extent(), format!("the patch for {}", layer.digest));

        let mut rebuilt = Hashed::new(Counted(io::sink(), share), Hasher::new(layer.digest.algorithm()));
        if let Err(cause) = ociseed_patch::apply(&mut file.open()?, &bases, layer.size(), &mut rebuilt) {
            return failed(&cause);
        }
        if rebuilt.finish().0 != layer.digest {
            return failed(&"it would give another digest");
        }
        let bases = old.iter().map(|(blob, _)| inventory::omitted(blob, Vec::new(), &self.sites)).collect();
        Ok(Ok(Patch { file, format: ociseed_patch::FORMAT, bases }))
    }
}

/// About what the whole layer would take. A payload deflates raw layers, and zstd's quickest level comes close to that.
fn packed_size(layer: &Blob) -> Result<u64> {
    if !is_raw(layer)? {
        return Ok(layer.size());
    }
    Ok(io::copy(&mut zstd::stream::read::Encoder::new(layer.open()?, 1)?, &mut io::sink())?)
}
