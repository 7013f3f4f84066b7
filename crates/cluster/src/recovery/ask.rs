//! Learns from the replicas whether the record tells the truth. Each function fails with [`Fault::Outdated`] if not.

use crate::model::{Failure, Fault, Found, OwnPod, Result, Running, Seed, SeedSpec};
use crate::run::Session;
use crate::storage::Folder;
use crate::stream::{Allowance, Delivery, Goal, Stream};
use crate::survey;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_images::Images;
use ociseed_kube::PodState;
use ociseed_registry::digest::Digest;
use std::time::Duration;
use tokio::time::timeout;

/// A replica that takes longer is asked again once the run's own pods are there.
const EARLY_PATIENCE: Duration = Duration::from_secs(15);

pub fn outdated_record(seed: &Seed) -> Problem {
    Problem::new("the seed's record is gone or older than its replicas, as after a restore of etcd")
        .hint(format!("{} takes up what they have, and loses nothing", seed.command("repair")))
}

fn outdated(seed: &Seed, found: Found) -> Failure {
    Failure::new(Fault::Outdated(Box::new(found)), outdated_record(seed))
}

/// Asks the replicas that run already, before the run has changed anything by what may be wrong settings.
pub async fn ask_the_running(session: &Session, running: &Running, spec: &SeedSpec) -> Result<()> {
    if !running.finished().is_some_and(|old| old.spec.is_stream() && old.has_checking_replicas()) {
        return Ok(());
    }
    let allowance = Allowance::new(&Images::default());
    let delivery = Delivery::new(session, spec, &allowance)?;
    let greet = async |pod: &Pod| {
        let mut stream = Stream::new(&delivery, pod.clone());
        timeout(EARLY_PATIENCE.min(session.timeout), stream.reach(Goal::Greeted)).await.ok()?.ok()?;
        Some(stream)
    };
    let pods = running.replicas().filter(|pod| pod.is_running() && !running.is_stranded(pod));
    let mut streams: Vec<Stream> = join_all(pods.map(greet)).await.into_iter().flatten().collect();
    match newer_than_the_record(session, running, spec, &mut streams).await? {
        Some(found) => Err(outdated(&spec.seed, found)),
        None => Ok(()),
    }
}

/// `streams` have greeted, and are those of all replicas of `spec` that can run. Its pods have this `revision`.
pub async fn check_greetings(
    session: &Session,
    running: &Running,
    spec: &SeedSpec,
    revision: &str,
    streams: &mut [Stream<'_>],
) -> Result<()> {
    let old = running.finished();
    // Replicas on other volumes have only what a run has sent them that did not commit.
    let is_on_the_same_volumes = old.is_none_or(|old| old.revision == revision);
    if is_on_the_same_volumes && let Some(found) = newer_than_the_record(session, running, spec, streams).await? {
        return Err(outdated(&spec.seed, found));
    }
    let lacks_an_index = old.is_some_and(|old| old.spec.is_stream() && old.spec.catalog.index.is_none());
    if lacks_an_index && !running.has_asked_replicas {
        let mut found = Found::default();
        if is_on_the_same_volumes {
            found.nodes = streams.iter().filter_map(|stream| stream.pod.node().map(String::from)).collect();
        }
        return Err(outdated(&spec.seed, found));
    }
    Ok(())
}

/// For a repair of a seed in ConfigMaps. `pods` are ready, and have unpacked the chunks.
pub async fn check_chunks(session: &Session, running: &Running, spec: &SeedSpec, pods: &[Pod]) -> Result<()> {
    let lacks_an_index = running.finished().is_some_and(|old| old.spec.catalog.index.is_none());
    if !lacks_an_index || session.request.command.has_sources() {
        return Ok(());
    }
    let Some(pod) = pods.first() else { return Ok(()) };
    let served = survey::ask(&session.api, pod, spec, session.timeout).await;
    let served = served.map_err(|why| Problem::new(format!("the seed does not tell its images: {why}")))?;
    Err(outdated(&spec.seed, Found { index: Some(served.index_bytes), generation: 1, ..Found::default() }))
}

async fn newer_than_the_record(
    session: &Session,
    running: &Running,
    spec: &SeedSpec,
    streams: &mut [Stream<'_>],
) -> Result<Option<Found>> {
    let candidates = streams.iter_mut().filter_map(|stream| {
        let (generation, index) = unrecorded_index(session, running, spec, stream)?;
        Some((generation, index, stream))
    });
    let Some((generation, index, stream)) = candidates.max_by_key(|(generation, ..)| *generation) else {
        return Ok(None);
    };
    let settings = stream.holdings.settings.clone();
    Ok(Some(Found { index: Some(stream.show(&index).await?), generation, settings, ..Found::default() }))
}

/// The index of this replica with its generation, if the record knows nothing of that.
fn unrecorded_index(session: &Session, running: &Running, spec: &SeedSpec, stream: &Stream) -> Option<(u64, Digest)> {
    let (holdings, node) = (&stream.holdings, stream.pod.node()?);
    let generation = holdings.generation?;
    let old = running.finished();
    if old.is_some_and(|old| old.spec.catalog.index.is_some() && generation <= old.spec.catalog.generation) {
        return None;
    }
    if let Some(index) = &holdings.serving {
        let is_of_this_run = holdings.serving == spec.catalog.index
            && generation == spec.catalog.generation
            && session.log.has_filled(node);
        if old.is_none() || is_of_this_run {
            return None;
        }
        return Some((generation, index.clone()));
    }
    // A folder that joins a recorded seed may still have what an earlier seed of that name has left.
    let joins = old.is_some_and(|old| !old.is_reconstructed);
    let mut folders = running.volumes.iter().filter_map(Folder::of);
    if joins || folders.any(|folder| folder.host.node == node && folder.is_given_up) {
        return None;
    }
    Some((generation, holdings.left.clone()?))
}
