//! Which nodes a seed admits by their addresses, and what `status` says of that.

use crate::model::{Admission, Inputs, Isolation, Node, NodeAddresses, SeedSpec};
use ociseed_base::Problem;

/// For a `spec` that has its exposure.
pub fn admission(spec: &SeedSpec, inputs: &Inputs) -> Admission {
    let old = inputs.running.finished().and_then(|old| old.spec.admission.as_ref());
    let mut new = Admission {
        isolation: inputs.facts.isolation,
        has_old_password: inputs.options.changes_password && old.is_some(),
        ..Default::default()
    };
    if !(SeedSpec { admission: Some(new.clone()), ..spec.clone() }).needs_node_addresses() {
        return new;
    }
    let learned = old.filter(|old| old.has_learned).map(|old| old.nodes.clone()).unwrap_or_default();
    let addresses = |node: &Node| {
        (node.name.clone(), node.sources().chain(learned.get(&node.name).into_iter().flatten().copied()).collect())
    };
    new.nodes = inputs.facts.nodes.as_ref().map_or(learned.clone(), |nodes| nodes.iter().map(addresses).collect());
    Admission { has_learned: !learned.is_empty(), ..new }
}

pub fn add_learned(spec: &mut SeedSpec, learned: NodeAddresses) {
    if let Some(admission) = spec.admission.as_mut().filter(|_| !learned.is_empty()) {
        learned.into_iter().for_each(|(node, addresses)| admission.nodes.entry(node).or_default().extend(addresses));
        admission.has_learned = true;
    }
}

/// `repair` mends each of these. `nodes` is empty if we may not list them, and `isolation` is how things are now.
pub fn problems(spec: &SeedSpec, nodes: &[Node], isolation: Isolation) -> Vec<Problem> {
    let Some(admission) = &spec.admission else {
        return vec![Problem::new(
            "an earlier release made it, so it has no password, and whoever reaches its port can read every image",
        )];
    };
    let checked = if spec.needs_node_addresses() { nodes } else { &[] };
    let is_admitted = |node: &&Node| {
        admission.nodes.get(&node.name).is_some_and(|own| node.sources().all(|address| own.contains(&address)))
    };
    let refused = checked.iter().filter(|node| !is_admitted(node)).map(|node| node.name.clone());
    let gone =
        admission.nodes.keys().filter(|name| !checked.is_empty() && checked.iter().all(|node| node.name != **name));
    let listed = [
        Problem::new("it does not admit these nodes yet, so they cannot pull").details(refused),
        Problem::new("it still admits the addresses of nodes that have left").details(gone.cloned()),
    ];
    let is_blocked = spec.may_have_network_policy && !spec.is_pinned() && isolation != admission.isolation;
    let others = [
        is_blocked.then(|| {
            Problem::new("the NetworkPolicies of its namespace have changed, and its own no longer fits them")
        }),
        admission.has_old_password.then(|| Problem::new("its old password still works")),
    ];
    listed.into_iter().filter(|own| !own.details.is_empty()).chain(others.into_iter().flatten()).collect()
}
