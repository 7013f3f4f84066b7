//! Finds the DaemonSets that a new node needs before it can pull, and whose own images come from the seed. No I/O.

use super::risks::{Risk, RiskKind};
use crate::model::{Route, SeedSpec};
use crate::needs::Spelling;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::PodSpec;
use ociseed_images::Summary;
use ociseed_kube::Metadata;
use std::collections::BTreeSet;

/// `images` are the seed's, and `daemon_sets` the whole cluster's.
pub fn circles(spec: &SeedSpec, images: &[Summary], daemon_sets: &[DaemonSet]) -> Vec<Risk> {
    let has_peers = spec.relays.as_ref().is_some_and(|relays| !relays.peers.is_empty());
    let needs_the_network = !spec.is_pinned() && !has_peers;
    let needs_a_driver = spec.storage.claims().is_some();
    let mut risks = Vec::new();
    for set in daemon_sets {
        let Some(pod) = set.spec.as_ref().and_then(|set| set.template.spec.as_ref()) else { continue };
        let name = format!("{}/{}", set.metadata.namespace.as_deref().unwrap_or_default(), set.metadata.name());
        let message = if needs_the_network && is_of_the_network(set, pod) {
            let command = if spec.route() == Route::NodePort { "add --expose host-network" } else { "repair" };
            format!(
                "a new node needs the DaemonSet {name} to reach the seed, and the seed for that one's images; \
                 `{command}` breaks the circle"
            )
        } else if needs_a_driver && mounts(pod, "/plugins_registry") {
            format!(
                "a replica needs the DaemonSet {name} to mount its volume, and that needs the seed for its images, so no new \
                 node can start a replica once all are down; `repair --storage node` breaks the circle"
            )
        } else {
            continue;
        };
        if pulls_from(pod, spec, images) {
            risks.push(Risk { kind: RiskKind::Circle, message });
        }
    }
    risks
}

/// kube-proxy, or what installs a network plugin.
fn is_of_the_network(set: &DaemonSet, pod: &PodSpec) -> bool {
    pod.host_network == Some(true) && (mounts(pod, "/cni") || set.metadata.name().contains("kube-proxy"))
}

fn mounts(pod: &PodSpec, part_of_a_path: &str) -> bool {
    let mut folders = pod.volumes.iter().flatten().filter_map(|volume| volume.host_path.as_ref());
    folders.any(|folder| folder.path.contains(part_of_a_path))
}

fn pulls_from(pod: &PodSpec, spec: &SeedSpec, images: &[Summary]) -> bool {
    let containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    let asked = containers.filter_map(|container| Spelling::parse(container.image.as_ref()?, spec.port));
    let asked: BTreeSet<Spelling> = asked.filter(|way| way.is_at_the_seed || spec.mirror.is_some()).collect();
    images.iter().flat_map(Spelling::all_of).any(|way| asked.contains(&way))
}
