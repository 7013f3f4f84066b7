//! Opens a way to read a running seed's images, through the API server.

use super::advice;
use crate::model::{Damage, OwnPod, Record, Result, Running, Seed, SeedSpec};
use crate::recovery::{outdated_record, running};
use crate::survey::{ask, ask_damage};
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::{Events, Problem};
use ociseed_images::Summary;
use ociseed_kube::{Api, PodState, forward};
use ociseed_net::PrivateSocket;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use ociseed_registry::limits::INDEX_BYTES;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
/// After a run was killed just past its commit, the replicas switch when their kubelets next show them the record.
const SWITCH_PATIENCE: Duration = Duration::from_secs(120);
/// For a replica that gets a damaged blob from another, or that has missed a change and is catching up.
const MEND_PATIENCE: Duration = Duration::from_secs(60);

/// What one replica has.
pub struct Listing {
    pub spec: SeedSpec,
    pub index: Bytes,
    /// The named entries of the index.
    pub images: Vec<Summary>,
    /// The entries of the index that it cannot give whole.
    pub damaged: BTreeSet<Digest>,
    pod: String,
}

/// What the replicas say at one moment.
#[derive(Default)]
struct Answers {
    /// Of those that serve the record's images.
    recorded: Vec<(Listing, Vec<Damage>)>,
    /// Of one that takes pulls for other images, and does not have the record's.
    newer: Option<Listing>,
    /// One has staged the record's images, and still serves those before them.
    is_switching: bool,
    /// One that has missed a change takes no pulls yet.
    is_catching_up: bool,
    failures: Vec<String>,
}

impl Listing {
    /// Whether the replicas are ahead of the record, as after a restore of etcd, or the record is gone.
    pub fn is_newer_than_the_record(&self) -> bool {
        self.spec.catalog.index != Some(Digest::of(&self.index))
    }

    /// A change goes on from the record, so that must be mended first.
    pub fn of_the_record(self) -> Result<Self, Problem> {
        if self.is_newer_than_the_record() { Err(outdated_record(&self.spec.seed)) } else { Ok(self) }
    }

    /// Leads to the replica.
    pub async fn connect(&self, api: &Api, events: &Events) -> anyhow::Result<PrivateSocket> {
        forward::to_pod(api, &self.pod, self.spec.pod_port(), events).await
    }
}

/// That of the best replica. It waits for replicas that are about to be better.
pub async fn listing(api: &Api, seed: &Seed, events: &Events) -> Result<Listing> {
    let started = Instant::now();
    let mut has_waited = false;
    loop {
        let running = running(api, seed).await?.readable(seed)?;
        let record = running.finished().ok_or_else(|| advice::no_seed(seed, &running))?;
        let answers = ask_replicas(api, record, &running).await;
        if let Some(newer) = answers.newer {
            return Ok(newer);
        }
        let may_mend = started.elapsed() < MEND_PATIENCE;
        let may_come =
            (answers.is_switching && started.elapsed() < SWITCH_PATIENCE) || (answers.is_catching_up && may_mend);
        let lost = Damage::lost_images(answers.recorded.iter().flat_map(|(_, damage)| damage));
        let is_mending = |damage: &[Damage]| damage.iter().any(|damage| damage.is_mendable(&lost));
        match answers.recorded.into_iter().min_by_key(|(_, damage)| is_mending(damage)) {
            Some((listing, damage)) if !is_mending(&damage) || !may_mend => return Ok(listing),
            None if record.is_reconstructed => return Err(outdated_record(seed).details(answers.failures).into()),
            None if !may_come => return Err(advice::no_answer(seed).details(answers.failures).into()),
            _ => {}
        }
        if !has_waited {
            has_waited = true;
            events.step("Waiting for the replicas to catch up");
        }
        sleep(Duration::from_secs(2)).await;
    }
}

async fn ask_replicas(api: &Api, record: &Record, running: &Running) -> Answers {
    let mut answers = Answers::default();
    for pod in running.replicas().filter(|pod| pod.is_running() && !running.is_stranded(pod)) {
        if let Err(cause) = ask_replica(api, record, pod, &mut answers).await {
            answers.failures.push(format!("{}: {cause}", pod.name()));
        }
        if answers.recorded.last().is_some_and(|(_, damage)| damage.iter().all(Damage::is_whole)) {
            break;
        }
    }
    answers
}

/// The error says why it has nothing to give now.
async fn ask_replica(api: &Api, record: &Record, pod: &Pod, answers: &mut Answers) -> Result<(), String> {
    let spec = &record.spec;
    let served = ask(api, pod, spec, ANSWER_PATIENCE).await?;
    let is_recorded = spec.catalog.index.as_ref() == Some(&served.index);
    if !is_recorded && has_staged(api, pod, spec).await {
        answers.is_switching = true;
        return Err("it has not switched to the images that the seed's record names".into());
    }
    if served.images.is_empty() {
        return Err("it is empty".into());
    }
    if !pod.is_ready() {
        answers.is_catching_up = true;
        return Err("it is not ready".into());
    }
    let damage = ask_damage(api, pod, record, ANSWER_PATIENCE).await?;
    let damaged = damage.iter().flat_map(|damage| &damage.lacking).map(|(_, image)| image.clone()).collect();
    let listing = Listing {
        spec: spec.clone(),
        index: served.index_bytes,
        images: served.images,
        damaged,
        pod: pod.name().into(),
    };
    if is_recorded {
        answers.recorded.push((listing, damage));
    } else {
        answers.newer = Some(listing);
    }
    Ok(())
}

async fn has_staged(api: &Api, pod: &Pod, spec: &SeedSpec) -> bool {
    let Some(index) = &spec.catalog.index else { return false };
    let path = format!("{INDEX_PATH}?digest={index}");
    let answer =
        timeout(ANSWER_PATIENCE, api.tunnels.get(pod.name(), spec.pod_port(), &path, INDEX_BYTES as usize)).await;
    matches!(answer, Ok(Ok(bytes)) if Digest::of(&bytes) == *index)
}
