//! Whether the nodes have room for the pods that keep the images, and whether those keep the current ones.

use super::objects::{IMAGES_IN_A_POD, INDEX, shares};
use crate::model::{Component, Inputs, Node, Running, SeedSpec};
use ociseed_base::Problem;
use ociseed_kube::{Kind, Metadata, Object, PodState};
use ociseed_node::Arch;
use ociseed_registry::digest::Digest;

const NODES_NAMED: usize = 10;

/// A kubelet runs only so many pods, and a critical one would push out the site's own.
pub fn lack_of_room(inputs: &Inputs) -> Option<Problem> {
    let Inputs { options, running, facts, content, .. } = inputs;
    let asked = options.load().filter(|load| load.keeps).map(|load| &load.nodes);
    let meant = asked.or(running.finished().and_then(|old| Some(&old.spec.keep.as_ref()?.nodes)))?;
    let needs =
        Vec::from_iter(inputs.injectors.keys().map(|arch: &Arch| (arch.name(), shares(&content.images, *arch).len())));
    let of_node = |node: &Node| {
        let (_, needed) = needs.iter().find(|(arch, _)| *arch == node.arch)?;
        let own = running.pods_of(Component::Keeper).filter(|pod| pod.node() == Some(&node.name)).count();
        let room = usize::try_from(node.free.get("pods")? / 1000).unwrap_or(0) + own;
        (*needed > room).then(|| format!("{} has room for {room} pods, and would need {needed}", node.name))
    };
    let nodes = facts.known_nodes().iter().filter(|node| node.is_alive_linux() && meant.includes(node));
    let problem = Problem::new(format!("too many images to keep on the nodes, since a pod holds {IMAGES_IN_A_POD}:"))
        .details(nodes.filter_map(of_node).take(NODES_NAMED))
        .hint("keep only those that must start without the seed, in a second seed with its own --name and --port");
    (!problem.details.is_empty()).then_some(problem)
}

/// For a run that was cut short after it had changed the images.
pub fn stale(spec: &SeedSpec, running: &Running) -> Option<Problem> {
    let is_stale = |own: &Object| {
        own.kind == Kind::DaemonSet
            && Component::Keeper.includes(&own.metadata)
            && own.metadata.annotation(INDEX) != spec.index.as_ref().map(Digest::as_str)
    };
    running
        .inventory
        .objects
        .values()
        .any(is_stale)
        .then(|| Problem::new("the nodes keep other images than the seed has now"))
}
