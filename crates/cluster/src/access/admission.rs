//! Which nodes a seed admits by their addresses, and what `status` says of that.

use crate::model::{Admission, Command, Isolation, Node, NodeAddresses, Observed, Purpose, Route, SeedSpec, Settings};
use ociseed_base::Problem;

pub fn admission(route: Route, command: &Command, settings: &Settings, observed: &Observed) -> Admission {
    let old = observed.running.finished_spec().and_then(|old| old.admission.as_ref());
    let mut admission = Admission {
        isolation: observed.isolation,
        has_old_password: old.is_some() && matches!(command, Command::Add { changes_password: true, .. }),
        may_have_network_policy: observed.rights.allow(Purpose::NetworkPolicy),
        ..Default::default()
    };
    if !admission.goes_by_addresses(route, settings) {
        return admission;
    }
    let learned = match old {
        Some(old) if old.has_learned => old.nodes.clone(),
        _ => NodeAddresses::new(),
    };
    admission.has_learned = !learned.is_empty();
    let Some(nodes) = &observed.nodes else { return Admission { nodes: learned, ..admission } };
    for node in nodes {
        let mut addresses = learned.get(&node.name).cloned().unwrap_or_default();
        addresses.extend(node.sources());
        admission.nodes.insert(node.name.clone(), addresses);
    }
    admission
}

/// `spec`, which then also admits the `learned` addresses.
pub fn with_learned(spec: &SeedSpec, learned: &NodeAddresses) -> SeedSpec {
    let Some(mut admission) = spec.admission.clone() else { return spec.clone() };
    for (node, addresses) in learned {
        admission.nodes.entry(node.clone()).or_default().extend(addresses);
        admission.has_learned = true;
    }
    SeedSpec { admission: Some(admission), ..spec.clone() }
}

/// `repair` fixes each of these. `nodes` is empty if we may not list them, and `isolation` is how things are now.
pub fn problems(spec: &SeedSpec, nodes: &[Node], isolation: Isolation) -> Vec<Problem> {
    let Some(admission) = &spec.admission else {
        let message =
            "an earlier release made it, so it has no password, and whoever reaches its port can read every image";
        return vec![Problem::new(message)];
    };
    let mut problems = Vec::new();
    if spec.needs_node_addresses() && !nodes.is_empty() {
        let is_admitted = |node: &Node| {
            admission
                .nodes
                .get(&node.name)
                .is_some_and(|admitted| node.sources().all(|address| admitted.contains(&address)))
        };
        let refused = nodes.iter().filter(|node| !is_admitted(node)).map(|node| node.name.clone());
        problems.extend(
            Problem::new("it does not admit these nodes yet, so they cannot pull").details(refused).if_it_has_details(),
        );
        let gone = admission.nodes.keys().filter(|name| nodes.iter().all(|node| node.name != **name)).cloned();
        problems.extend(
            Problem::new("it still admits the addresses of nodes that have left").details(gone).if_it_has_details(),
        );
    }
    if admission.may_have_network_policy && !spec.is_pinned() && isolation != admission.isolation {
        problems
            .push(Problem::new("the NetworkPolicies of its namespace have changed, and its own no longer fits them"));
    }
    if admission.has_old_password {
        problems.push(Problem::new("its old password still works"));
    }
    problems
}
