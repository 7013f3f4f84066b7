//! Where a seed's objects in the cluster differ from its record.

use crate::model::{self, Component, Node, REVISION, Record, Route, Running, SeedSpec, node_port};
use crate::plan::objects;
use crate::pods::{Source, diagnose};
use ociseed_base::Problem;
use ociseed_kube::{Key, Kind, Object, ownership};
use std::collections::BTreeMap;

const MAX_LISTED: usize = 5;

/// How the cluster differs from the objects of a record.
#[derive(Default)]
pub struct Drift {
    pub missing: Vec<Key>,
    /// They lack something that we state, have a label that we have dropped, or are being deleted.
    changed: Vec<Key>,
    left_over: Vec<Key>,
}

/// Another release would make other objects of the same spec, so its seed is compared only by their names.
pub fn drift(record: &Record, running: &Running) -> Drift {
    let objects = objects(&record.spec);
    let keys = objects.keys();
    let volumes: BTreeMap<Key, Object> =
        running.volumes.iter().map(|volume| (Key::of(volume), Object::from(volume))).collect();
    let live = |key: &Key| running.inventory.objects.get(key).or(volumes.get(key));

    let mut drift = Drift::default();
    for key in &keys {
        let is_hidden = running.inventory.hidden.contains(&key.kind);
        let is_expected = record.names_its_objects() || *key != objects.record.key();
        if is_expected && !is_hidden && live(key).is_none() {
            drift.missing.push(key.clone());
        }
    }
    if !record.names_its_objects() {
        return drift;
    }
    for (wanted, file) in objects.in_order() {
        if live(&wanted.key()).is_some_and(|live| has_changed(record, &wanted, file, live)) {
            drift.changed.push(wanted.key());
        }
    }
    // Whoever applies a rendered seed may keep its older chunks.
    if !record.spec.is_rendered {
        let of_the_history = crate::history::keys(&record.spec.seed);
        let is_named = |key: Key| keys.contains(&key) || of_the_history.contains(&key);
        let unnamed = running.inventory.objects.values().filter(|object| !is_named(object.key()));
        drift.left_over = unnamed.filter(|object| should_be_named(object)).map(Object::key).collect();
    }
    drift
}

/// The survey does not read a `file`'s content, but that cannot change.
fn has_changed(record: &Record, wanted: &Object, file: Option<Source>, live: &Object) -> bool {
    if live.is_terminating() {
        return true;
    }
    if wanted.key() == service_key(record)
        && let Some(recorded) = record.spec.exposure.cluster_ip()
        && live.typed().and_then(|service| model::cluster_ip(&service)) != Some(recorded)
    {
        return true;
    }
    if !record.describes_its_objects() {
        return false;
    }
    let has_other_content = file.is_none() && !wanted.is_met_by(live);
    has_other_content || ownership::patch_to_relabel(&wanted.metadata, &live.metadata).is_some()
}

/// Pods and Leases belong to a run that may be under way, and the joiners follow the ledger.
fn should_be_named(object: &Object) -> bool {
    !matches!(object.kind, Kind::Pod | Kind::Lease)
        && !Component::Joiner.includes(&object.metadata)
        && !object.is_terminating()
}

fn service_key(record: &Record) -> Key {
    Key::new(Kind::Service, &record.spec.seed.name)
}

impl Drift {
    pub fn problems(&self, record: &Record) -> Vec<Problem> {
        let gone =
            if self.missing == [service_key(record)] { "its Service is gone" } else { "some of its objects are gone" };
        let mut problems = Vec::new();
        for (message, keys) in [
            (gone, &self.missing),
            ("some of its objects were changed, or are being deleted", &self.changed),
            ("it has objects of a run that is under way, or was cut short", &self.left_over),
        ] {
            let names = keys.iter().take(MAX_LISTED).map(Key::to_string);
            problems.extend(Problem::new(message).details(names).if_it_has_details());
        }
        problems
    }
}

/// Whether all that leads from the nodes to the record's pods is there.
pub fn leads_to_the_replicas(record: &Record, running: &Running) -> bool {
    let relays = broken_relays(record, running, &[]);
    let is_on_the_way = |key: &Key| key.kind == Kind::DaemonSet || *key == service_key(record);
    !leads_elsewhere(record, running) && !drift(record, running).missing.iter().any(is_on_the_way) && relays.is_none()
}

/// Whether a run has pointed the Service at another pod or port.
pub fn leads_elsewhere(record: &Record, running: &Running) -> bool {
    let Some(service) = &running.service else { return false };
    let revision = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()?.get(REVISION));
    let is_moved = node_port(service) != (record.spec.route() == Route::NodePort).then_some(record.spec.port);
    revision.is_some_and(|selected| *selected != record.revision) || is_moved
}

/// `nodes` is empty if we may not list them.
pub fn broken_relays(record: &Record, running: &Running, nodes: &[Node]) -> Option<Problem> {
    const RELAYS: [Component; 2] = [Component::Relay, Component::Mirror];
    let has_none = RELAYS.iter().all(|component| running.pods_of(*component).next().is_none());
    if has_none && record.spec.route() != Route::NodePort {
        return Some(Problem::new("its relays are gone"));
    }
    let unready = diagnose::unready_pods(&record.spec.seed, running, nodes, &RELAYS);
    Problem::new("some nodes have no working relay").details(unready).if_it_has_details()
}

/// The live nodes that have no relay, and have got an image to run one in since.
pub fn uncovered(spec: &SeedSpec, nodes: &[Node]) -> Option<Problem> {
    if spec.route() == Route::NodePort {
        return None;
    }
    let uncovered = &spec.relays.as_ref()?.uncovered;
    let mut problem = Problem::new("some nodes have no relay, and cannot pull");
    for node in nodes {
        if uncovered.contains_key(&node.name) && node.can_run_the_probe() && !node.images.is_empty() {
            problem.details.push(node.name.clone());
        }
    }
    problem.if_it_has_details()
}
