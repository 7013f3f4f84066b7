//! Asks one of a seed's pods what it serves, by port-forward.

use crate::cluster::api::Api;
use crate::cluster::model::{OwnPod, Result, SeedSpec, Space};
use crate::images::Summary;
use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use ociseed_registry::limits::INDEX_BYTES;
use std::time::Duration;

/// What one of the seed's pods says of itself.
#[derive(Clone, Debug)]
pub struct Served {
    pub index: Digest,
    pub images: Vec<Summary>,
    /// Lines of `COUNT NAME`. Anybody who reaches the port has had a say in them.
    pub missing: String,
}

/// Asks a seed's pod by port-forward. The error is why there is no answer.
pub async fn ask(api: &Api, pod: &Pod, spec: &SeedSpec, patience: Duration) -> Result<Served, String> {
    // A port-forward to a pod on the host network reaches that node's relay.
    let asking = async {
        let request = api.tunnels.get(pod.name(), spec.pod_port(), INDEX_PATH, INDEX_BYTES as usize);
        let index = tokio::time::timeout(patience, request).await.context("no answer in time")??;
        anyhow::Ok(Served { images: Summary::from_index(&index)?, index: Digest::of(&index), missing: String::new() })
    };
    asking.await.map_err(|cause| format!("{cause:#}"))
}

/// The disk that holds its images, from its metrics. An earlier release's pod does not tell.
pub async fn ask_disk(api: &Api, pod: &Pod, spec: &SeedSpec, patience: Duration) -> Option<Space> {
    let request = api.tunnels.get(pod.name(), spec.pod_port(), ociseed_registry::http::METRICS_PATH, 64 << 10);
    let metrics = tokio::time::timeout(patience, request).await.ok()?.ok()?;
    let gauge = |name| str::from_utf8(&metrics).ok()?.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
    Some(Space { free: gauge("ociseed_disk_free_bytes ")?, total: gauge("ociseed_disk_size_bytes ")? })
}
