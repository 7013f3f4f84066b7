//! Opens a way to read a running seed's images, through the API server.

use super::{health, inspect};
use crate::cluster::api::{Api, forward};
use crate::cluster::model::{Damage, OwnPod, Result, Seed, SeedSpec};
use crate::cluster::survey::{ask_damage, running};
use crate::events::Events;
use crate::private_socket::PrivateSocket;
use anyhow::Context;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use ociseed_registry::limits::INDEX_BYTES;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
/// After a run was killed just past its commit, the replicas switch when their kubelets next show them the record.
const SWITCH_PATIENCE: Duration = Duration::from_secs(120);

/// For a replica that gets a damaged blob from another.
const MEND_PATIENCE: Duration = Duration::from_secs(60);

pub struct Export {
    pub spec: SeedSpec,
    /// It has the digest that the spec gives.
    pub index: Bytes,
    /// Leads to a replica that serves that index.
    pub port: PrivateSocket,
    /// The entries of the index that it cannot give whole.
    pub damaged: BTreeSet<Digest>,
}

pub async fn export(api: &Api, seed: &Seed, events: &Events) -> Result<Export> {
    let running = running(api, seed).await?.readable(seed)?;
    let record = running.finished().ok_or_else(|| inspect::no_seed(seed, &running))?;
    let spec = record.spec.clone();
    let get = async |pod: &Pod, path: &str| {
        let request = api.tunnels.get(pod.name(), spec.pod_port(), path, INDEX_BYTES as usize);
        let index = tokio::time::timeout(ANSWER_PATIENCE, request).await.context("no answer in time").flatten()?;
        anyhow::ensure!(Some(Digest::of(&index)) == spec.index, "it has other images than the seed's record says");
        Ok(index)
    };
    let staged_path = format!("{INDEX_PATH}?digest={}", spec.index.as_ref().map_or("", Digest::as_str));
    let (started, mut is_told) = (Instant::now(), false);
    loop {
        let (mut failures, mut is_switching, mut answers) = (Vec::new(), false, Vec::new());
        for pod in running.serving() {
            match get(pod, INDEX_PATH).await {
                Ok(index) => match ask_damage(api, pod, record, ANSWER_PATIENCE).await {
                    Ok(damage) => answers.push((pod, index, damage)),
                    Err(cause) => failures.push(format!("{}: {cause}", pod.name())),
                },
                Err(cause) => {
                    failures.push(format!("{}: {cause:#}", pod.name()));
                    is_switching = is_switching || get(pod, &staged_path).await.is_ok();
                }
            }
            if answers.last().is_some_and(|(.., damage)| damage.iter().all(Damage::is_whole)) {
                break;
            }
        }
        let lost = Damage::lost_images(answers.iter().flat_map(|(.., damage)| damage));
        let is_mending = |damage: &[Damage]| damage.iter().any(|own| own.is_mendable(&lost));
        match answers.into_iter().min_by_key(|(.., damage)| is_mending(damage)) {
            Some((pod, index, damage)) if !is_mending(&damage) || started.elapsed() > MEND_PATIENCE => {
                let port = forward::to_pod(api, pod.name(), spec.pod_port(), events).await?;
                let damaged = damage.into_iter().flat_map(|own| own.lacking).map(|(_, image)| image).collect();
                return Ok(Export { spec, index, port, damaged });
            }
            None if !is_switching || started.elapsed() > SWITCH_PATIENCE => {
                return Err(health::no_answer(seed).details(failures).into());
            }
            _ => {}
        }
        if !std::mem::replace(&mut is_told, true) {
            events.step("Waiting for the replicas to catch up");
        }
        sleep(Duration::from_secs(2)).await;
    }
}
