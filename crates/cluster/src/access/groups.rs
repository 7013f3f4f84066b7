//! Sorts the nodes into groups that can share a relay's DaemonSet.

use crate::model::{Node, Placement, RelayGroup, Relays};
use crate::placement::{Placer, injector_for, relay_carrier};
use ociseed_base::Problem;
use ociseed_node::Arch;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// `seed` is the placement of the replicas, whose carrier the relays share where they can.
pub fn groups(seed: &Placement, placer: &Placer) -> Relays {
    let mut relays = Relays::default();
    let Some(nodes) = &placer.observed.nodes else {
        relays.groups.push(RelayGroup { arch: seed.arch, carrier: seed.carrier.clone(), nodes: None });
        return relays;
    };
    let mut members = BTreeMap::<(Arch, String), Vec<String>>::new();
    for node in nodes.iter().filter(|node| node.os == "linux") {
        match arch_and_carrier(node, seed, placer) {
            Ok(key) => members.entry(key).or_default().push(node.name.clone()),
            Err(reason) => {
                relays.uncovered.insert(node.name.clone(), reason.message);
            }
        }
    }
    for ((arch, carrier), names) in &members {
        let of_this_arch = members.iter().filter(|((other, _), _)| other == arch).map(|(_, names)| names);
        let largest = of_this_arch.min_by_key(|names| Reverse(names.len()));
        let nodes = if largest == Some(names) { None } else { Some(names.clone()) };
        relays.groups.push(RelayGroup { arch: *arch, carrier: carrier.clone(), nodes });
    }
    relays
}

fn arch_and_carrier(node: &Node, seed: &Placement, placer: &Placer) -> Result<(Arch, String), Problem> {
    let arch = injector_for(placer.demands.injectors, node)?;
    Ok((arch, relay_carrier(node, seed, &placer.demands, placer.tried)?))
}
