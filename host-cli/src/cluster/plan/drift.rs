//! Where a seed's objects in the cluster differ from its record.

use super::diagnose;
use crate::cluster::k8s::{Key, Kind, PodState};
use crate::cluster::model::record::Progress;
use crate::cluster::model::seed::REVISION;
use crate::cluster::model::spec::node_port;
use crate::cluster::model::{Component, Exposure, OwnPod, Record, Running};
use crate::cluster::objects::objects;
use crate::problem::Problem;
use std::collections::BTreeSet;

/// Whether all that leads from the nodes to the record's pods is there.
pub fn is_in_place(record: &Record, running: &Running) -> bool {
    let relays = broken_pods(record, running, &[Component::Relay, Component::Mirror], "");
    !leads_elsewhere(record, running) && missing_objects(record, running).is_empty() && relays.is_none()
}

/// Whether a run has pointed the Service at another pod or port.
pub fn leads_elsewhere(record: &Record, running: &Running) -> bool {
    let Some(service) = &running.service else { return false };
    let revision = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()?.get(REVISION));
    let is_moved = node_port(service) != (record.spec.exposure == Exposure::NodePort).then_some(record.spec.port);
    revision.is_some_and(|own| *own != record.revision) || (record.progress == Progress::BeingReplaced && is_moved)
}

pub const MAX_LISTED: usize = 5;

pub fn missing_objects(record: &Record, running: &Running) -> Vec<Key> {
    let inventory = &running.inventory;
    // A user who may not manage NetworkPolicies makes a seed without one.
    let is_missing = |key: &Key| {
        key.kind != Kind::NetworkPolicy && !inventory.hidden.contains(&key.kind) && !inventory.objects.contains_key(key)
    };
    objects(&record.spec).keys().into_iter().filter(is_missing).collect()
}

pub fn missing_parts(missing: &[Key]) -> Option<Problem> {
    match missing {
        [] => None,
        [Key { kind: Kind::Service, .. }] => Some(Problem::new("its Service is gone")),
        _ => Some(
            Problem::new("some of its objects are gone").details(missing.iter().take(MAX_LISTED).map(Key::to_string)),
        ),
    }
}

pub fn broken_pods(record: &Record, running: &Running, components: &[Component], message: &str) -> Option<Problem> {
    let pods = components.iter().flat_map(|component| running.pods_of(*component));
    if components.contains(&Component::Relay) && record.spec.exposure != Exposure::NodePort && pods.clone().count() == 0
    {
        return Some(Problem::new("its relays are gone"));
    }
    let broken = pods.filter(|pod| !pod.is_ready()).map(|pod| {
        let stuck = diagnose::pod(&record.spec.seed, pod, &[]).map(|stuck| stuck.failure.problem.message);
        format!("{}: {}", pod.node().unwrap_or(pod.name()), stuck.unwrap_or("it is not ready".into()))
    });
    Some(Problem::new(message).details(BTreeSet::from_iter(broken))).filter(|problem| !problem.details.is_empty())
}
