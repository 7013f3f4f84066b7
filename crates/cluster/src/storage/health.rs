//! What `status` says of a seed's storage. `repair` mends each of these.

use super::folder::Folder;
use super::objects;
use crate::model::{Node, OwnPod, Record, Running, SeedSpec};
use crate::placement;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::PodState;

/// `nodes` is empty if we may not list them.
pub fn problems(record: &Record, running: &Running, nodes: &[Node]) -> Vec<Problem> {
    let spec = &record.spec;
    let node = |name: &str| nodes.iter().find(|node| node.name == name);
    let is_unmoved = !record.names_its_objects() && spec.is_stream();
    let has_grown = spec.storage.folders().is_some()
        && spec.safeguards.has_one_node
        && nodes.iter().filter(|node| node.os == "linux").count() > 1;

    let full = Vec::from_iter(running.serving().filter_map(|pod| node(pod.node()?)));
    let drained = full.first().filter(|_| {
        spec.storage.folders().is_some() && !spec.safeguards.has_one_node && full.iter().all(|node| node.is_cordoned)
    });

    let own = objects::folders_of(spec);
    let is_unused = |folder: &Folder| {
        !folder.is_among(&own) && !nodes.is_empty() && node(&folder.host.node).is_none_or(|node| !node.is_down())
    };
    let unused = Folder::all_of(&running.volumes, Vec::new()).into_iter().filter(is_unused);
    let unused = Problem::new("it has folders that it no longer needs")
        .details(unused.map(|own| format!("{} on {}", own.full_path(&spec.seed), own.host.node)));
    let all = [
        is_unmoved.then(|| Problem::new("an earlier release made it, so it is not on lasting storage, and its images are lost with its last pod")),
        has_grown.then(|| Problem::new("the cluster has more than one node now, but the seed has no second copy, and no drain would wait for it")),
        drained.map(|node| Problem::new(format!("every full replica is on a cordoned node, so a drain of {} waits until another node has a copy", node.name))),
        (!unused.details.is_empty()).then_some(unused),
    ];
    all.into_iter().flatten().collect()
}

/// The node whose folder `pod` has, even while the pod cannot be placed there.
pub fn node_of(spec: &SeedSpec, pod: &Pod) -> Option<String> {
    let slot = || objects::slots(spec).into_iter().find(|slot| slot.pod_name() == pod.name())?.folder;
    pod.node().map(String::from).or_else(|| Some(slot()?.host.node))
}

/// Why a replica's pod cannot be placed on the node that has its folder.
pub fn absence(spec: &SeedSpec, pod: &Pod, nodes: &[Node]) -> Option<Problem> {
    let name = node_of(spec, pod).filter(|_| pod.node().is_none() && !nodes.is_empty())?;
    Some(match nodes.iter().find(|node| node.name == name) {
        None => Problem::new("its node has left the cluster"),
        Some(node) => Problem::new(format!(
            "it waits for its node, which {}",
            placement::hindrance(node, &spec.placement)?.reason
        )),
    })
}
