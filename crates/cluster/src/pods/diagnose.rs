//! Classifies a stuck pod of ours by its status, its events and its last words.

use super::admission;
use super::pulls::PullError;
use crate::model::{Failure, Fault, Mutation, OwnPod, Result, Seed, mutation};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Event, Pod};
use ociseed_base::Problem;
use ociseed_kube::{PodState, Refusal};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    pub failure: Failure,
    /// How long it must last before we believe it.
    pub patience: Duration,
}

/// A kubelet acknowledges a pod at once, but the API shows a dead node as ready for almost a minute.
pub const KUBELET_PATIENCE: Duration = Duration::from_secs(25);

fn stuck(fault: Fault, message: impl Into<String>, hint: &str) -> Stuck {
    Stuck { failure: Failure::new(fault, Problem::new(message).hint(hint)), patience: Duration::ZERO }
}

fn after(seconds: u64, stuck: Stuck) -> Stuck {
    Stuck { patience: Duration::from_secs(seconds), ..stuck }
}

const OTHER_CARRIER: &str = "name another image that the node has with --carrier IMAGE";
pub const FORCED_PULL: &str = "AlwaysPullImages or another policy forces a pull: lift it for this namespace, \
                               use a --carrier that can be pulled, or seed the nodes with `ociseed bootstrap`";
const KILLED: &str = "the kubelet starts it again; if that repeats, look at the node's kernel log";
const MORE_MEMORY: &str = "raise the limit, as in --limits memory=128Mi";

pub fn silent_kubelet() -> Stuck {
    Stuck {
        patience: KUBELET_PATIENCE,
        ..stuck(Fault::SilentNode, "its kubelet does not answer", "check that the node is up")
    }
}

/// `events` are the namespace's. `None` means that nothing is known to be wrong.
pub fn pod(seed: &Seed, pod: &Pod, events: &[&Event]) -> Option<Stuck> {
    if pod.is_ready() || pod.is_terminating() {
        return None;
    }
    let is_silent = pod.node().is_some() && (!pod.is_acknowledged() || pod.has_lost_its_node());
    let from_events = || {
        let mut own = events.iter().filter(|event| event.involved_object.uid == pod.metadata.uid);
        own.find_map(|event| from_event(seed, event))
            .filter(|_| pod.state().is_none_or(|state| state.waiting.is_some()))
    };
    let mut stuck = from_claims(pod, events)
        .or_else(|| from_pod_status(pod))
        .or(is_silent.then(silent_kubelet))
        .or_else(|| from_webhook(seed, pod, events))
        .or_else(|| init_failure(pod).map(|why| after(20, stuck(Fault::Pod, why, "`kubectl describe pod` tells more"))))
        .or_else(|| from_container(seed, pod))
        .or_else(from_events)?;
    stuck.failure.node = pod.node().map(String::from);
    Some(stuck)
}

/// Why one of its init containers has failed, if one has and has not succeeded since.
pub fn init_failure(pod: &Pod) -> Option<String> {
    pod.status.as_ref()?.init_container_statuses.iter().flatten().find_map(|status| {
        let (state, image) = (status.state.as_ref()?, &status.image);
        let ended = state.terminated.as_ref().or_else(|| status.last_state.as_ref()?.terminated.as_ref());
        match state.waiting.as_ref().filter(|waiting| waiting.reason.as_ref().is_some_and(|own| own.contains("Image")))
        {
            Some(waiting) => Some(format!("{image}: {}", PullError::of(waiting.message.as_deref()?).cause)),
            None => ended
                .filter(|ended| ended.exit_code != 0)?
                .message
                .as_deref()
                .map(|words| words.trim().trim_start_matches("error: ").into()),
        }
    })
}

/// For a workload whose controller cannot create its pod. Its ReplicaSets bear its name and a hash.
pub fn workload(names: &[String], events: &[&Event]) -> Option<Stuck> {
    let is_about =
        |own: &str| names.iter().any(|name| own == name || own.rsplit_once('-').is_some_and(|(stem, _)| stem == name));
    // A StatefulSet says this while the claim or the pod that it replaces is still going, which passes.
    // Each run makes the ServiceAccount first, so an event about its absence is from before the run.
    let is_passing = |message: &str| {
        message.contains("is being deleted")
            || message.contains("already exists")
            || Refusal::of(message) == Refusal::NoServiceAccount
    };
    let event = events.iter().find(|event| {
        event.reason.as_deref() == Some("FailedCreate")
            && event.involved_object.name.as_deref().is_some_and(is_about)
            && !event.message.as_deref().is_some_and(is_passing)
    })?;
    let message = event.message.as_deref().unwrap_or_default();
    Some(Stuck { failure: Failure::refused(Refusal::of(message), message), patience: Duration::from_secs(5) })
}

/// For when the time is up and nothing is known to be wrong.
pub fn timed_out(pods: &[&Pod], events: &[&Event], patience: Duration) -> Failure {
    let pod = pods.iter().find(|pod| !pod.is_ready());
    let state = match pod {
        None => "no pod was created; is the controller manager running?".into(),
        Some(pod) if pod.node().is_none() => format!("pod {} was not scheduled; is the scheduler running?", pod.name()),
        Some(pod) if pod.state().is_none() => format!("the kubelet has not reported on pod {}", pod.name()),
        Some(pod) => {
            format!("pod {} is {}", pod.name(), pod.waiting().map_or("running, but not ready", |(reason, _)| reason))
        }
    };
    let warnings = events.iter().filter(|event| event.type_.as_deref() != Some("Normal"));
    let own = warnings.filter(|event| pod.is_some_and(|pod| event.involved_object.uid == pod.metadata.uid));
    let added = pod.into_iter().flat_map(|pod| mutation::of(pod));
    let problem = Problem::new(format!("it was not ready within {}: {state}", humantime::format_duration(patience)))
        .details(own.max_by_key(|event| event.last_timestamp.clone()).and_then(|event| event.message.clone()))
        .details(
            added.map(|own| format!("a webhook gave it the container {} with the image {}", own.container, own.image)),
        )
        .hint("raise --timeout, or pass --keep-on-failure and look at the pod");
    Failure { node: pod.and_then(|pod| pod.node()).map(String::from), ..Failure::new(Fault::Pod, problem) }
}

/// How the injector itself ended, if it has.
pub fn last_words(pod: &Pod) -> Option<Result<(), String>> {
    let ended = pod.state()?.terminated.as_ref()?;
    if ended.exit_code == 0 { Some(Ok(())) } else { Some(Err(ended.message.as_ref()?.strip_prefix("error: ")?.into())) }
}

/// A container that a webhook has added or changed, if it keeps the pod from becoming ready.
pub fn from_webhook(seed: &Seed, pod: &Pod, events: &[&Event]) -> Option<Stuck> {
    let status = pod.status.as_ref()?;
    let statuses = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let of_mutation = |mutation: &Mutation| {
        let has_event = |reason: &str| {
            events.iter().any(|event| {
                let (about, ending) = (&event.involved_object, format!("{{{}}}", mutation.container));
                let is_its = about.uid == pod.metadata.uid
                    && about.field_path.as_ref().is_some_and(|own| own.ends_with(&ending));
                is_its && event.reason.as_deref() == Some(reason)
            })
        };
        let waiting = statuses.clone().find(|own| own.name == mutation.container)?.state.as_ref()?.waiting.as_ref()?;
        let message = waiting.message.as_deref().unwrap_or_default();
        let (seconds, consequence) = match waiting.reason.as_deref()? {
            "ErrImageNeverPull" => (0, "which is not on the node".into()),
            reason if reason.contains("Image") => {
                (0, format!("which cannot be pulled: {}", PullError::of(message).cause))
            }
            reason if mutation.sent.is_none() && (reason.ends_with("Error") || reason == "CrashLoopBackOff") => {
                (5, format!("which does not start: {message}"))
            }
            // Behind a firewall that drops packets, a pull fails only after half a minute or more.
            _ if has_event("Pulling") && !has_event("Pulled") => {
                (15, "which the node has not pulled within 15 s".into())
            }
            _ => return None,
        };
        Some(Stuck {
            failure: admission::changed(seed, mutation, &consequence),
            patience: Duration::from_secs(seconds),
        })
    };
    mutation::of(pod).iter().filter_map(of_mutation).min_by_key(|stuck| stuck.patience)
}

/// For a pod that waits for its StorageClass to make a volume.
fn from_claims(pod: &Pod, events: &[&Event]) -> Option<Stuck> {
    let volumes = pod.spec.as_ref().filter(|_| pod.node().is_none())?.volumes.iter().flatten();
    let claims =
        Vec::from_iter(volumes.filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name)));
    let latest = |reason: &str| {
        let own = events
            .iter()
            .filter(|event| event.involved_object.name.as_ref().is_some_and(|name| claims.contains(&name)));
        own.filter(|event| event.reason.as_deref() == Some(reason)).max_by_key(|event| event.last_timestamp.clone())
    };
    // A provisioner that is not running says nothing, so the only event is that Kubernetes waits for it.
    let failed = latest("ProvisioningFailed").map(|event| (30, event));
    let (seconds, event) = failed
        .or(latest("ExternalProvisioning").map(|event| (120, event)))
        .filter(|_| latest("ProvisioningSucceeded").is_none())?;
    let message = format!("its StorageClass has made no volume: {}", event.message.as_deref().unwrap_or_default());
    Some(after(seconds, stuck(Fault::Storage, message, "mend its provisioner, or use --storage node")))
}

fn from_pod_status(pod: &Pod) -> Option<Stuck> {
    let status = pod.status.as_ref()?;
    let message = status.message.as_deref().unwrap_or_default();
    match status.reason.as_deref() {
        Some("Evicted") if message.contains("exceeds the") || message.contains("exceeded its") => Some(stuck(
            Fault::Pod,
            format!("it was evicted: {message}"),
            "raise the limit, as in --limits ephemeral-storage=10Gi",
        )),
        Some("Evicted") => Some(stuck(
            Fault::Node,
            format!("it was evicted: {message}"),
            "free that resource on the node, or use --priority-class",
        )),
        Some(reason) if pod.phase() == Some("Failed") => Some(stuck(
            Fault::Node,
            format!("the kubelet refused it ({reason}): {message}"),
            "choose another node with --node",
        )),
        _ => {
            let unplaced = pod
                .condition("PodScheduled")
                .filter(|condition| condition.reason.as_deref() == Some("Unschedulable"))?;
            let message = format!("it cannot be scheduled: {}", unplaced.message.as_deref().unwrap_or_default());
            let fault = Fault::Unschedulable { by_taint: message.contains("taint") };
            // A volume that is bound at once takes its provisioner a while to make.
            let seconds = if message.contains("unbound immediate") { 120 } else { 5 };
            Some(after(seconds, stuck(fault, message, "check --node, --selector and --requests against the nodes")))
        }
    }
}

fn from_container(seed: &Seed, pod: &Pod) -> Option<Stuck> {
    let carrier = pod.carrier();
    let ended = pod.state()?.terminated.as_ref();
    let ended_before =
        || pod.container_status()?.last_state.as_ref()?.terminated.as_ref().filter(|_| !pod.is_running());
    if let Some(ended) = ended.or_else(ended_before).filter(|ended| ended.exit_code != 0) {
        return Some(from_exit(seed, ended, carrier));
    }
    match pod.waiting()? {
        ("ErrImageNeverPull", _) => Some(stuck(
            Fault::Carrier,
            format!("the carrier {carrier} is not on the node, or needs a pull secret"),
            "name another image with --carrier IMAGE, or its Secret with --pull-secret NAME",
        )),
        ("ErrImagePull" | "ImagePullBackOff", message) => Some(stuck(
            Fault::Carrier,
            format!("the node tried to pull the carrier {carrier}: {}", PullError::of(message).cause),
            FORCED_PULL,
        )),
        (
            "InvalidImageName"
            | "ImageInspectError"
            | "CreateContainerConfigError"
            | "CreateContainerError"
            | "RunContainerError",
            message,
        ) => Some(from_words(seed, message, carrier)),
        _ => None,
    }
}

fn from_exit(seed: &Seed, ended: &ContainerStateTerminated, carrier: &str) -> Stuck {
    let words = ended.message.as_deref().unwrap_or_default().lines().rfind(|line| !line.trim().is_empty());
    match (ended.reason.as_deref(), words) {
        (Some("OOMKilled"), _) => stuck(Fault::Pod, "it ran out of memory", MORE_MEMORY),
        // Its last line is then only the last one of its log. The kubelet starts it again, at first without delay.
        (Some("Unknown" | "ContainerStatusUnknown"), _) => {
            after(30, stuck(Fault::Node, "it ended with its node or its runtime", KILLED))
        }
        _ if let signal @ 1..=64 = ended.exit_code - 128 => {
            after(30, stuck(Fault::Node, format!("it was killed by signal {signal}"), KILLED))
        }
        (_, Some(words)) => from_words(seed, words, carrier),
        (_, None) => stuck(
            Fault::Node,
            format!("the injector ended with status {} and no message", ended.exit_code),
            "look at the node's kernel log",
        ),
    }
}

/// `words` are the injector's own last line, or the runtime's reason for not starting it.
fn from_words(seed: &Seed, words: &str, carrier: &str) -> Stuck {
    let says = |sign: &str| words.to_lowercase().contains(sign);
    // What follows a semicolon is advice for somebody who runs the injector by hand.
    match words.strip_prefix("error: ").and_then(|own| own.split("; ").next()) {
        Some(own) if says("disk is full") => {
            stuck(Fault::Node, own, "free some disk on the node, or choose another with --node")
        }
        Some(own) if says("cannot listen") => {
            stuck(Fault::Pod, own, "something on the node has that port: choose another with --port")
        }
        Some(own) if says("permission denied") => {
            stuck(Fault::Node, own, "SELinux may deny the pod its volumes: look for AVC denials on the node")
        }
        Some(own) => stuck(
            Fault::Pod,
            own,
            &format!(
                "if that names a chunk, delete its ConfigMap or Secret; then run {} with all of the seed's sources",
                seed.command("up SOURCE…")
            ),
        ),
        None if says("exec format error") => stuck(
            Fault::Node,
            format!("the injector is for another architecture than the node's: {words}"),
            "check the node's kubernetes.io/arch label, --arch and --injector",
        ),
        None if says("permission denied") => stuck(
            Fault::Node,
            format!("the node will not run a program from a ConfigMap: {words}"),
            "the kubelet's folder may be mounted noexec, or SELinux may deny it: check `findmnt -T /var/lib/kubelet` and the audit log",
        ),
        None if says("oom-killed") || says("memory limit") || says("cannot allocate memory") => {
            stuck(Fault::Pod, format!("it ran out of memory: {words}"), MORE_MEMORY)
        }
        None => stuck(Fault::Carrier, format!("the carrier {carrier} cannot be used: {words}"), OTHER_CARRIER),
    }
}

fn from_event(seed: &Seed, event: &Event) -> Option<Stuck> {
    let message = event.message.as_deref().unwrap_or_default();
    match event.reason.as_deref()? {
        "FailedCreatePodSandBox" if message.contains("sandbox image") => Some(stuck(
            Fault::Node,
            format!("the node lacks its sandbox image: {message}"),
            "no pod starts without it: import it on the node",
        )),
        "FailedCreatePodSandBox" if message.contains("OOM") || message.contains("memory") => {
            Some(stuck(Fault::Pod, format!("it ran out of memory: {message}"), MORE_MEMORY))
        }
        "FailedCreatePodSandBox" | "NetworkNotReady" if message.contains("network") => Some(after(
            5,
            stuck(
                Fault::NoPodNetwork,
                format!("it gets no network: {message}"),
                "mend the CNI, or use --expose host-network",
            ),
        )),
        "FailedCreatePodSandBox" => {
            Some(after(20, stuck(Fault::Node, message, "look at the container runtime's log on the node")))
        }
        "FailedMount" if message.contains("hostPath type check failed") => Some(stuck(
            Fault::NoFolder,
            message.rsplit(": ").next().unwrap_or(message),
            "name the folder of the runtime's registry files with --mirror-dir; k3s, RKE2 and others keep it elsewhere",
        )),
        "FailedMount" if message.contains("mkdir") && !message.contains("no space left") => Some(stuck(
            Fault::Node,
            format!("its folder cannot be made: {}", message.rsplit(" : ").next().unwrap_or(message)),
            "name a folder that the kubelet can write with --storage-path",
        )),
        "FailedMount" if message.contains("no space left") => {
            Some(stuck(Fault::Node, format!("the disk is full: {message}"), "free some disk on the node"))
        }
        // These come and go while a kubelet fetches hundreds of chunks.
        "FailedMount" if message.contains("not found") => {
            Some(after(30, stuck(Fault::Pod, message, &format!("run {} to restore it", seed.command("repair")))))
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
        let own = from_value(json!({"metadata": {"uid": "u"}, "spec": spec, "status": status})).unwrap();
        pod(&Seed::default(), &own, &Vec::from_iter(&events))
    }

    fn container(state: Value) -> Value {
        json!({"containerStatuses": [{"name": "injector", "state": state}]})
    }

    fn ended(reason: &str, message: &str) -> Value {
        container(json!({"terminated": {"exitCode": 1, "reason": reason, "message": message}}))
    }

    #[test]
    fn each_way_of_being_stuck_has_its_cause_and_a_hint() {
        let creating = || container(json!({"waiting": {"reason": "ContainerCreating"}}));
        for (status, event, fault, words) in [
            (
                ended("Error", "exec /seed/bin/ociseed-injector: exec format error\n"),
                None,
                Fault::Node,
                "another architecture",
            ),
            (
                ended("StartError", "exec: \"/seed/bin/ociseed-injector\": permission denied"),
                None,
                Fault::Node,
                "noexec",
            ),
            (ended("Error", "error: cannot write /seed/data/blobs: Permission denied"), None, Fault::Node, "SELinux"),
            (
                container(
                    json!({"terminated": {"exitCode": 137, "reason": "Error", "message": "10.0.0.1 GET /v2/ 200 2"}}),
                ),
                None,
                Fault::Node,
                "killed by signal 9",
            ),
            (ended("Unknown", "10.0.0.1 GET /v2/ 200 2"), None, Fault::Node, "ended with its node"),
            (ended("OOMKilled", ""), None, Fault::Pod, "--limits memory"),
            (ended("Error", "error: chunk-000002 is corrupt"), None, Fault::Pod, "chunk-000002 is corrupt"),
            (ended("StartError", "mkdir /seed: not a directory"), None, Fault::Carrier, "a.io/c:1 cannot be used"),
            (
                container(json!({"waiting": {"reason": "ErrImageNeverPull"}})),
                None,
                Fault::Carrier,
                "is not on the node",
            ),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "low on ephemeral-storage"}),
                None,
                Fault::Node,
                "evicted",
            ),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "Container injector exceeded its local limit"}),
                None,
                Fault::Pod,
                "--limits ephemeral-storage",
            ),
            (
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}),
                None,
                Fault::Unschedulable { by_taint: false },
                "scheduled",
            ),
            (
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable",
                    "message": "0/1 nodes are available: 1 node(s) had untolerated taint(s)."}]}),
                None,
                Fault::Unschedulable { by_taint: true },
                "taint",
            ),
            (
                creating(),
                Some(("FailedCreatePodSandBox", "failed to setup network for sandbox")),
                Fault::NoPodNetwork,
                "host-network",
            ),
        ] {
            let stuck = diagnosis(status, event).unwrap().failure;
            assert!(
                stuck.fault == fault && stuck.problem.to_string().contains(words) && !stuck.problem.hints.is_empty(),
                "{stuck:?}"
            );
        }
        assert_eq!(diagnosis(creating(), Some(("FailedMount", "failed to sync configmap cache"))), None);
        assert_eq!(diagnosis(container(json!({"running": {}})), Some(("FailedCreatePodSandBox", "network"))), None);
    }
}
