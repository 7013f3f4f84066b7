//! How many replicas a seed has, and how many pods it has while a run is under way.

use super::placer::{Location, Placer};
use crate::model::{Command, Node, Observed, Saving, SeedSpec, Settings, Spread, Storage, Via};
use ociseed_base::count;

/// How many a stream gets if the user names no number.
pub const USUAL_FOR_A_STREAM: u32 = 2;
/// From this many nodes, a `load` gives each a replica. With fewer, one pod sends no more than a tree of them would.
const FAN_OUT_FROM: usize = 4;
/// The first release in which a Service can prefer the pod on the caller's own node by default.
const PREFERS_OWN_NODE_FROM: u32 = 34;

/// What was asked for, or what `auto` aims at.
pub fn wanted(command: &Command, settings: &Settings, via: Via) -> u32 {
    match settings.replicas {
        Some(asked) => asked,
        None if via == Via::Stream && command.is_lasting() => USUAL_FOR_A_STREAM,
        None => 1,
    }
}

/// The least that a tight quota may leave. A quota never costs a copy that the running seed has.
pub fn fewest(observed: &Observed) -> u32 {
    observed.running_copies().max(1)
}

/// How many replicas there is room for. A node that is drained or down does not cost a running seed one.
pub fn most(placer: &Placer, location: &Location) -> u32 {
    let before = match placer.observed.running.finished_spec() {
        Some(old) if location.is_that_of(old) => old.replicas,
        _ => 1,
    };
    placer.room(location).max(before)
}

/// Why the seed has fewer than were asked for, where that is known before it starts.
pub fn shortfall(spec: &SeedSpec, command: &Command) -> Option<String> {
    let wanted = wanted(command, &spec.settings, spec.via());
    if spec.replicas >= wanted {
        return None;
    }
    let why = if spec.quota_fit.saving == Saving::Replicas {
        "the quota has no room for more"
    } else {
        "no other node can run one"
    };
    let risk = match (&spec.storage, spec.replicas) {
        (Storage::Temporary, 1) => ", so its images are lost with its pod",
        (Storage::Node(_), 1) => ", so its images are on one disk only",
        _ => "",
    };
    Some(format!("the seed has {} and not {wanted}{risk}: {why}", count(spec.replicas as usize, "replica")))
}

/// How many nodes a `load` is to spread its stream over, if there are enough to gain by it.
pub fn fan_out(command: &Command, settings: &Settings, nodes: &[Node]) -> Option<u32> {
    if command.load().is_none() || settings.replicas.is_some() {
        return None;
    }
    let targets = nodes.iter().filter(|node| node.is_alive_linux() && command.is_for(node)).count();
    (targets >= FAN_OUT_FROM).then_some(targets as u32)
}

/// Whether a Service can lead each of `nodes` to the replica that it has itself.
pub fn can_prefer_own_node(nodes: &[Node]) -> bool {
    nodes.iter().all(|node| node.is_down() || node.minor_version >= PREFERS_OWN_NODE_FROM)
}

/// The temporary replicas that give each of `targets` nodes one of its own.
pub fn spread(spec: &SeedSpec, targets: u32, placer: &Placer) -> Option<Spread> {
    if !spec.is_stream() || spec.is_pinned() || spec.quota_fit.saving == Saving::Replicas {
        return None;
    }
    let total = placer.room(&Location::of(spec)).min(targets);
    if total <= spec.replicas {
        return None;
    }
    let mut avoided = Vec::new();
    // A replica on a node's folder can run nowhere else, so none of these may take its node.
    if let Some(folders) = spec.storage.folders() {
        avoided.extend(folders.hosts().map(|host| host.node.clone()));
    }
    avoided.extend(placer.tried.nodes.keys().cloned());
    Some(Spread { replicas: total - spec.replicas, avoided })
}
