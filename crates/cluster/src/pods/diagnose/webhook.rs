//! Finds a container that a webhook has added or changed, and that keeps the pod from becoming ready.

use super::Stuck;
use super::events::{is_about, reason_of};
use crate::model::{Mutation, Seed, mutation};
use crate::pods::{PullError, admission};
use k8s_openapi::api::core::v1::{ContainerStateWaiting, Event, Pod};
use std::time::Duration;

pub fn from_webhook(seed: &Seed, pod: &Pod, events: &[&Event]) -> Option<Stuck> {
    let mut all = Vec::new();
    for change in mutation::of(pod) {
        if let Some((consequence, seconds)) = consequence_of(&change, pod, events) {
            let failure = admission::changed(seed, &change, &consequence);
            all.push(Stuck { failure, patience: Duration::from_secs(seconds) });
        }
    }
    all.into_iter().min_by_key(|stuck| stuck.patience)
}

/// What is wrong with the container's image, and for how many seconds that must last.
fn consequence_of(change: &Mutation, pod: &Pod, events: &[&Event]) -> Option<(String, u64)> {
    let waiting = waiting_state(pod, change.container)?;
    let reason = waiting.reason.as_deref()?;
    let message = waiting.message.as_deref().unwrap_or_default();
    if reason == "ErrImageNeverPull" {
        return Some(("which is not on the node".into(), 0));
    }
    if reason.contains("Image") {
        return Some((format!("which cannot be pulled: {}", PullError::of(message).cause), 0));
    }
    let is_added = change.sent.is_none();
    if is_added && (reason.ends_with("Error") || reason == "CrashLoopBackOff") {
        return Some((format!("which does not start: {message}"), 5));
    }
    // Behind a firewall that drops packets, a pull fails only after half a minute or more.
    if is_being_pulled(pod, change.container, events) {
        return Some(("which the node has not pulled within 15 s".into(), 15));
    }
    None
}

fn waiting_state<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStateWaiting> {
    let status = pod.status.as_ref()?;
    let mut statuses = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    statuses.find(|status| status.name == container)?.state.as_ref()?.waiting.as_ref()
}

fn is_being_pulled(pod: &Pod, container: &str, events: &[&Event]) -> bool {
    // An event names its container as in `spec.containers{NAME}`.
    let ending = format!("{{{container}}}");
    let mut reasons = Vec::new();
    for event in events.iter().filter(|event| is_about(event, pod)) {
        if event.involved_object.field_path.as_ref().is_some_and(|path| path.ends_with(&ending)) {
            reasons.push(reason_of(event));
        }
    }
    reasons.contains(&"Pulling") && !reasons.contains(&"Pulled")
}
