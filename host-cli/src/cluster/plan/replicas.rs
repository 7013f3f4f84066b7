//! How many replicas a seed has, and how many pods it has while a run is under way.

use super::placement;
use super::tried::Tried;
use crate::cluster::model::options::Via;
use crate::cluster::model::record::Progress;
use crate::cluster::model::spec::Placement;
use crate::cluster::model::{Inputs, SeedSpec};
use crate::problem::count;

/// From this many nodes, a `load` gives each a replica. With fewer, one pod sends no more than a tree of them would.
const FAN_OUT_FROM: usize = 4;
/// The first release in which a Service can prefer the pod on the caller's own node by default.
const PREFERS_OWN_NODE_FROM: u32 = 34;

/// What was asked for, or what `auto` aims at.
pub fn wanted(inputs: &Inputs, via: Via) -> u32 {
    inputs.options.replicas.unwrap_or(if via == Via::Stream && inputs.options.is_lasting() { 2 } else { 1 })
}

/// A node that is drained or down does not cost a running seed a replica.
pub fn choose(inputs: &Inputs, tried: &Tried, via: Via, placement: &Placement, is_pinned: bool) -> u32 {
    let before = inputs.running.finished().filter(|old| old.spec.placement == *placement).map(|old| old.spec.replicas);
    let room = placement::room(inputs, tried, placement, is_pinned).max(before.unwrap_or(1));
    if tried.is_quota_tight { 1 } else { wanted(inputs, via).min(room) }
}

/// Why the seed has fewer than were asked for, where that is known before it starts.
pub fn shortfall(spec: &SeedSpec, inputs: &Inputs, tried: &Tried) -> Option<String> {
    let (wanted, has) = (wanted(inputs, spec.via), count(spec.replicas as usize, "replica"));
    let why = if tried.is_quota_tight { "the quota has no room for more" } else { "no other node can run one" };
    let loss = if spec.via == Via::Stream && spec.replicas == 1 { ", so its images are lost with its pod" } else { "" };
    (spec.replicas < wanted).then(|| format!("the seed has {has} and not {wanted}{loss}: {why}"))
}

/// How many nodes a `load` is to spread its stream over, if there are enough to gain by it.
pub fn fan_out(inputs: &Inputs) -> Option<usize> {
    let targets =
        inputs.facts.known_nodes().iter().filter(|node| node.is_alive_linux() && inputs.options.is_target(node));
    Some(targets.count())
        .filter(|count| *count >= FAN_OUT_FROM && inputs.options.load.is_some() && inputs.options.replicas.is_none())
}

pub fn prefers_own_node(inputs: &Inputs, via: Via) -> bool {
    let is_known =
        inputs.facts.known_nodes().iter().all(|node| node.is_down() || node.minor_version >= PREFERS_OWN_NODE_FROM);
    via == Via::Stream && is_known && fan_out(inputs).is_some()
}

/// The Deployment's number of pods until the run has tidied up. A Deployment that is scaled while it has pods of two
/// revisions scales both, so that number is kept as long as there are two.
pub fn scale(spec: &SeedSpec, revision: &str, inputs: &Inputs, tried: &Tried) -> u32 {
    let room = || placement::room(inputs, tried, &spec.placement, false);
    let can_spread = spec.generation > 0 && !spec.is_pinned() && !tried.is_quota_tight;
    let needed = spec.replicas.max(fan_out(inputs).filter(|_| can_spread).map_or(0, |nodes| room().min(nodes as u32)));
    match inputs.running.finished().and_then(|old| Some((old, old.scale?))) {
        Some((old, scale)) if old.revision != revision => scale.max(1),
        Some((_, scale)) => scale.max(needed),
        None => needed,
    }
}

/// Above that of every pod, unless nothing changes. A killed run may have given its pods the next one.
pub fn generation(inputs: &Inputs, via: Via) -> u64 {
    let Some(old) = inputs.running.record.as_ref().filter(|_| via == Via::Stream) else {
        return (via == Via::Stream).into();
    };
    let is_same = old.progress == Progress::Finished && old.spec.index.as_ref() == Some(&inputs.content.index);
    old.spec.generation.saturating_add((!is_same).into()).max(1)
}
