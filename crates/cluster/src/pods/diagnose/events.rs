//! What the events of a pod, of its claims and of its workload tell.

use super::{MORE_MEMORY, Stuck};
use crate::model::{Failure, Fault, OwnPod, Seed};
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_kube::{PodState, Refusal};
use std::time::Duration;

pub fn is_about(event: &Event, pod: &Pod) -> bool {
    event.involved_object.uid == pod.metadata.uid
}

pub fn reason_of(event: &Event) -> &str {
    event.reason.as_deref().unwrap_or_default()
}

fn message_of(event: &Event) -> &str {
    event.message.as_deref().unwrap_or_default()
}

fn subject_of(event: &Event) -> &str {
    event.involved_object.name.as_deref().unwrap_or_default()
}

pub fn last_warning(pod: &Pod, events: &[&Event]) -> Option<String> {
    let warnings = events.iter().filter(|event| is_about(event, pod) && event.type_.as_deref() != Some("Normal"));
    warnings.max_by_key(|event| &event.last_timestamp)?.message.clone()
}

/// Why the controller of one of these workloads cannot create its pod.
pub fn workload(names: &[String], events: &[&Event]) -> Option<Stuck> {
    for event in events.iter().filter(|event| reason_of(event) == "FailedCreate") {
        let subject = subject_of(event);
        // A ReplicaSet has the name of its Deployment and a hash.
        let without_hash = subject.rsplit_once('-').map_or(subject, |(stem, _)| stem);
        let message = message_of(event);
        if names.iter().any(|name| name == subject || name == without_hash) && !is_passing(message) {
            let failure = Failure::refused(Refusal::of(message), message);
            return Some(Stuck { failure, patience: Duration::from_secs(5) });
        }
    }
    None
}

fn is_passing(message: &str) -> bool {
    // A StatefulSet says this while the claim or the pod that it replaces is still going.
    let awaits_a_deletion = message.contains("is being deleted") || message.contains("already exists");
    // Each run makes the ServiceAccount first, so an event about its absence is from before the run.
    awaits_a_deletion || Refusal::of(message) == Refusal::NoServiceAccount
}

/// For a pod that waits for its StorageClass to make a volume.
pub fn from_claims(pod: &Pod, events: &[&Event]) -> Option<Stuck> {
    if pod.node().is_some() {
        return None;
    }
    let claims = pod.claim_names();
    let latest = |reason: &str| {
        let matching = events.iter().filter(|event| reason_of(event) == reason && claims.contains(&subject_of(event)));
        matching.max_by_key(|event| &event.last_timestamp)
    };
    if latest("ProvisioningSucceeded").is_some() {
        return None;
    }
    let (event, seconds) = match latest("ProvisioningFailed") {
        Some(failed) => (failed, 30),
        // A provisioner that is not running says nothing, so the only event is that Kubernetes waits for it.
        None => (latest("ExternalProvisioning")?, 120),
    };
    let message = format!("its StorageClass has made no volume: {}", message_of(event));
    Some(Stuck::new(Fault::Storage, message, "fix its provisioner, or use --storage node").after_seconds(seconds))
}

/// For a pod whose container has not started.
pub fn from_kubelet(seed: &Seed, pod: &Pod, events: &[&Event]) -> Option<Stuck> {
    if pod.state().is_some_and(|state| state.waiting.is_none()) {
        return None;
    }
    events.iter().filter(|event| is_about(event, pod)).find_map(|event| from_one(seed, event))
}

fn from_one(seed: &Seed, event: &Event) -> Option<Stuck> {
    let message = message_of(event);
    match reason_of(event) {
        "FailedCreatePodSandBox" => Some(from_the_sandbox(message)),
        "NetworkNotReady" if message.contains("network") => Some(without_network(message)),
        "FailedMount" => from_a_mount(seed, message),
        _ => None,
    }
}

fn from_the_sandbox(message: &str) -> Stuck {
    if message.contains("sandbox image") {
        let missing = format!("the node lacks its sandbox image: {message}");
        return Stuck::new(Fault::Node, missing, "no pod starts without it: import it on the node");
    }
    if message.contains("OOM") || message.contains("memory") {
        return Stuck::new(Fault::Pod, format!("it ran out of memory: {message}"), MORE_MEMORY);
    }
    if message.contains("network") {
        return without_network(message);
    }
    Stuck::new(Fault::Node, message, "look at the container runtime's log on the node").after_seconds(20)
}

fn without_network(message: &str) -> Stuck {
    let hint = "fix the CNI, or use --expose host-network";
    Stuck::new(Fault::NoPodNetwork, format!("it gets no network: {message}"), hint).after_seconds(5)
}

fn from_a_mount(seed: &Seed, message: &str) -> Option<Stuck> {
    let part_after = |separator: &str| message.rsplit(separator).next().unwrap_or(message);
    if message.contains("hostPath type check failed") {
        let hint =
            "name the folder of the runtime's registry files with --mirror-dir; k3s, RKE2 and others keep it elsewhere";
        return Some(Stuck::new(Fault::NoFolder, part_after(": "), hint));
    }
    if message.contains("no space left") && message.contains("kubernetes.io~projected") {
        let cause = "it ran out of memory: the kubelet holds its chunks in memory, within the pod's limit";
        return Some(Stuck::new(Fault::Pod, cause, MORE_MEMORY));
    }
    if message.contains("no space left") {
        return Some(Stuck::new(Fault::Node, format!("the disk is full: {message}"), "free some disk on the node"));
    }
    if message.contains("mkdir") {
        let hint = "name a folder that the kubelet can write with --storage-path";
        return Some(Stuck::new(Fault::Node, format!("its folder cannot be made: {}", part_after(" : ")), hint));
    }
    // These come and go while a kubelet fetches hundreds of chunks.
    if message.contains("not found") {
        let hint = format!("run {} to restore it", seed.command("repair"));
        return Some(Stuck::new(Fault::Pod, message, &hint).after_seconds(30));
    }
    None
}
