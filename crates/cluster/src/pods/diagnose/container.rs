//! What the state of our container tells.

use super::{MORE_MEMORY, Stuck};
use crate::model::{Fault, OwnPod, Seed};
use crate::pods::PullError;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use ociseed_registry::fatal::{Cause, Fatal};

pub const FORCED_PULL: &str = "AlwaysPullImages or another policy forces a pull: lift it for this namespace, \
                               use a --carrier that can be pulled, or seed the nodes with `ociseed bootstrap`";

const KILLED: &str = "the kubelet starts it again; if that repeats, look at the node's kernel log";

/// The reasons with which a runtime refuses to start a container.
const NOT_STARTED: [&str; 5] = [
    "InvalidImageName",
    "ImageInspectError",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];

/// How the injector itself ended, if it has.
pub fn last_words(pod: &Pod) -> Option<Result<(), Fatal>> {
    let ended = pod.state()?.terminated.as_ref()?;
    if ended.exit_code == 0 {
        return Some(Ok(()));
    }
    Some(Err(Fatal::parse(ended.message.as_ref()?)?))
}

/// Why one of its init containers has failed, if one has and has not succeeded since.
pub fn init_failure(pod: &Pod) -> Option<String> {
    pod.status.as_ref()?.init_container_statuses.iter().flatten().find_map(why_failed)
}

fn why_failed(status: &ContainerStatus) -> Option<String> {
    let state = status.state.as_ref()?;
    if let Some(waiting) = &state.waiting
        && waiting.reason.as_ref().is_some_and(|reason| reason.contains("Image"))
    {
        return Some(format!("{}: {}", status.image, PullError::of(waiting.message.as_deref()?).cause));
    }
    let ended = state.terminated.as_ref().or_else(|| previous_end(status))?;
    if ended.exit_code == 0 {
        return None;
    }
    let words = ended.message.as_deref()?.trim();
    Some(Fatal::parse(words).map_or(words.into(), |fatal| fatal.message))
}

fn previous_end(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.last_state.as_ref()?.terminated.as_ref()
}

pub fn from_init_containers(pod: &Pod) -> Option<Stuck> {
    Some(Stuck::new(Fault::Pod, init_failure(pod)?, "`kubectl describe pod` tells more").after_seconds(20))
}

pub fn from_container(seed: &Seed, pod: &Pod) -> Option<Stuck> {
    let carrier = pod.carrier();
    let mut ended = pod.state()?.terminated.as_ref();
    if ended.is_none() && !pod.is_running() {
        ended = previous_end(pod.container_status()?);
    }
    if let Some(ended) = ended
        && ended.exit_code != 0
    {
        return Some(from_exit(seed, ended, carrier));
    }
    let (reason, message) = pod.waiting()?;
    match reason {
        "ErrImageNeverPull" => {
            let absent = format!("the carrier {carrier} is not on the node, or needs a pull secret");
            let hint = "name another image with --carrier IMAGE, or its Secret with --pull-secret NAME";
            Some(Stuck::new(Fault::Carrier, absent, hint))
        }
        "ErrImagePull" | "ImagePullBackOff" => {
            let pulled = format!("the node tried to pull the carrier {carrier}: {}", PullError::of(message).cause);
            Some(Stuck::new(Fault::Carrier, pulled, FORCED_PULL))
        }
        _ if NOT_STARTED.contains(&reason) => Some(from_the_runtime(message, carrier)),
        _ => None,
    }
}

fn from_exit(seed: &Seed, ended: &ContainerStateTerminated, carrier: &str) -> Stuck {
    let reason = ended.reason.as_deref().unwrap_or_default();
    if reason == "OOMKilled" {
        return Stuck::new(Fault::Pod, "it ran out of memory", MORE_MEMORY);
    }
    // In these two cases, the message is only the end of its log. The kubelet starts it again, at first without delay.
    if reason == "Unknown" || reason == "ContainerStatusUnknown" {
        return Stuck::new(Fault::Node, "it ended with its node or its runtime", KILLED).after_seconds(30);
    }
    let signal = ended.exit_code - 128;
    if (1..=64).contains(&signal) {
        return Stuck::new(Fault::Node, format!("it was killed by signal {signal}"), KILLED).after_seconds(30);
    }
    let mut lines = ended.message.as_deref().unwrap_or_default().lines();
    let Some(last_line) = lines.rfind(|line| !line.trim().is_empty()) else {
        let message = format!("the injector ended with status {} and no message", ended.exit_code);
        return Stuck::new(Fault::Node, message, "look at the node's kernel log");
    };
    match Fatal::parse(last_line) {
        Some(fatal) => from_the_injector(seed, &fatal),
        None => from_the_runtime(last_line, carrier),
    }
}

fn from_the_injector(seed: &Seed, fatal: &Fatal) -> Stuck {
    // What follows a semicolon is advice for somebody who runs the injector by hand.
    let message = fatal.message.split("; ").next().unwrap_or_default();
    match fatal.cause {
        Cause::DiskFull => {
            Stuck::new(Fault::Node, message, "free some disk on the node, or choose another with --node")
        }
        Cause::CannotListen => {
            Stuck::new(Fault::Pod, message, "something on the node has that port: choose another with --port")
        }
        Cause::Denied => {
            Stuck::new(Fault::Node, message, "SELinux may deny the pod its volumes: look for AVC denials on the node")
        }
        Cause::ReadOnly | Cause::Other => {
            let up = seed.command("up SOURCE…");
            let hint = format!(
                "if that names a chunk, delete its ConfigMap or Secret; then run {up} with all of the seed's sources"
            );
            Stuck::new(Fault::Pod, message, &hint)
        }
    }
}

/// `reason` is why the runtime has not started the injector. Runtimes give that only in words.
fn from_the_runtime(reason: &str, carrier: &str) -> Stuck {
    let says = |sign: &str| reason.to_lowercase().contains(sign);
    if says("exec format error") {
        let message = format!("the injector is for another architecture than the node's: {reason}");
        return Stuck::new(Fault::Node, message, "check the node's kubernetes.io/arch label, --arch and --injector");
    }
    if says("permission denied") {
        let hint = "the kubelet's folder may be mounted noexec, or SELinux may deny it: \
                    check `findmnt -T /var/lib/kubelet` and the audit log";
        return Stuck::new(Fault::Node, format!("the node will not run a program from a ConfigMap: {reason}"), hint);
    }
    if says("oom-killed") || says("memory limit") || says("cannot allocate memory") {
        return Stuck::new(Fault::Pod, format!("it ran out of memory: {reason}"), MORE_MEMORY);
    }
    let hint = "name another image that the node has with --carrier IMAGE";
    Stuck::new(Fault::Carrier, format!("the carrier {carrier} cannot be used: {reason}"), hint)
}
