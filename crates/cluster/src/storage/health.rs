//! What `status` says of a seed's storage. `repair` fixes each of these.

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
    let mut problems = Vec::new();
    if spec.is_stream() && !record.names_its_objects() {
        problems.push(Problem::new(
            "an earlier release made it, so it is not on lasting storage, and its images are lost with its last pod",
        ));
    }
    if spec.storage.folders().is_some() {
        problems.extend(of_drains(spec, running, nodes));
    }
    problems.extend(unused_folders(spec, running, nodes));
    problems
}

/// For a seed in the nodes' folders.
fn of_drains(spec: &SeedSpec, running: &Running, nodes: &[Node]) -> Option<Problem> {
    if spec.safeguards.has_one_node {
        if nodes.iter().filter(|node| node.os == "linux").count() <= 1 {
            return None;
        }
        return Some(Problem::new(
            "the cluster has more than one node now, but the seed has no second copy, and no drain would wait for it",
        ));
    }
    let with_a_copy: Vec<&Node> = running.serving().filter_map(|pod| named(nodes, pod.node()?)).collect();
    if with_a_copy.iter().any(|node| !node.is_cordoned) {
        return None;
    }
    Some(Problem::new(format!(
        "every full replica is on a cordoned node, so a drain of {} waits until another node has a copy",
        with_a_copy.first()?.name
    )))
}

/// A folder on a node that is down cannot be emptied now, so it is not named.
fn unused_folders(spec: &SeedSpec, running: &Running, nodes: &[Node]) -> Option<Problem> {
    if nodes.is_empty() {
        return None;
    }
    let used = objects::folders_of(spec);
    let mut problem = Problem::new("it has folders that it no longer needs");
    for folder in Folder::all_of(&running.volumes, Vec::new()) {
        if !folder.is_among(&used) && !named(nodes, &folder.host.node).is_some_and(Node::is_down) {
            problem.details.push(format!("{} on {}", folder.full_path(&spec.seed), folder.host.node));
        }
    }
    problem.if_it_has_details()
}

fn named<'a>(nodes: &'a [Node], name: &str) -> Option<&'a Node> {
    nodes.iter().find(|node| node.name == name)
}

/// The node whose folder `pod` has, even while the pod cannot be placed there.
pub fn node_of(spec: &SeedSpec, pod: &Pod) -> Option<String> {
    if let Some(node) = pod.node() {
        return Some(node.into());
    }
    let slot = objects::slots(spec).into_iter().find(|slot| slot.pod_name() == pod.name())?;
    Some(slot.folder?.host.node)
}

/// Why a replica's pod cannot be placed on the node that has its folder.
pub fn absence(spec: &SeedSpec, pod: &Pod, nodes: &[Node]) -> Option<Problem> {
    if pod.node().is_some() || nodes.is_empty() {
        return None;
    }
    let Some(node) = named(nodes, &node_of(spec, pod)?) else {
        return Some(Problem::new("its node has left the cluster"));
    };
    let hindrance = placement::hindrance(node, &spec.placement)?;
    Some(Problem::new(format!("it waits for its node, which {}", hindrance.reason)))
}
