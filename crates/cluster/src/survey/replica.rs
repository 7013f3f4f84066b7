//! Asks one of a seed's pods what it serves, by port-forward.

use crate::model::{Damage, OwnPod, Record, Result, SeedSpec, Space};
use anyhow::Context;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use ociseed_images::Summary;
use ociseed_kube::Api;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::{DAMAGE_PATH, INDEX_PATH};
use ociseed_registry::limits::INDEX_BYTES;
use std::time::Duration;

/// What one of the seed's pods says of itself.
#[derive(Clone, Debug)]
pub struct Served {
    pub index: Digest,
    pub index_bytes: Bytes,
    pub images: Vec<Summary>,
    /// Lines of `COUNT NAME`. Anybody who reaches the port has had a say in them.
    pub missing: String,
    /// Empty unless it was asked.
    pub damage: Vec<Damage>,
}

impl Served {
    pub fn read_error(&self) -> Option<&str> {
        self.damage.iter().find_map(|damage| damage.read_error.as_deref())
    }
}

/// Asks a seed's pod by port-forward. The error is why there is no answer.
pub async fn ask(api: &Api, pod: &Pod, spec: &SeedSpec, patience: Duration) -> Result<Served, String> {
    let asking = async {
        let request = api.tunnels.get(pod.name(), spec.pod_port(), INDEX_PATH, INDEX_BYTES as usize);
        let index = tokio::time::timeout(patience, request).await.context("no answer in time")??;
        anyhow::Ok(Served {
            images: Summary::from_index(&index)?,
            index: Digest::of(&index),
            index_bytes: index,
            missing: String::new(),
            damage: Vec::new(),
        })
    };
    asking.await.map_err(|cause| format!("{cause:#}"))
}

/// Whether a seed's pod answers at all. Unlike [`ask`], that takes no longer for a seed of many images.
pub async fn answers(api: &Api, pod: &Pod, spec: &SeedSpec, patience: Duration) -> bool {
    let request = api.tunnels.get(pod.name(), spec.pod_port(), "/v2/", INDEX_BYTES as usize);
    matches!(tokio::time::timeout(patience, request).await, Ok(Ok(_)))
}

/// Gives several answers where it takes several questions to hear from `pod`, and none if it cannot check its blobs.
pub async fn ask_damage(api: &Api, pod: &Pod, record: &Record, patience: Duration) -> Result<Vec<Damage>, String> {
    let mut answers = Vec::new();
    if !record.has_checking_replicas() {
        return Ok(answers);
    }
    for _ in 0..record.spec.questions_for_each_replica() {
        let request = api.tunnels.get(pod.name(), record.spec.pod_port(), DAMAGE_PATH, 2 * INDEX_BYTES as usize);
        let answer = tokio::time::timeout(patience, request).await.context("no answer in time").flatten();
        let text = answer.map_err(|cause| format!("{cause:#}"))?;
        answers.push(Damage::parse(&String::from_utf8_lossy(&text)));
    }
    Ok(answers)
}

/// The disk that holds its images, from its metrics. `None` if those do not tell.
pub async fn ask_disk(api: &Api, pod: &Pod, spec: &SeedSpec, patience: Duration) -> Option<Space> {
    let request = api.tunnels.get(pod.name(), spec.pod_port(), ociseed_registry::http::METRICS_PATH, 64 << 10);
    let metrics = tokio::time::timeout(patience, request).await.ok()?.ok()?;
    let gauge = |name| str::from_utf8(&metrics).ok()?.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
    Some(Space { free: gauge("ociseed_disk_free_bytes ")?, total: gauge("ociseed_disk_size_bytes ")? })
}
