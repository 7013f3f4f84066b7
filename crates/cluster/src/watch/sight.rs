//! What the watch makes of a status. No I/O.

use crate::health::{Remedy, State, Status};
use crate::model::{Node, digest_of};
use crate::placement;
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Sight {
    /// Changes when a node joins, leaves, fails or comes back.
    pub nodes: Option<Digest>,
    /// There is a trouble that waiting will not end.
    pub needs_repair: bool,
    /// The seed is healthy as it is, but the nodes may now allow a safer one.
    pub could_be_safer: bool,
    /// The nodes on which a replica is not full, or which are of no use to theirs.
    pub unfit: BTreeSet<String>,
    /// Those of them that are away, and whose return would end a trouble.
    pub awaited: BTreeSet<String>,
    /// Every full replica is on a cordoned node, so a drain is waiting for a copy.
    pub holds_a_drain: bool,
}

impl Sight {
    pub fn of(status: &Status) -> Self {
        let node_called = |name: &str| status.cluster_nodes.iter().find(|node| node.name == name);
        let is_away = |name: &str| {
            node_called(name).is_some_and(|node| placement::hindrance(node, &status.spec.placement).is_some())
        };
        let essences: Vec<String> = status.cluster_nodes.iter().map(essence).collect();
        let mut sight = Self {
            nodes: Some(digest_of(essences.iter())),
            could_be_safer: status.risks.iter().any(|risk| risk.kind.follows_the_nodes()),
            ..Self::default()
        };
        for trouble in &status.problems {
            match &trouble.remedy {
                Remedy::Person => {}
                // A replica that unpacks its chunks has nothing on its node that is worth a wait.
                Remedy::RepairOrReturnOf(node) if status.spec.is_stream() && is_away(node) => {
                    sight.awaited.insert(node.clone());
                }
                Remedy::Repair | Remedy::RepairOrReturnOf(_) => sight.needs_repair = true,
            }
        }

        sight.unfit = sight.awaited.clone();
        let mut with_a_copy = Vec::new();
        for replica in &status.replicas {
            let Some(node) = &replica.node else { continue };
            if replica.state != State::Full || is_away(node) {
                sight.unfit.insert(node.clone());
            }
            if replica.state == State::Full {
                with_a_copy.extend(node_called(node));
            }
        }
        sight.holds_a_drain = !with_a_copy.is_empty() && with_a_copy.iter().all(|node| node.is_cordoned);
        sight
    }
}

/// All of a node that could call for a repair, or let one succeed that has failed.
pub fn essence(node: &Node) -> String {
    let Node { name, labels, runtime, addresses, tunnel_addresses, health, is_cordoned, taints, .. } = node;
    let has_images = !node.images.is_empty();
    let health = std::mem::discriminant(health);
    format!("{:?}", (name, labels, runtime, addresses, tunnel_addresses, health, is_cordoned, taints, has_images))
}
