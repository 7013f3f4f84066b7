//! What `status` says of a mirror. `nodes` is empty wherever we may not list them.

use super::plan::{APPLY_SETTINGS, RELOAD_CRIO};
use crate::model::{Component, Ledger, Node, Running, SeedSpec};
use crate::pods::diagnose;
use ociseed_base::Problem;
use ociseed_kube::{Kind, PodState};
use ociseed_node::runtime::Runtime;

/// The live nodes on which a mirror waits for the operator, and that have not pulled through it yet.
pub fn unproved(running: &Running, nodes: &[Node]) -> Option<Problem> {
    let ledger = running.ledger.as_ref()?;
    let is_live = |name: &&String| nodes.is_empty() || nodes.iter().any(|node| node.name == **name && !node.is_down());
    let problem = Problem::new("no pull through the mirror has worked yet on these nodes")
        .details(ledger.unproved.iter().filter(is_live).cloned())
        .hint(if ledger.is_manual { APPLY_SETTINGS } else { RELOAD_CRIO });
    (!problem.details.is_empty()).then_some(problem)
}

/// The live nodes that should have the mirror's block, and on which no writer or joiner is known to have run.
pub fn unmirrored(spec: &SeedSpec, running: &Running, nodes: &[Node]) -> Option<Problem> {
    let none = Ledger { is_manual: spec.mirror.as_ref().is_none_or(|mirror| mirror.is_manual), ..Ledger::default() };
    let ledger = running.ledger.as_ref().unwrap_or(&none);
    if ledger.is_manual {
        return None;
    }
    if !ledger.restoring.is_empty() {
        let message = "some nodes may not have the mirror, since a run was cut short while it took that off them";
        return Some(Problem::new(message).details(ledger.restoring.iter().cloned()));
    }
    let failure = |node: &Node| {
        diagnose::init_failure(running.pods_of(Component::Joiner).find(|pod| pod.node() == Some(&node.name))?)
    };
    let lacks = |node: &&Node| {
        let is_meant = node.is_alive_linux()
            && Runtime::of(&node.runtime).is_some()
            && spec.mirror.as_ref().is_none_or(|own| own.nodes.includes(node))
            && spec.relays.as_ref().is_none_or(|own| !own.uncovered.contains_key(&node.name));
        is_meant && (!ledger.nodes.contains_key(&node.name) || failure(node).is_some())
    };
    let line = |node: &Node| failure(node).map_or(node.name.clone(), |why| format!("{}: {why}", node.name));
    let problem = Problem::new("some nodes do not have the mirror").details(nodes.iter().filter(lacks).map(line));
    (!problem.details.is_empty()).then_some(problem)
}

/// For a mirror that a run has set up, but that has lost what gives it to later nodes.
pub fn without_joiners(spec: &SeedSpec, running: &Running) -> Option<Problem> {
    let is_due =
        spec.mirror.as_ref().is_some_and(|own| !own.is_manual) && !running.inventory.hidden.contains(&Kind::DaemonSet);
    let has_some = running
        .inventory
        .objects
        .values()
        .any(|own| own.kind == Kind::DaemonSet && Component::Joiner.includes(&own.metadata));
    (is_due && !has_some)
        .then(|| Problem::new("nodes that join later would not get the mirror, since its DaemonSet for them is gone"))
}
