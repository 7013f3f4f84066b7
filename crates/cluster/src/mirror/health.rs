//! What `status` says of a mirror. `nodes` is empty wherever we may not list them.

use super::plan::{APPLY_SETTINGS, RELOAD_CRIO};
use crate::model::{Component, Ledger, Node, Running, SeedSpec};
use crate::pods::diagnose;
use ociseed_base::Problem;
use ociseed_kube::{Kind, Object, PodState};
use ociseed_node::runtime::Runtime;

/// The live nodes on which a mirror waits for the operator, and that have not pulled through it yet.
pub fn unproved(running: &Running, nodes: &[Node]) -> Option<Problem> {
    let ledger = running.ledger.as_ref()?;
    let is_live = |name: &&String| nodes.is_empty() || nodes.iter().any(|node| node.name == **name && !node.is_down());
    Problem::new("no pull through the mirror has worked yet on these nodes")
        .details(ledger.unproved.iter().filter(is_live).cloned())
        .hint(if ledger.is_manual { APPLY_SETTINGS } else { RELOAD_CRIO })
        .if_it_has_details()
}

/// `repair` fixes each of these.
pub fn problems(spec: &SeedSpec, running: &Running, nodes: &[Node]) -> Vec<Problem> {
    let writes_files = spec.mirror.as_ref().is_some_and(|mirror| !mirror.is_manual);
    let mut problems = Vec::new();
    match &running.ledger {
        Some(ledger) if !ledger.is_manual => problems.extend(unmirrored(spec, ledger, running, nodes)),
        None if writes_files => problems.extend(unmirrored(spec, &Ledger::default(), running, nodes)),
        _ => {}
    }
    let is_joiner = |object: &Object| object.kind == Kind::DaemonSet && Component::Joiner.includes(&object.metadata);
    let may_have_joiners =
        running.inventory.hidden.contains(&Kind::DaemonSet) || running.inventory.objects.values().any(is_joiner);
    if writes_files && !may_have_joiners {
        problems
            .push(Problem::new("nodes that join later would not get the mirror, since its DaemonSet for them is gone"));
    }
    problems
}

/// The live nodes that should have the mirror's block, and on which no writer or joiner is known to have run.
fn unmirrored(spec: &SeedSpec, ledger: &Ledger, running: &Running, nodes: &[Node]) -> Option<Problem> {
    if !ledger.restoring.is_empty() {
        let message = "some nodes may not have the mirror, since a run was cut short while it took that off them";
        return Some(Problem::new(message).details(ledger.restoring.iter().cloned()));
    }
    let is_meant = |node: &&Node| {
        node.is_alive_linux()
            && Runtime::of(&node.runtime).is_some()
            && spec.mirror.as_ref().is_none_or(|mirror| mirror.nodes.includes(node))
            && spec.relays.as_ref().is_none_or(|relays| !relays.uncovered.contains_key(&node.name))
    };
    let mut problem = Problem::new("some nodes do not have the mirror");
    for node in nodes.iter().filter(is_meant) {
        let joiner = running.pods_of(Component::Joiner).find(|pod| pod.node() == Some(&node.name));
        if let Some(why) = joiner.and_then(diagnose::init_failure) {
            problem.details.push(format!("{}: {why}", node.name));
        } else if !ledger.nodes.contains_key(&node.name) {
            problem.details.push(node.name.clone());
        }
    }
    problem.if_it_has_details()
}
