//! How a seed is doing, by its own word.

use super::edge::Doing;
use super::running::running;
use crate::cluster::api::{Api, Filter, unless_forbidden};
use crate::cluster::k8s::{Kind, PodState};
use crate::cluster::model::spec::POD_PORT;
use crate::cluster::model::{Ledger, OwnPod, Result, Seed, SeedSpec};
use crate::cluster::plan::health::{self, Served};
use crate::images::Summary;
use crate::problem::Problem;
use anyhow::Context;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_registry::digest::Digest;
use ociseed_registry::{http::INDEX_PATH, limits::INDEX_BYTES};
use std::time::Duration;

const ANSWER_PATIENCE: Duration = Duration::from_secs(15);

pub struct Status {
    pub spec: SeedSpec,
    pub mirror: Option<Ledger>,
    pub node: Option<String>,
    /// What it serves now. Empty if it does not answer.
    pub images: Vec<Summary>,
    /// `None` if it is healthy.
    pub trouble: Option<Problem>,
}

pub async fn status(api: &Api, seed: &Seed) -> Result<Status> {
    let running = running(api, seed).await?.readable(seed)?;
    // The survey does without what is forbidden, so ask again for the API server's own words.
    if running.inventory.hidden.contains(&Kind::Deployment) {
        api.get::<Deployment>(&seed.name).await.doing("read the seed")?;
    }
    let hint = format!("start one with {}, or name it with -n and --name", seed.command("up SOURCE…"));
    let record = running.record.as_ref().ok_or(Problem::new(format!("there is no seed {seed}")).hint(hint))?;
    if running.inventory.hidden.contains(&Kind::Pod) {
        api.list::<Pod>(&Filter::labels(seed.selector())).await.doing("list the seed's pods")?;
    }
    let (answer, events) = match running.pod().filter(|pod| pod.is_ready()) {
        Some(pod) => (ask(api, pod, &record.spec, ANSWER_PATIENCE).await, Vec::new()),
        None => {
            let warnings = unless_forbidden(api.list::<Event>(&Filter::fields("type=Warning")).await);
            (Err(String::new()), warnings.doing("list the events")?.unwrap_or_default())
        }
    };
    let trouble = health::trouble(record, &running, &answer, &Vec::from_iter(&events));
    Ok(Status {
        spec: record.spec.clone(),
        node: running.pod().and_then(|pod| pod.node()).map(String::from),
        mirror: running.ledger.clone(),
        images: answer.map(|served| served.images).unwrap_or_default(),
        trouble: trouble.map(|problem| Problem {
            message: format!("the seed {seed} is unhealthy: {}", problem.message),
            ..problem
        }),
    })
}

/// Asks a seed's pod by port-forward. The error is why there is no answer.
pub async fn ask(api: &Api, pod: &Pod, spec: &SeedSpec, patience: Duration) -> Result<Served, String> {
    // A port-forward to a pod on the host network reaches that node's relay.
    let port = if spec.is_pinned() { spec.port } else { POD_PORT };
    let asking = async {
        let request = api.tunnels.get(pod.name(), port, INDEX_PATH, INDEX_BYTES as usize);
        let index = tokio::time::timeout(patience, request).await.context("no answer in time")??;
        anyhow::Ok(Served { images: Summary::from_index(&index)?, index: Digest::of(&index) })
    };
    asking.await.map_err(|cause| format!("{cause:#}"))
}
