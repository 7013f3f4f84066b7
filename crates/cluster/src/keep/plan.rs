//! Which nodes keep the images, whether they have room for that, and whether they keep the current ones. No I/O.

use super::objects::{IMAGES_IN_A_POD, INDEX, shares};
use crate::model::{Component, Keep, Node, Observed, Request, Running, SeedSpec};
use ociseed_base::Problem;
use ociseed_images::Summary;
use ociseed_kube::{Kind, Metadata, Object, PodState};
use ociseed_node::Arch;
use ociseed_registry::digest::Digest;
use std::collections::BTreeMap;

const NODES_NAMED: usize = 10;

/// What `load --keep` has asked for stays until `down`.
pub fn plan(request: &Request, images: &[Summary], running: &Running) -> Option<Keep> {
    let old = running.finished_spec().and_then(|old| old.keep.as_ref());
    let nodes = match request.command.load() {
        Some(load) if load.keeps => load.nodes.clone(),
        _ => old?.nodes.clone(),
    };
    // The seed has not told its images, so its pods stay as they are.
    if images.is_empty() {
        return old.cloned();
    }
    let mut pods = BTreeMap::new();
    for arch in request.injectors.0.keys() {
        let needed = shares(images, *arch).len();
        if needed > 0 {
            pods.insert(*arch, needed);
        }
    }
    Some(Keep { nodes, pods })
}

/// A kubelet runs only so many pods, and a critical one would push out the site's own.
pub fn lack_of_room(keep: &Keep, observed: &Observed) -> Option<Problem> {
    let shortage_on = |node: &Node| {
        let needed = *keep.pods.get(&Arch::from_name(&node.arch)?)?;
        let present = observed.running.pods_of(Component::Keeper).filter(|pod| pod.node() == Some(&node.name)).count();
        let room = usize::try_from(node.free.get("pods")? / 1000).unwrap_or(0) + present;
        (needed > room).then(|| format!("{} has room for {room} pods, and would need {needed}", node.name))
    };
    let nodes = observed.known_nodes().iter().filter(|node| node.is_alive_linux() && keep.nodes.includes(node));
    Problem::new(format!("too many images to keep on the nodes, since a pod holds {IMAGES_IN_A_POD}:"))
        .details(nodes.filter_map(shortage_on).take(NODES_NAMED))
        .hint("keep only those that must start without the seed, in a second seed with its own --name and --port")
        .if_it_has_details()
}

/// For a run that was cut short after it had changed the images.
pub fn stale(spec: &SeedSpec, running: &Running) -> Option<Problem> {
    let index = spec.catalog.index.as_ref().map(Digest::as_str);
    let is_stale = |object: &Object| {
        object.kind == Kind::DaemonSet
            && Component::Keeper.includes(&object.metadata)
            && object.metadata.annotation(INDEX) != index
    };
    if !running.inventory.objects.values().any(is_stale) {
        return None;
    }
    Some(Problem::new("the nodes keep other images than the seed has now"))
}
