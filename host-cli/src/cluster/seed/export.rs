//! Opens a way to read a running seed's images, through the API server.

use super::{health, inspect};
use crate::cluster::api::{Api, forward};
use crate::cluster::model::{OwnPod, Result, Seed, SeedSpec};
use crate::cluster::survey::running;
use crate::events::Events;
use crate::private_socket::PrivateSocket;
use anyhow::Context;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use ociseed_registry::limits::INDEX_BYTES;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
/// After a run was killed just past its commit, the replicas switch when their kubelets next show them the record.
const SWITCH_PATIENCE: Duration = Duration::from_secs(120);

pub struct Export {
    pub spec: SeedSpec,

    /// It has the digest that the spec gives.
    pub index: Bytes,
    /// Leads to a replica that serves that index.
    pub port: PrivateSocket,
}

pub async fn export(api: &Api, seed: &Seed, events: &Events) -> Result<Export> {
    let running = running(api, seed).await?.readable(seed)?;
    let spec = running.finished().ok_or_else(|| inspect::no_seed(seed, &running))?.spec.clone();
    let get = async |pod: &Pod, path: &str| {
        let request = api.tunnels.get(pod.name(), spec.pod_port(), path, INDEX_BYTES as usize);
        let index = tokio::time::timeout(ANSWER_PATIENCE, request).await.context("no answer in time").flatten()?;
        anyhow::ensure!(Some(Digest::of(&index)) == spec.index, "it has other images than the seed's record says");
        Ok(index)
    };
    let staged_path = format!("{INDEX_PATH}?digest={}", spec.index.as_ref().map_or("", Digest::as_str));
    let (deadline, mut is_told) = (Instant::now() + SWITCH_PATIENCE, false);
    loop {
        let (mut failures, mut is_switching) = (Vec::new(), false);
        for pod in running.serving() {
            match get(pod, INDEX_PATH).await {
                Ok(index) => {
                    let port = forward::to_pod(api, pod.name(), spec.pod_port(), events).await?;
                    return Ok(Export { spec, index, port });
                }
                Err(cause) => failures.push(format!("{}: {cause:#}", pod.name())),
            }
            is_switching = is_switching || get(pod, &staged_path).await.is_ok();
        }
        if !is_switching || Instant::now() >= deadline {
            return Err(health::no_answer(seed).details(failures).into());
        }
        if !std::mem::replace(&mut is_told, true) {
            events.step("Waiting for the replicas to take up the last change");
        }
        sleep(Duration::from_secs(2)).await;
    }
}
