//! Tells why a pod of ours is stuck, from its status, its events and the injector's last error.

mod container;
mod events;
mod webhook;

pub use container::{FORCED_PULL, init_failure, last_words};
pub use events::workload;
pub use webhook::from_webhook;

use crate::model::{Component, Failure, Fault, Node, OwnPod, Running, Seed, mutation};
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_base::Problem;
use ociseed_kube::PodState;
use std::collections::BTreeSet;
use std::time::Duration;

/// A kubelet acknowledges a pod at once, but the API shows a dead node as ready for almost a minute.
pub const KUBELET_PATIENCE: Duration = Duration::from_secs(25);

const MORE_MEMORY: &str = "raise the limit, as in --limits memory=128Mi";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    pub failure: Failure,
    /// How long it must last before we believe it.
    pub patience: Duration,
}

impl Stuck {
    fn new(fault: Fault, message: impl Into<String>, hint: &str) -> Self {
        Self { failure: Failure::new(fault, Problem::new(message).hint(hint)), patience: Duration::ZERO }
    }

    /// For a fault that may pass by itself.
    fn after_seconds(self, seconds: u64) -> Self {
        Self { patience: Duration::from_secs(seconds), ..self }
    }
}

pub fn silent_kubelet() -> Stuck {
    let stuck = Stuck::new(Fault::SilentNode, "its kubelet does not answer", "check that the node is up");
    Stuck { patience: KUBELET_PATIENCE, ..stuck }
}

/// `events` are those of the namespace. `None` means that nothing is known to be wrong.
pub fn pod(seed: &Seed, pod: &Pod, events: &[&Event]) -> Option<Stuck> {
    if pod.is_ready() || pod.is_terminating() {
        return None;
    }
    let mut stuck = events::from_claims(pod, events)
        .or_else(|| from_pod_status(pod))
        .or_else(|| from_scheduler(pod))
        .or_else(|| from_silence(pod))
        .or_else(|| from_webhook(seed, pod, events))
        .or_else(|| container::from_init_containers(pod))
        .or_else(|| container::from_container(seed, pod))
        .or_else(|| events::from_kubelet(seed, pod, events))?;
    stuck.failure.node = pod.node().map(String::from);
    Some(stuck)
}

/// A line for each pod of these components that is not ready. A node that is down pulls nothing, so its pods do not count.
pub fn unready_pods(seed: &Seed, running: &Running, nodes: &[Node], components: &[Component]) -> BTreeSet<String> {
    let down: BTreeSet<&str> = nodes.iter().filter(|node| node.is_down()).map(|node| node.name.as_str()).collect();
    let mut lines = BTreeSet::new();
    for unready in components.iter().flat_map(|component| running.pods_of(*component)).filter(|pod| !pod.is_ready()) {
        if running.is_stranded(unready) || unready.node().is_some_and(|node| down.contains(node)) {
            continue;
        }
        let why = pod(seed, unready, &[]).map_or("it is not ready".into(), |stuck| stuck.failure.problem.message);
        lines.insert(format!("{}: {why}", unready.node().unwrap_or(unready.name())));
    }
    lines
}

fn from_pod_status(pod: &Pod) -> Option<Stuck> {
    let status = pod.status.as_ref()?;
    let reason = status.reason.as_deref()?;
    let message = status.message.as_deref().unwrap_or_default();
    if reason == "Evicted" {
        let evicted = format!("it was evicted: {message}");
        if message.contains("exceeds the") || message.contains("exceeded its") {
            return Some(Stuck::new(Fault::Pod, evicted, "raise the limit, as in --limits ephemeral-storage=10Gi"));
        }
        return Some(Stuck::new(Fault::Node, evicted, "free that resource on the node, or use --priority-class"));
    }
    if pod.phase() != Some("Failed") {
        return None;
    }
    let refused = format!("the kubelet refused it ({reason}): {message}");
    Some(Stuck::new(Fault::Node, refused, "choose another node with --node"))
}

fn from_scheduler(pod: &Pod) -> Option<Stuck> {
    let condition = pod.condition("PodScheduled")?;
    if condition.reason.as_deref() != Some("Unschedulable") {
        return None;
    }
    let reason = condition.message.as_deref().unwrap_or_default();
    let fault = Fault::Unschedulable { by_taint: reason.contains("taint") };
    // A volume that is bound at once takes its provisioner a while to make.
    let seconds = if reason.contains("unbound immediate") { 120 } else { 5 };
    let hint = "check --node, --selector and --requests against the nodes";
    Some(Stuck::new(fault, format!("it cannot be scheduled: {reason}"), hint).after_seconds(seconds))
}

fn from_silence(pod: &Pod) -> Option<Stuck> {
    let is_silent = pod.node().is_some() && (!pod.is_acknowledged() || pod.has_lost_its_node());
    is_silent.then(silent_kubelet)
}

/// For when the time is up and nothing is known to be wrong.
pub fn timed_out(pods: &[&Pod], events: &[&Event], patience: Duration) -> Failure {
    let late = |state: &str| {
        Problem::new(format!("it was not ready within {}: {state}", humantime::format_duration(patience)))
            .hint("raise --timeout, or pass --keep-on-failure and look at the pod")
    };
    let Some(pod) = pods.iter().find(|pod| !pod.is_ready()) else {
        return Failure::new(Fault::Pod, late("no pod was created; is the controller manager running?"));
    };
    let mut problem = late(&describe_state(pod));
    problem.details.extend(events::last_warning(pod, events));
    for change in mutation::of(pod) {
        let detail = format!("a webhook gave it the container {} with the image {}", change.container, change.image);
        problem.details.push(detail);
    }
    Failure::new(Fault::Pod, problem).on(pod.node().map(String::from))
}

fn describe_state(pod: &Pod) -> String {
    let name = pod.name();
    if pod.node().is_none() {
        return format!("pod {name} was not scheduled; is the scheduler running?");
    }
    if pod.state().is_none() {
        return format!("the kubelet has not reported on pod {name}");
    }
    match pod.waiting() {
        Some((reason, _)) => format!("pod {name} is {reason}"),
        None => format!("pod {name} is running, but not ready"),
    }
}

#[cfg(test)]
mod tests;
