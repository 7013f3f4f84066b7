//! How a seed is doing, by its own word.

use super::api::{Api, Key, Kind, WithMetadata, unless_forbidden};
use super::diagnose;
use super::mirror::Ledger;
use super::options::Via;
use super::plan::registry::POD_PORT;
use super::record::{Record, Route};
use super::seed::{Component, Seed};
use super::survey::pods::PodFacts;
use crate::images::Summary;
use crate::problem::Problem;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use std::time::Duration;

const ANSWER_PATIENCE: Duration = Duration::from_secs(15);

pub struct Status {
    pub record: Record,
    pub mirror: Option<Ledger>,
    pub node: Option<String>,
    /// What it serves now. Empty if it does not answer.
    pub images: Vec<Summary>,
    /// `None` if it is healthy.
    pub trouble: Option<Problem>,
}

async fn record(api: &Api, seed: &Seed) -> Result<Option<Record>> {
    let deployment =
        api.get::<WithMetadata>(&Key::new(Kind::Deployment, &seed.name)).await.context("cannot read the seed")?;
    Ok(deployment
        .filter(|found| seed.owns(found.metadata.labels.as_ref()))
        .and_then(|found| Record::of(&found.metadata)))
}

pub async fn read(api: &Api, seed: &Seed) -> Result<Status> {
    let absent = || {
        Problem::new(format!("there is no seed {seed}"))
            .hint("start one with `ociseed up`, or name it with -n and --name")
    };
    let record = record(api, seed).await?.ok_or_else(absent)?;
    let pods: Vec<Pod> = api.list(Kind::Pod, &seed.selector()).await.context("cannot list the seed's pods")?;
    let of = |component| {
        pods.iter().filter(move |pod| super::survey::is_component(&pod.metadata, component) && !pod.is_terminating())
    };
    let pod = of(Component::Registry).max_by_key(|pod| (pod.is_ready(), pod.phase() != Some("Failed")));
    let again = format!("run {} again", seed.command("up SOURCE…"));

    let lost = || Problem::new("its pod is empty: a streamed payload is lost with the pod that held it").hint(&again);
    let (images, trouble) = match pod {
        Some(pod) if pod.is_ready() => match ask(api, pod, &record).await {
            Err(cause) => (
                Vec::new(),
                Some(
                    Problem::new(format!("it does not answer a port-forward: {cause:#}"))
                        .hint("check its node, and your permission for pods/portforward"),
                ),
            ),
            Ok((images, _)) if images.is_empty() && record.via == Via::Stream => (images, Some(lost())),
            Ok((images, index)) if record.index.as_ref() != Some(&index) => (
                images,
                Some(
                    Problem::new("an `up` is under way, or was cut short").hint(format!("if none is running, {again}")),
                ),
            ),
            Ok((images, _)) => (
                images,
                exposure_trouble(
                    api,
                    seed,
                    &record,
                    &of(Component::Relay).chain(of(Component::Mirror)).collect::<Vec<_>>(),
                )
                .await?
                .map(|problem| problem.hint(&again)),
            ),
        },
        Some(pod) if pod.is_running() && record.via == Via::Stream => (Vec::new(), Some(lost())),
        _ => {
            let events: Vec<Event> = unless_forbidden(api.list(Kind::Event, "").await)?.unwrap_or_default();
            let stuck = pod
                .map_or_else(|| diagnose::workload(&seed.name, events.iter()), |pod| diagnose::pod(pod, events.iter()));
            let starting = || {
                Problem::new(if pod.is_some() { "its pod is not ready" } else { "it has no pod" })
                    .hint(format!("if that lasts, {again}"))
            };
            (Vec::new(), Some(stuck.map_or_else(starting, |stuck| stuck.problem)))
        }
    };
    let trouble = trouble
        .map(|problem| Problem { message: format!("the seed {seed} is unhealthy: {}", problem.message), ..problem });
    Ok(Status {
        record,
        mirror: Ledger::read(api, seed).await?,
        node: pod.and_then(|pod| pod.node()).map(String::from),
        images,
        trouble,
    })
}

/// Its images, and the digest of its index.
async fn ask(api: &Api, pod: &Pod, record: &Record) -> Result<(Vec<Summary>, Digest)> {
    // A port-forward to a pod on the host network reaches that node's relay.
    let port = if record.route == Route::Pinned { record.port } else { POD_PORT };
    let index = tokio::time::timeout(ANSWER_PATIENCE, api.get_from_pod(pod.name(), port, INDEX_PATH))
        .await
        .context("no answer in time")??;
    Ok((Summary::from_index(&index)?, Digest::of(&index)))
}

async fn exposure_trouble(api: &Api, seed: &Seed, record: &Record, relays: &[&Pod]) -> Result<Option<Problem>> {
    if record.route != Route::Pinned && api.get::<Service>(&Key::new(Kind::Service, &seed.name)).await?.is_none() {
        return Ok(Some(Problem::new("its Service is gone")));
    }
    let broken: Vec<String> = relays
        .iter()
        .filter(|pod| !pod.is_ready())
        .map(|pod| {
            let why = diagnose::pod(pod, [].iter()).map_or("it is not ready".into(), |stuck| stuck.problem.message);
            format!("{}: {why}", pod.node().unwrap_or(pod.name()))
        })
        .collect();
    Ok(match (relays.is_empty(), broken.is_empty()) {
        (true, _) if record.route != Route::NodePort => Some(Problem::new("its relays are gone")),
        (_, false) => Some(Problem::new("some nodes have no working relay").details(broken)),
        _ => None,
    })
}
