//! What could harm a seed that is healthy now. No I/O.

use super::budget::needs_budget;
use super::drain::needs_hold;
use crate::access::peers;
use crate::model::{Node, Relays, Route, SeedSpec};
use crate::placement::replicas::USUAL_FOR_A_STREAM;
use ociseed_base::count;
use serde::Serialize;

/// Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Risk {
    pub kind: RiskKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RiskKind {
    Port,
    Drain,
    Replicas,
    Keys,
    /// A kubelet may evict a relay.
    Eviction,
    Peers,
    /// A new node needs an image from the seed before it can reach the seed.
    Circle,
    /// Nodes get replaced, and nothing runs `repair` then.
    Nodes,
}

impl RiskKind {
    /// Whether it comes of nodes that have joined or left, so that a `repair` may end it.
    pub fn follows_the_nodes(self) -> bool {
        matches!(self, Self::Replicas | Self::Peers)
    }
}

/// Those that come of a safeguard that the seed lacks.
pub fn of_safeguards(spec: &SeedSpec) -> Vec<Risk> {
    let mut risks = Vec::new();
    if spec.route() != Route::NodePort
        && let Some(reason) = spec.safeguards.port_reservation.reason()
    {
        let port = spec.port;
        let message = format!(
            "port {port} is not reserved, so a NodePort Service on it could serve or break every pull: {reason}"
        );
        risks.push(Risk { kind: RiskKind::Port, message });
    }
    if needs_hold(spec)
        && let Some(reason) = spec.safeguards.drain_hold.reason()
    {
        let message = format!(
            "nothing holds a drain of the node with the only copy, so run `repair` once another has joined: {reason}"
        );
        risks.push(Risk { kind: RiskKind::Drain, message });
    }
    risks
}

/// `nodes` is empty if we may not list them.
pub fn risks(spec: &SeedSpec, nodes: &[Node]) -> Vec<Risk> {
    let mut risks = of_safeguards(spec);
    if needs_budget(spec) && !spec.safeguards.may_have_budget() {
        let message = "it has no PodDisruptionBudget, so a drain does not wait for its last full replica".into();
        risks.push(Risk { kind: RiskKind::Drain, message });
    }
    let usual = if spec.is_stream() { USUAL_FOR_A_STREAM } else { 1 };
    let wanted = spec.settings.replicas.unwrap_or(usual);
    let usable = nodes.iter().filter(|node| node.is_alive_linux() && spec.settings.nodes.includes(node)).count();
    if spec.replicas < wanted && usable > spec.replicas as usize {
        let has = count(spec.replicas as usize, "replica");
        let message =
            format!("it has {has} and not {wanted}, although there are more nodes; `repair` tries to add one");
        risks.push(Risk { kind: RiskKind::Replicas, message });
    }
    if spec.settings.has_unknown_keys {
        let message =
            "its keys were lost with its record, so `add` refuses until it is told them, or `--no-keys`".into();
        risks.push(Risk { kind: RiskKind::Keys, message });
    }
    if spec.self_repair.is_none() && !spec.is_rendered && nodes.iter().any(|node| node.gets_replaced) {
        let message = "this cluster's nodes get replaced, and a new one may need a `repair` before it can pull; \
                       with `add --self-repair` the cluster runs that by itself";
        risks.push(Risk { kind: RiskKind::Nodes, message: message.into() });
    }
    if let Some(relays) = &spec.relays {
        risks.extend(of_the_relays(spec, relays, nodes));
    }
    risks
}

fn of_the_relays(spec: &SeedSpec, relays: &Relays, nodes: &[Node]) -> Vec<Risk> {
    let mut risks = Vec::new();
    if !relays.are_critical && spec.settings.policy.priority_class.is_none() {
        let message = "its relays have no priority class, so a node that is short of disk may evict its own first; \
                       `repair` makes them critical where admission allows that, and --priority-class names another class";
        risks.push(Risk { kind: RiskKind::Eviction, message: message.into() });
    }
    if peers::are_running_out(relays, nodes) {
        let message = "half or more of the nodes through which a new node gets its network plugin from the seed have left; \
                       `repair` chooses others";
        risks.push(Risk { kind: RiskKind::Peers, message: message.into() });
    }
    risks
}
