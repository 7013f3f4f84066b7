//! Sorts the nodes into groups that can share a relay's DaemonSet.

use crate::model::{Inputs, Placement, RelayGroup, Relays};
use crate::placement::{Tried, injector_for, relay_carrier};
use std::collections::BTreeMap;

pub fn groups(inputs: &Inputs, tried: &Tried, seed: &Placement) -> Relays {
    let Some(nodes) = &inputs.facts.nodes else {
        let groups = vec![RelayGroup { arch: seed.arch, carrier: seed.carrier.clone(), nodes: None }];
        return Relays { groups, ..Default::default() };
    };
    let (mut members, mut uncovered) = (BTreeMap::<_, Vec<String>>::new(), BTreeMap::new());
    for node in nodes.iter().filter(|node| node.os == "linux") {
        match injector_for(inputs, node).and_then(|arch| Ok((arch, relay_carrier(inputs, tried, node, seed)?))) {
            Ok(pair) => members.entry(pair).or_default().push(node.name.clone()),
            Err(reason) => drop(uncovered.insert(node.name.clone(), reason.message)),
        }
    }
    let groups = members.iter().map(|((arch, carrier), own)| {
        let peers = members.iter().filter(|((other, _), _)| other == arch);
        let is_largest = peers.rev().max_by_key(|(_, nodes)| nodes.len()).is_some_and(|(_, nodes)| nodes == own);
        RelayGroup { arch: *arch, carrier: carrier.clone(), nodes: (!is_largest).then(|| own.clone()) }
    });
    Relays { groups: groups.collect(), uncovered }
}
