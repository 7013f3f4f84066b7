//! What could harm a seed that is healthy now. No I/O.

use super::budget::needs_budget;
use super::drain::needs_hold;
use crate::model::{Node, Route, SeedSpec};
use crate::placement::replicas::USUAL_FOR_A_STREAM;
use ociseed_base::count;
use serde::Serialize;

/// Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Risk {
    /// `port`, `drain`, `replicas` or `keys`.
    pub kind: &'static str,
    pub message: String,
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
        risks.push(Risk { kind: "port", message });
    }
    if needs_hold(spec)
        && let Some(reason) = spec.safeguards.drain_hold.reason()
    {
        let message = format!(
            "nothing holds a drain of the node with the only copy, so run `repair` once another has joined: {reason}"
        );
        risks.push(Risk { kind: "drain", message });
    }
    risks
}

/// `nodes` is empty if we may not list them.
pub fn risks(spec: &SeedSpec, nodes: &[Node]) -> Vec<Risk> {
    let mut risks = of_safeguards(spec);
    if needs_budget(spec) && !spec.safeguards.may_have_budget() {
        let message = "it has no PodDisruptionBudget, so a drain does not wait for its last full replica".into();
        risks.push(Risk { kind: "drain", message });
    }
    let usual = if spec.is_stream() { USUAL_FOR_A_STREAM } else { 1 };
    let wanted = spec.settings.replicas.unwrap_or(usual);
    let usable = nodes.iter().filter(|node| node.is_alive_linux() && spec.settings.nodes.includes(node)).count();
    if spec.replicas < wanted && usable > spec.replicas as usize {
        let has = count(spec.replicas as usize, "replica");
        let message =
            format!("it has {has} and not {wanted}, although there are more nodes; `repair` tries to add one");
        risks.push(Risk { kind: "replicas", message });
    }
    if spec.settings.has_unknown_keys {
        let message =
            "its keys were lost with its record, so `add` refuses until it is told them, or `--no-keys`".into();
        risks.push(Risk { kind: "keys", message });
    }
    risks
}
