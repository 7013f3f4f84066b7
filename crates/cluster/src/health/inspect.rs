//! How a seed is doing, by its own word.

use super::advice;
use super::missing::Missing;
use super::replicas::{Answer, Replica, Replicas, State};
use super::troubles::{self, NodeCheck, Trouble};
use crate::mirror::{self, Instructions, manual};
use crate::model::{Ledger, Node, OwnPod, Record, Result, Running, Seed, SeedSpec};
use crate::pods::ObjectSettings;
use crate::recovery::running;
use crate::safeguards::{Risk, risks};
use crate::survey::{Doing, Served, ask, ask_damage, isolation, nodes};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_kube::{Api, Filter, Kind, PodState, unless_forbidden};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{MAX_MISSING_NAMES, MISSING_PATH};
use std::collections::BTreeMap;
use std::time::Duration;

const ANSWER_PATIENCE: Duration = Duration::from_secs(15);
/// For a run, which does without the answer.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);
const PODS_AT_ONCE: usize = 16;

pub struct Status {
    pub spec: SeedSpec,
    pub mirror: Option<Ledger>,
    /// That of the best replica.
    pub node: Option<String>,
    /// What it serves now. Empty if it does not answer.
    pub images: Vec<Summary>,
    /// The `index.json` that lists those.
    pub index_bytes: Bytes,
    pub replicas: Vec<Replica>,
    /// Those of the images that need a blob of which no replica has a good copy.
    pub damaged: Vec<String>,
    /// The names that were asked for and that it does not have, the most wanted first.
    pub missing: Vec<Missing>,
    /// Only where each node was asked to pull.
    pub nodes: Option<Vec<NodeCheck>>,
    /// What the operator is to apply, for a manual mirror.
    pub instructions: Vec<Instructions>,
    /// A mirror waits for its first pull.
    pub unproved: Option<Trouble>,
    /// All others.
    pub problems: Vec<Trouble>,
    /// They do not make it unhealthy.
    pub risks: Vec<Risk>,
    /// Empty if we may not list them.
    pub(crate) cluster_nodes: Vec<Node>,
}

impl Status {
    /// None if it is healthy.
    pub fn troubles(&self) -> Vec<&Trouble> {
        self.problems.iter().chain(&self.unproved).collect()
    }

    pub fn full_replicas(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.state == State::Full).count()
    }

    /// All problems as one error.
    pub fn trouble(&self) -> Option<Problem> {
        let mut others: Vec<Problem> = self.troubles().into_iter().map(Trouble::with_hint).collect();
        let last = others.pop()?;
        let problem = Problem::all(others, last);
        Some(Problem { message: format!("the seed {} is unhealthy: {}", self.spec.seed, problem.message), ..problem })
    }
}

pub async fn inspect(api: &Api, seed: &Seed) -> Result<Status> {
    let running = running(api, seed).await?.readable(seed)?;
    // The survey does without what is forbidden, so ask again for the API server's own words.
    if running.inventory.hidden.contains(&Kind::ConfigMap) {
        api.get::<ConfigMap>(&Record::key(seed).name).await.doing("read the seed")?;
    }
    let record = running.record.as_ref().ok_or_else(|| advice::no_seed(seed, &running))?;
    if running.inventory.hidden.contains(&Kind::Pod) {
        api.list::<Pod>(&Filter::labels(seed.selector())).await.doing("list the seed's pods")?;
    }
    let spec = &record.spec;
    let questions =
        running.replicas().map(async |pod| Answer { pod, served: ask_all(api, pod, record, &running).await });
    let answers = stream::iter(questions).buffered(PODS_AT_ONCE).collect().await;
    let mut events = Vec::new();
    if running.replicas().filter(|pod| pod.is_ready()).count() < spec.replicas as usize {
        let warnings = api.list::<Event>(&Filter::fields("type=Warning")).await;
        events = unless_forbidden(warnings).doing("list the events")?.unwrap_or_default();
    }
    let (nodes, isolation) = tokio::try_join!(nodes(api), isolation(api, ObjectSettings::of(spec)))?;
    let nodes = &nodes.unwrap_or_default();

    let replicas = Replicas { record, running: &running, answers, events: events.iter().collect(), nodes };
    let best = replicas.best();
    let best_pod = best.map(|(pod, _)| pod).or(running.pod());
    let is_whole_record = record.is_finished && !record.is_reconstructed;
    Ok(Status {
        spec: spec.clone(),
        node: best_pod.and_then(|pod| pod.node()).map(String::from),
        mirror: running.ledger.clone(),
        images: replicas.images().to_vec(),
        index_bytes: best.map(|(_, served)| served.index_bytes.clone()).unwrap_or_default(),
        replicas: replicas.list(),
        damaged: replicas.damaged_names(),
        missing: replicas.missing(),
        nodes: None,
        instructions: manual::instructions(spec, running.ledger.as_ref(), nodes),
        unproved: mirror::unproved(&running, nodes).map(|problem| Trouble::new(problem, seed, "status --nodes")),
        problems: troubles::of_the_seed(&replicas, isolation),
        risks: if is_whole_record { risks(spec, nodes) } else { Vec::new() },
        cluster_nodes: nodes.clone(),
    })
}

/// The error is why there is no answer.
async fn ask_all(api: &Api, pod: &Pod, record: &Record, running: &Running) -> Result<Served, String> {
    if !pod.is_running() || running.is_stranded(pod) {
        return Err("it does not run".into());
    }
    let served = ask(api, pod, &record.spec, ANSWER_PATIENCE).await?;
    let damage = ask_damage(api, pod, record, ANSWER_PATIENCE).await?;
    Ok(Served { missing: ask_missing(api, pod, &record.spec).await, damage, ..served })
}

/// Notes in `running` which images the seed has, as far as it tells. It notes none if they are just those of `next_index`.
pub async fn read_images(api: &Api, running: &mut Running, next_index: Option<&Digest>) {
    let Some(old) = running.finished().map(|record| record.spec.clone()) else { return };
    // A seed in ConfigMaps has what its record says. Only a stream's replicas can be ahead of that.
    if !old.is_stream() && old.catalog.index.is_some() && old.catalog.index.as_ref() == next_index {
        return;
    }
    let answers = join_all(running.serving().map(|pod| ask(api, pod, &old, SHORT_PATIENCE))).await;
    let answers = answers.into_iter().flatten().filter(|served| !served.images.is_empty());
    let mut indexes: BTreeMap<Digest, Bytes> = answers.map(|served| (served.index, served.index_bytes)).collect();
    if old.catalog.index.as_ref() == next_index && indexes.keys().all(|index| Some(index) == next_index) {
        return;
    }
    let mut recorded = old.catalog.index.as_ref().and_then(|index| indexes.remove(index));
    // If a replica serves other images, the record may be older than that one, and name what has been removed since.
    if recorded.is_none() && indexes.is_empty() {
        recorded = running.index_copy();
    }
    for index in recorded.iter().chain(indexes.values()) {
        running.take_in_index(index);
    }
}

/// Empty if the pod does not tell.
async fn ask_missing(api: &Api, pod: &Pod, spec: &SeedSpec) -> String {
    let request = api.tunnels.get(pod.name(), spec.pod_port(), MISSING_PATH, MAX_MISSING_NAMES << 10);
    let text = tokio::time::timeout(ANSWER_PATIENCE, request).await.ok().and_then(Result::ok).unwrap_or_default();
    String::from_utf8_lossy(&text).into_owned()
}

/// In bytes, on the replica that has the least. `None` if none tells.
pub async fn free_disk(api: &Api, spec: &SeedSpec) -> Option<u64> {
    let replicas = Filter::labels(spec.seed.selector_of(crate::model::Component::Registry));
    let pods = api.list::<Pod>(&replicas).await.ok()?;
    let questions =
        pods.iter().filter(|pod| pod.is_ready()).map(|pod| crate::survey::ask_disk(api, pod, spec, SHORT_PATIENCE));
    join_all(questions).await.into_iter().flatten().map(|space| space.free).min()
}
