//! Opens a way to read a running seed's images, through the API server.

use super::running::running;
use super::status::no_seed;
use crate::cluster::api::{Api, forward};
use crate::cluster::k8s::PodState;
use crate::cluster::model::{Ledger, OwnPod, Result, Seed, SeedSpec};
use crate::cluster::plan::health;
use crate::events::Events;
use crate::loopback::Loopback;
use anyhow::Context;
use bytes::Bytes;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use ociseed_registry::limits::INDEX_BYTES;
use std::time::Duration;

const ANSWER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Export {
    pub spec: SeedSpec,
    pub ledger: Option<Ledger>,
    /// It has the digest that the spec gives.
    pub index: Bytes,
    /// Leads to a replica that serves that index.
    pub port: Loopback,
}

pub async fn export(api: &Api, seed: &Seed, events: &Events) -> Result<Export> {
    let running = running(api, seed).await?.readable(seed)?;
    let spec = running.finished().ok_or(no_seed(seed))?.spec.clone();
    let mut failures = Vec::new();
    for pod in running.replicas().filter(|pod| pod.is_ready() && !running.is_stranded(pod)) {
        let request = api.tunnels.get(pod.name(), spec.pod_port(), INDEX_PATH, INDEX_BYTES as usize);
        match tokio::time::timeout(ANSWER_PATIENCE, request).await.context("no answer in time").flatten() {
            Ok(index) if Some(Digest::of(&index)) == spec.index => {
                let port = forward::to_pod(api, pod.name(), spec.pod_port(), events).await?;
                return Ok(Export { spec, ledger: running.ledger.clone(), index, port });
            }
            Ok(_) => failures.push(format!("{} has other images than the seed's record says", pod.name())),
            Err(cause) => failures.push(format!("{}: {cause:#}", pod.name())),
        }
    }
    Err(health::no_answer(seed).details(failures).into())
}
