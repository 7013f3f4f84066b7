//! Says why a pod of ours is stuck, from its status, its events and its last words. No I/O.

use super::api::ApiError;
use super::survey::pods::PodFacts;
use crate::problem::Problem;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Event, Pod};
use std::time::Duration;

/// What to change for the next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Carrier,
    Node,
    /// The scheduler found no node.
    Scheduling,
    /// Pods on the host network may still start.
    PodNetwork,
    /// A folder of the node that it mounts is not there.
    NoFolder,
    /// Another attempt would end the same way.
    Everywhere,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    pub blame: Blame,
    pub problem: Problem,
    /// How long it must last before we believe it.
    pub patience: Duration,
}

impl Stuck {
    pub fn on_node(problem: Problem) -> Self {
        Self { blame: Blame::Node, problem, patience: Duration::ZERO }
    }
}

/// A kubelet acknowledges a pod at once, but the API shows a dead node as ready for almost a minute.
pub const KUBELET_PATIENCE: Duration = Duration::from_secs(25);

/// The same chunks have then been missing for 3.5 seconds.
const LASTING_MOUNT_FAILURES: i32 = 4;

fn stuck(blame: Blame, message: impl Into<String>, hint: &str) -> Stuck {
    Stuck { blame, problem: Problem::new(message).hint(hint), patience: Duration::ZERO }
}

fn after(seconds: u64, stuck: Stuck) -> Stuck {
    Stuck { patience: Duration::from_secs(seconds), ..stuck }
}

const OTHER_CARRIER: &str = "name another image that the node has with --carrier IMAGE";
pub const FORCED_PULL: &str = "AlwaysPullImages or another policy forces a pull: lift it for this namespace, \
                               use a --carrier that can be pulled, or seed the nodes with `ociseed bootstrap`";
const MORE_MEMORY: &str = "raise the limit, as in --limits memory=128Mi";

/// `events` are the namespace's warnings. `None` means that nothing is known to be wrong.
pub fn pod<'a>(pod: &Pod, events: impl Iterator<Item = &'a Event>) -> Option<Stuck> {
    if pod.is_ready() || pod.is_terminating() {
        return None;
    }
    let silence = || {
        let silent = stuck(Blame::Node, "its kubelet does not answer", "check that the node is up");
        (pod.node().is_some() && !pod.is_acknowledged()).then_some(Stuck { patience: KUBELET_PATIENCE, ..silent })
    };
    from_pod_status(pod).or_else(silence).or_else(|| from_container(pod)).or_else(|| {
        let mut own = events.filter(|event| event.involved_object.uid == pod.metadata.uid);
        own.find_map(from_event).filter(|_| pod.state().is_none_or(|state| state.waiting.is_some()))
    })
}

/// For a workload whose controller cannot create its pod. Its ReplicaSets bear its name and a hash.
pub fn workload<'a>(name: &str, mut events: impl Iterator<Item = &'a Event>) -> Option<Stuck> {
    let is_about = |own: &str| own == name || own.rsplit_once('-').is_some_and(|(stem, _)| stem == name);
    let event = events.find(|event| {
        event.reason.as_deref() == Some("FailedCreate") && event.involved_object.name.as_deref().is_some_and(is_about)
    })?;
    let message = event.message.as_deref().unwrap_or_default();
    Some(after(5, Stuck { blame: Blame::Everywhere, problem: refusal(message), patience: Duration::ZERO }))
}

/// The problem, if `error` is the API server saying no.
pub fn refusal_in(error: &anyhow::Error) -> Option<Problem> {
    error.downcast_ref::<ApiError>().filter(|error| error.is_refusal()).map(|error| refusal(&error.to_string()))
}

/// `error`, with a hint if it is a refusal.
pub fn explained(error: &anyhow::Error) -> Problem {
    refusal_in(error).unwrap_or_else(|| Problem::new(format!("{error:#}")))
}

/// What admission said, with the flag that answers it.
pub fn refusal(message: &str) -> Problem {
    let hints = [
        ("exceeded quota", "raise the quota, or ask for less with --requests and --limits"),
        ("failed quota", "state what the quota asks for with --requests and --limits"),
        ("usage per ", "stay within the LimitRange with --requests and --limits"),
        ("limit to request ratio", "stay within the LimitRange with --requests and --limits"),
        ("PriorityClass", "name a class that exists with --priority-class"),
        ("already allocated", "image names contain the port, so choose a free one with --port"),
        ("valid range", "choose a port in that range with --port"),
        ("denied", "--label, --annotation, --priority-class, --requests and --limits add what a policy demands"),
    ];
    let hint = hints.iter().find(|(sign, _)| message.contains(sign));
    hint.into_iter().fold(Problem::new(message), |problem, (_, hint)| problem.hint(*hint))
}

/// containerd repeats the image's name three times before it says what went wrong.
pub fn pull_cause(message: &str) -> &str {
    message.rsplit_once("\": ").map_or(message, |(_, cause)| cause)
}

fn from_pod_status(pod: &Pod) -> Option<Stuck> {
    let status = pod.status.as_ref()?;
    let message = status.message.as_deref().unwrap_or_default();
    match status.reason.as_deref() {
        Some("Evicted") if message.contains("exceeds the") || message.contains("exceeded its") => Some(stuck(
            Blame::Everywhere,
            format!("it was evicted: {message}"),
            "raise the limit, as in --limits ephemeral-storage=10Gi",
        )),
        Some("Evicted") => Some(stuck(
            Blame::Node,
            format!("it was evicted: {message}"),
            "free that resource on the node, or use --priority-class",
        )),
        Some(reason) if pod.phase() == Some("Failed") => Some(stuck(
            Blame::Node,
            format!("the kubelet refused it ({reason}): {message}"),
            "choose another node with --node",
        )),
        _ => {
            let unplaced = pod
                .condition("PodScheduled")
                .filter(|condition| condition.reason.as_deref() == Some("Unschedulable"))?;
            let message = format!("it cannot be scheduled: {}", unplaced.message.as_deref().unwrap_or_default());
            Some(after(
                5,
                stuck(Blame::Scheduling, message, "check --node, --selector and --requests against the nodes"),
            ))
        }
    }
}

fn from_container(pod: &Pod) -> Option<Stuck> {
    let carrier = pod.carrier().unwrap_or_default();
    let ended = pod.state()?.terminated.as_ref();
    let ended_before = || pod.container()?.last_state.as_ref()?.terminated.as_ref().filter(|_| !pod.is_running());
    if let Some(ended) = ended.or_else(ended_before).filter(|ended| ended.exit_code != 0) {
        return Some(from_exit(ended, carrier));
    }
    match pod.waiting()? {
        ("ErrImageNeverPull", _) => Some(stuck(
            Blame::Carrier,
            format!("the carrier {carrier} is not on the node, or needs a pull secret"),
            "name another image with --carrier IMAGE, or its Secret with --pull-secret NAME",
        )),
        ("ErrImagePull" | "ImagePullBackOff", message) => Some(stuck(
            Blame::Carrier,
            format!("the node tried to pull the carrier {carrier}: {}", pull_cause(message)),
            FORCED_PULL,
        )),
        (
            "InvalidImageName"
            | "ImageInspectError"
            | "CreateContainerConfigError"
            | "CreateContainerError"
            | "RunContainerError",
            message,
        ) => Some(from_words(message, carrier)),
        _ => None,
    }
}

fn from_exit(ended: &ContainerStateTerminated, carrier: &str) -> Stuck {
    let words = ended.message.as_deref().unwrap_or_default().lines().rfind(|line| !line.trim().is_empty());
    match (ended.reason.as_deref(), words) {
        (Some("OOMKilled"), _) => stuck(Blame::Everywhere, "it ran out of memory", MORE_MEMORY),
        (_, Some(words)) => from_words(words, carrier),
        (_, None) => stuck(
            Blame::Node,
            format!("the injector ended with status {} and no message", ended.exit_code),
            "look at the node's kernel log",
        ),
    }
}

/// `words` are the injector's own last line, or the runtime's reason for not starting it.
fn from_words(words: &str, carrier: &str) -> Stuck {
    let says = |sign: &str| words.to_lowercase().contains(sign);
    match words.strip_prefix("error: ") {
        Some(own) if says("disk is full") => {
            stuck(Blame::Node, own, "free some disk on the node, or choose another with --node")
        }
        Some(own) if says("cannot listen") => {
            stuck(Blame::Everywhere, own, "something on the node has that port: choose another with --port")
        }
        Some(own) if says("permission denied") => {
            stuck(Blame::Node, own, "SELinux may deny the pod its volumes: look for AVC denials on the node")
        }
        Some(own) => {
            stuck(Blame::Everywhere, own, "the payload in the cluster is damaged: run `ociseed down`, then `up` again")
        }
        None if says("exec format error") => stuck(
            Blame::Node,
            format!("the injector is for another architecture than the node's: {words}"),
            "check the node's kubernetes.io/arch label, --arch and --injector",
        ),
        None if says("permission denied") => stuck(
            Blame::Node,
            format!("the node will not run a program from a ConfigMap: {words}"),
            "the kubelet's folder may be mounted noexec, or SELinux may deny it: check `findmnt -T /var/lib/kubelet` and the audit log",
        ),
        None if says("oom-killed") || says("memory limit") || says("cannot allocate memory") => {
            stuck(Blame::Everywhere, format!("it ran out of memory: {words}"), MORE_MEMORY)
        }
        None => stuck(Blame::Carrier, format!("the carrier {carrier} cannot be used: {words}"), OTHER_CARRIER),
    }
}

fn from_event(event: &Event) -> Option<Stuck> {
    let message = event.message.as_deref().unwrap_or_default();
    match event.reason.as_deref()? {
        "FailedCreatePodSandBox" if message.contains("sandbox image") => Some(stuck(
            Blame::Node,
            format!("the node lacks its sandbox image: {message}"),
            "no pod starts without it: import it on the node",
        )),
        "FailedCreatePodSandBox" if message.contains("OOM") || message.contains("memory") => {
            Some(stuck(Blame::Everywhere, format!("it ran out of memory: {message}"), MORE_MEMORY))
        }
        "FailedCreatePodSandBox" | "NetworkNotReady" if message.contains("network") => Some(after(
            5,
            stuck(
                Blame::PodNetwork,
                format!("it gets no network: {message}"),
                "mend the CNI, or use --expose host-network",
            ),
        )),
        "FailedCreatePodSandBox" => {
            Some(after(20, stuck(Blame::Node, message, "look at the container runtime's log on the node")))
        }
        "FailedMount" if message.contains("hostPath type check failed") => Some(stuck(
            Blame::NoFolder,
            message.rsplit(": ").next().unwrap_or(message),
            "name the folder of the runtime's registry files with --mirror-dir; k3s, RKE2 and others keep it elsewhere",
        )),
        "FailedMount" if message.contains("no space left") => {
            Some(stuck(Blame::Node, format!("the disk is full: {message}"), "free some disk on the node"))
        }
        // These come and go while the last chunks arrive, or while a kubelet fetches hundreds.
        "FailedMount" if message.contains("not found") && event.count >= Some(LASTING_MOUNT_FAILURES) => {
            Some(after(30, stuck(Blame::Everywhere, message, "run `ociseed up` again to restore it")))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    fn diagnosis(status: Value, event: Option<(&str, &str)>) -> Option<Stuck> {
        let spec = json!({"containers": [{"name": "injector", "image": "a.io/c:1"}]});
        let event = event.map(|(reason, message)| json!({"metadata": {}, "involvedObject": {"uid": "u"}, "reason": reason, "message": message}));
        let events: Vec<Event> = event.into_iter().map(|event| from_value(event).unwrap()).collect();
        pod(&from_value(json!({"metadata": {"uid": "u"}, "spec": spec, "status": status})).unwrap(), events.iter())
    }

    fn container(state: Value) -> Value {
        json!({"containerStatuses": [{"name": "injector", "state": state}]})
    }

    fn ended(reason: &str, message: &str) -> Value {
        container(json!({"terminated": {"exitCode": 1, "reason": reason, "message": message}}))
    }

    #[test]
    fn a_missing_chunk_counts_only_once_it_lasts() {
        let blame = |count: i32| {
            let event = json!({"metadata": {}, "involvedObject": {}, "reason": "FailedMount", "count": count,
                "message": "configmap \"seed-chunk-0\" not found"});
            from_event(&from_value(event).unwrap()).map(|stuck| stuck.blame)
        };
        assert_eq!([1, 3, 4].map(blame), [None, None, Some(Blame::Everywhere)]);
    }

    #[test]
    fn each_way_of_being_stuck_has_its_cause_and_a_hint() {
        let creating = || container(json!({"waiting": {"reason": "ContainerCreating"}}));
        for (status, event, blame, words) in [
            (
                ended("Error", "exec /seed/bin/ociseed-injector: exec format error\n"),
                None,
                Blame::Node,
                "another architecture",
            ),
            (
                ended("StartError", "exec: \"/seed/bin/ociseed-injector\": permission denied"),
                None,
                Blame::Node,
                "noexec",
            ),
            (ended("Error", "error: cannot write /seed/data/blobs: Permission denied"), None, Blame::Node, "SELinux"),
            (ended("OOMKilled", ""), None, Blame::Everywhere, "--limits memory"),
            (ended("Error", "error: chunk-000002 is corrupt"), None, Blame::Everywhere, "chunk-000002 is corrupt"),
            (ended("StartError", "mkdir /seed: not a directory"), None, Blame::Carrier, "a.io/c:1 cannot be used"),
            (
                container(json!({"waiting": {"reason": "ErrImageNeverPull"}})),
                None,
                Blame::Carrier,
                "is not on the node",
            ),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "low on ephemeral-storage"}),
                None,
                Blame::Node,
                "evicted",
            ),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "Container injector exceeded its local limit"}),
                None,
                Blame::Everywhere,
                "--limits ephemeral-storage",
            ),
            (
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}),
                None,
                Blame::Scheduling,
                "scheduled",
            ),
            (
                creating(),
                Some(("FailedCreatePodSandBox", "failed to setup network for sandbox")),
                Blame::PodNetwork,
                "host-network",
            ),
        ] {
            let stuck = diagnosis(status, event).unwrap();
            assert!(
                stuck.blame == blame && stuck.problem.to_string().contains(words) && !stuck.problem.hints.is_empty(),
                "{stuck:?}"
            );
        }
        assert_eq!(diagnosis(creating(), Some(("FailedMount", "failed to sync configmap cache"))), None);
        assert_eq!(diagnosis(container(json!({"running": {}})), Some(("FailedCreatePodSandBox", "network"))), None);
    }
}
