//! Sorts the nodes into groups that can share a relay's DaemonSet.

use crate::model::{Node, Placement, RelayGroup, Relays};
use crate::placement::{Placer, injector_for, relay_carrier};
use ociseed_base::Problem;
use ociseed_node::Arch;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The most that a run adds at once: a replica, a relay, a mirror's relay, and a pod that proves or writes.
const NEW_PODS_ON_A_NODE: i128 = 4;

/// By architecture and carrier.
type Members<'a> = BTreeMap<(Arch, String), Vec<&'a Node>>;

/// `seed` is the placement of the replicas, whose carrier the relays share where they can.
pub fn groups(seed: &Placement, placer: &Placer) -> Relays {
    let observed = placer.observed;
    let old = observed.running.finished_spec().and_then(|old| old.relays.as_ref());
    let are_critical = observed.admits_critical_relays || old.is_some_and(|old| old.are_critical);
    let mut relays = Relays { are_critical, may_overlap: has_room_to_overlap(placer), ..Relays::default() };
    let Some(nodes) = &observed.nodes else {
        relays.groups.push(RelayGroup { arch: seed.arch, carrier: seed.carrier.clone(), nodes: None });
        return relays;
    };

    let mut members = Members::new();
    for node in nodes.iter().filter(|node| node.os == "linux") {
        match arch_and_carrier(node, seed, placer) {
            Ok(key) => members.entry(key).or_default().push(node),
            Err(reason) => {
                relays.uncovered.insert(node.name.clone(), reason.message);
            }
        }
    }
    relays.groups = match old {
        // Any change to a DaemonSet restarts its relays, and the name of a node that has left does no harm.
        Some(old) if still_fit(&old.groups, &members) => old.groups.clone(),
        // A cluster that is being upgraded gets more nodes like its newest.
        Some(_) => arrange(&members, |nodes| nodes.iter().map(|node| node.joined_at).max().unwrap_or(0)),
        None => arrange(&members, |_| 0),
    };
    relays
}

/// On a full node, the scheduler would evict one of the site's pods for a second relay, since relays are critical.
fn has_room_to_overlap(placer: &Placer) -> bool {
    let observed = placer.observed;
    let has_room = |node: &Node| node.os != "linux" || placer.demands.fit_on(node, NEW_PODS_ON_A_NODE);
    observed.has_no_quota() && observed.knows_free_room && observed.known_nodes().iter().all(has_room)
}

fn arch_and_carrier(node: &Node, seed: &Placement, placer: &Placer) -> Result<(Arch, String), Problem> {
    let arch = injector_for(placer.demands.injectors, node)?;
    Ok((arch, relay_carrier(node, seed, &placer.demands, placer.tried)?))
}

/// Whether each group has members, and takes just those.
fn still_fit(groups: &[RelayGroup], members: &Members) -> bool {
    let mut named = BTreeMap::new();
    for group in groups {
        named.extend(group.nodes.iter().flatten().map(|name| (name, group)));
    }
    let takes_its_members = |group: &RelayGroup| {
        let Some(nodes) = members.get(&(group.arch, group.carrier.clone())) else { return false };
        nodes.iter().all(|node| match named.get(&node.name) {
            Some(naming) => std::ptr::eq(*naming, group),
            None => group.nodes.is_none(),
        })
    };
    let arches: BTreeSet<Arch> = groups.iter().map(|group| group.arch).collect();
    let open_groups = groups.iter().filter(|group| group.nodes.is_none()).count();
    groups.len() == members.len() && open_groups == arches.len() && groups.iter().all(takes_its_members)
}

/// Of each architecture, the group with the highest `rank` takes the nodes that join later. Among equals, the largest does.
fn arrange(members: &Members, rank: impl Fn(&[&Node]) -> i64) -> Vec<RelayGroup> {
    let mut groups = Vec::new();
    for (key, nodes) in members {
        let (arch, carrier) = key.clone();
        let of_this_arch = members.iter().filter(|((other, _), _)| *other == arch);
        let best = of_this_arch.min_by_key(|(_, nodes)| Reverse((rank(nodes), nodes.len())));
        let takes_later_nodes = best.is_some_and(|(best_key, _)| best_key == key);
        let names = if takes_later_nodes { None } else { Some(nodes.iter().map(|node| node.name.clone()).collect()) };
        groups.push(RelayGroup { arch, carrier, nodes: names });
    }
    groups
}
