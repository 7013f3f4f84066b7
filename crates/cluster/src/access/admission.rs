//! Which nodes a seed admits by their addresses, and what `status` says of that.

use crate::model::{
    Admission, Command, Isolation, Node, NodeAddresses, Observed, Purpose, Request, Route, SeedSpec, Settings,
    digest_of,
};
use ociseed_base::Problem;
use std::collections::BTreeSet;

pub fn admission(route: Route, request: &Request, settings: &Settings, observed: &Observed) -> Admission {
    let old = observed.running.finished_spec().and_then(|old| old.admission.as_ref());
    // Only a person knows whether all copies of the Secret have the new password.
    let has_old_password = match old {
        Some(old) if request.is_by_the_watch() => old.has_old_password,
        Some(_) => matches!(request.command, Command::Add { changes_password: true, .. }),
        None => false,
    };
    let mut admission = Admission {
        isolation: observed.isolation,
        has_old_password,
        has_tls: true,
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
        problems.extend(of_the_addresses(admission, nodes));
    }
    if admission.may_have_network_policy && !spec.is_pinned() && isolation != admission.isolation {
        problems
            .push(Problem::new("the NetworkPolicies of its namespace have changed, and its own no longer fits them"));
    }
    problems
}

fn of_the_addresses(admission: &Admission, nodes: &[Node]) -> Vec<Problem> {
    let present: BTreeSet<&String> = nodes.iter().map(|node| &node.name).collect();
    if let Some(omitted) = &admission.omitted_nodes {
        if *omitted == digest_of(present.into_iter()) {
            return Vec::new();
        }
        return vec![Problem::new("nodes have joined or left, and it still admits the addresses of the old ones")];
    }
    let is_admitted = |node: &&Node| {
        let Some(admitted) = admission.nodes.get(&node.name) else { return false };
        node.sources().all(|address| admitted.contains(&address))
    };
    let refused = nodes.iter().filter(|node| !is_admitted(node)).map(|node| node.name.clone());
    let gone = admission.nodes.keys().filter(|name| !present.contains(name)).cloned();
    let problems = [
        Problem::new("it does not admit these nodes yet, so their pulls may fail").details(refused),
        Problem::new("it still admits the addresses of nodes that have left").details(gone),
    ];
    problems.into_iter().filter_map(Problem::if_it_has_details).collect()
}
