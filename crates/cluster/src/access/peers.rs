//! Chooses the peers: the nodes whose relays pass on the connections of a node that has no network plugin yet. No I/O.

use crate::model::{Health, Node, Observed, Relays, Route};
use std::cmp::Reverse;
use std::net::IpAddr;

/// A relay tries them all within its patience.
const MAX_PEERS: usize = 8;
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Those that the running seed has stay, as long as their nodes are in the cluster.
pub fn choose(route: Route, relays: &Relays, observed: &Observed) -> Vec<IpAddr> {
    let old = observed.running.finished_spec();
    // Replicas on the host network listen where a peer would.
    if route != Route::Relayed || old.is_some_and(|old| old.is_pinned()) {
        return Vec::new();
    }
    let old_peers = old.and_then(|old| old.relays.as_ref()).map_or(&[][..], |old| &old.peers);
    let Some(nodes) = &observed.nodes else { return old_peers.to_vec() };

    let mut peers = remaining(old_peers, nodes);
    let mut candidates: Vec<&Node> = nodes.iter().filter(|node| can_be_one(node, relays)).collect();
    // Those that are likely to stay the longest come first.
    candidates
        .sort_by_key(|node| (node.is_cordoned, !node.labels.contains_key(CONTROL_PLANE), Reverse(node.joined_at)));
    for address in candidates.iter().filter_map(|node| node.addresses.first()) {
        if peers.len() < MAX_PEERS && !peers.contains(address) {
            peers.push(*address);
        }
    }
    peers
}

/// Whether half of them have left the cluster, or more, and some other node could take a place.
pub fn are_running_out(relays: &Relays, nodes: &[Node]) -> bool {
    let left = remaining(&relays.peers, nodes);
    let is_spare =
        |node: &Node| can_be_one(node, relays) && node.addresses.first().is_some_and(|address| !left.contains(address));
    !relays.peers.is_empty() && left.len() * 2 <= relays.peers.len() && nodes.iter().any(is_spare)
}

fn remaining(peers: &[IpAddr], nodes: &[Node]) -> Vec<IpAddr> {
    peers.iter().copied().filter(|peer| nodes.iter().any(|node| node.addresses.first() == Some(peer))).collect()
}

fn can_be_one(node: &Node, relays: &Relays) -> bool {
    node.os == "linux" && node.health == Health::Ready && !relays.uncovered.contains_key(&node.name)
}
