//! How many replicas a seed has, and how many pods it has while a run is under way.

use super::nodes;
use super::tried::Tried;
use crate::model::{Folders, Inputs, Medium, Placement, SeedSpec, Spread, Via};
use ociseed_base::count;

/// How many a stream gets if the user names no number.
pub const USUAL_FOR_A_STREAM: u32 = 2;
/// From this many nodes, a `load` gives each a replica. With fewer, one pod sends no more than a tree of them would.
const FAN_OUT_FROM: usize = 4;
/// The first release in which a Service can prefer the pod on the caller's own node by default.
const PREFERS_OWN_NODE_FROM: u32 = 34;

/// What was asked for, or what `auto` aims at.
pub fn wanted(inputs: &Inputs, via: Via) -> u32 {
    inputs.options.settings.replicas.unwrap_or(if via == Via::Stream && inputs.options.is_lasting() {
        USUAL_FOR_A_STREAM
    } else {
        1
    })
}

/// The least that a tight quota may leave. No retry gives up a copy that the running seed has.
pub fn fewest(inputs: &Inputs) -> u32 {
    inputs.running_copies().max(1)
}

/// How many to try now.
pub fn aimed_at(inputs: &Inputs, tried: &Tried, via: Via) -> u32 {
    let wanted = wanted(inputs, via);
    if tried.is_quota_tight { wanted.min(fewest(inputs)) } else { wanted }
}

/// A node that is drained or down does not cost a running seed a replica.
pub fn choose(inputs: &Inputs, tried: &Tried, via: Via, placement: &Placement, is_pinned: bool) -> u32 {
    let before = inputs.running.finished().filter(|old| old.spec.placement == *placement).map(|old| old.spec.replicas);
    let room = nodes::room(inputs, tried, placement, is_pinned).max(before.unwrap_or(1));
    aimed_at(inputs, tried, via).min(room)
}

/// Why the seed has fewer than were asked for, where that is known before it starts.
pub fn shortfall(spec: &SeedSpec, inputs: &Inputs, tried: &Tried) -> Option<String> {
    let (wanted, has) = (wanted(inputs, spec.via), count(spec.replicas as usize, "replica"));
    let why = if tried.is_quota_tight { "the quota has no room for more" } else { "no other node can run one" };
    let loss = match (spec.medium(), spec.replicas) {
        (Medium::Temporary, 1) => ", so its images are lost with its pod",
        (Medium::Node, 1) => ", so its images are on one disk only",
        _ => "",
    };
    (spec.replicas < wanted).then(|| format!("the seed has {has} and not {wanted}{loss}: {why}"))
}

/// How many nodes a `load` is to spread its stream over, if there are enough to gain by it.
pub fn fan_out(inputs: &Inputs) -> Option<usize> {
    let targets =
        inputs.facts.known_nodes().iter().filter(|node| node.is_alive_linux() && inputs.options.is_target(node));
    Some(targets.count()).filter(|count| {
        *count >= FAN_OUT_FROM && inputs.options.load().is_some() && inputs.options.settings.replicas.is_none()
    })
}

pub fn prefers_own_node(inputs: &Inputs, via: Via) -> bool {
    let is_known =
        inputs.facts.known_nodes().iter().all(|node| node.is_down() || node.minor_version >= PREFERS_OWN_NODE_FROM);
    via == Via::Stream && is_known && fan_out(inputs).is_some()
}

/// The temporary replicas that give each node of a `load` one of its own.
pub fn spread(spec: &SeedSpec, inputs: &Inputs, tried: &Tried) -> Option<Spread> {
    let can_spread = spec.via == Via::Stream && !spec.is_pinned() && !tried.is_quota_tight;
    let all = nodes::room(inputs, tried, &spec.placement, false).min(fan_out(inputs).filter(|_| can_spread)? as u32);
    // A replica on a node's folder can run nowhere else, so none of these may take its node.
    let hosts = spec.folders().into_iter().flat_map(Folders::hosts).map(|host| &host.node);
    let avoided = hosts.chain(tried.nodes.keys()).cloned().collect();
    (all > spec.replicas).then(|| Spread { replicas: all - spec.replicas, avoided })
}

/// The generation for this run. It rises with the images, so that each replica switches to them.
pub fn generation(inputs: &Inputs) -> u64 {
    let Some(old) = &inputs.running.record else { return 1 };
    let is_same = old.is_finished && old.spec.index.as_ref() == Some(&inputs.content.index);
    old.spec.generation.saturating_add((!is_same).into()).max(1)
}
