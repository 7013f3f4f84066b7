//! Where a seed's objects in the cluster differ from its record.

use crate::model::{self, Component, Node, OwnPod, REVISION, Record, Route, Running, SeedSpec, node_port};
use crate::plan::objects;
use crate::pods::diagnose;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Key, Kind, Object, PodState, ownership};
use std::collections::{BTreeMap, BTreeSet};

const MAX_LISTED: usize = 5;

/// How the cluster differs from the objects of a record.
#[derive(Default)]
pub struct Drift {
    pub missing: Vec<Key>,
    lacks_only_its_service: bool,
    /// They lack something that we state, have a label that we have dropped, or are being deleted.
    pub changed: Vec<Key>,
    pub left_over: Vec<Key>,
}

/// Another release would make other objects of the same spec, so its seed is compared only by their names.
pub fn drift(record: &Record, running: &Running) -> Drift {
    let (objects, inventory) = (objects(&record.spec), &running.inventory);
    let volumes = BTreeMap::from_iter(running.volumes.iter().map(|own| (Key::of(own), Object::from(own))));
    let live = |key: &Key| inventory.objects.get(key).or(volumes.get(key));
    let is_unseen = |key: &Key| {
        inventory.hidden.contains(&key.kind) || (!record.names_its_objects() && *key == objects.record.key())
    };
    let keys = objects.keys();
    let mut drift = Drift {
        missing: keys.iter().filter(|key| !is_unseen(key) && live(key).is_none()).cloned().collect(),
        ..Default::default()
    };
    drift.lacks_only_its_service = drift.missing == [service_key(record)];
    if !record.names_its_objects() {
        return drift;
    }
    for (wanted, file) in objects.in_order() {
        let Some(live) = live(&wanted.key()) else { continue };
        let has_other_address = wanted.key() == service_key(record)
            && record.spec.exposure.cluster_ip().is_some()
            && live.typed().and_then(|service| model::cluster_ip(&service)) != record.spec.exposure.cluster_ip();
        let has_content = file.is_some() || wanted.is_met_by(live);
        let has_labels = ownership::patch_to_relabel(&wanted.metadata, &live.metadata).is_none();
        let is_met = !record.describes_its_objects() || (has_content && has_labels);
        drift.changed.extend((!is_met || live.is_terminating() || has_other_address).then(|| wanted.key()));
    }
    // Pods and Leases belong to a run that may be under way, and the joiners follow the ledger.
    let is_left_over = |own: &&Object| {
        !matches!(own.kind, Kind::Pod | Kind::Lease)
            && !Component::Joiner.includes(&own.metadata)
            && !own.is_terminating()
            && !keys.contains(&own.key())
    };
    // Whoever applies a rendered seed may keep its older chunks.
    drift.left_over =
        inventory.objects.values().filter(is_left_over).filter(|_| !record.spec.is_rendered).map(Object::key).collect();
    drift
}

fn service_key(record: &Record) -> Key {
    Key::new(Kind::Service, &record.spec.seed.name)
}

impl Drift {
    pub fn problems(&self) -> Vec<Problem> {
        let all = [
            (
                if self.lacks_only_its_service { "its Service is gone" } else { "some of its objects are gone" },
                &self.missing,
            ),
            ("some of its objects were changed, or are being deleted", &self.changed),
            ("it has objects of a run that is under way, or was cut short", &self.left_over),
        ];
        let problem = |(message, keys): (&str, &Vec<Key>)| {
            Problem::new(message).details(keys.iter().take(MAX_LISTED).map(Key::to_string))
        };
        all.into_iter().map(problem).filter(|problem| !problem.details.is_empty()).collect()
    }
}

/// Whether all that leads from the nodes to the record's pods is there.
pub fn leads_to_the_replicas(record: &Record, running: &Running) -> bool {
    let relays = broken_pods(record, running, &[], &[Component::Relay, Component::Mirror], "");
    let is_on_the_way = |key: &Key| key.kind == Kind::DaemonSet || *key == service_key(record);
    !leads_elsewhere(record, running) && !drift(record, running).missing.iter().any(is_on_the_way) && relays.is_none()
}

/// Whether a run has pointed the Service at another pod or port.
pub fn leads_elsewhere(record: &Record, running: &Running) -> bool {
    let Some(service) = &running.service else { return false };
    let revision = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()?.get(REVISION));
    let is_moved = node_port(service) != (record.spec.route() == Route::NodePort).then_some(record.spec.port);
    revision.is_some_and(|own| *own != record.revision) || is_moved
}

/// A node that is down pulls nothing, so its pods do not count.
pub fn broken_pods(
    record: &Record,
    running: &Running,
    nodes: &[Node],
    components: &[Component],
    message: &str,
) -> Option<Problem> {
    let pods = components.iter().flat_map(|component| running.pods_of(*component));
    if components.contains(&Component::Relay) && record.spec.route() != Route::NodePort && pods.clone().count() == 0 {
        return Some(Problem::new("its relays are gone"));
    }
    let down = BTreeSet::from_iter(nodes.iter().filter(|node| node.is_down()).map(|node| node.name.as_str()));
    let is_away = |pod: &Pod| running.is_stranded(pod) || pod.node().is_some_and(|node| down.contains(node));
    let broken = pods.filter(|pod| !pod.is_ready() && !is_away(pod)).map(|pod| {
        let stuck = diagnose::pod(&record.spec.seed, pod, &[]).map(|stuck| stuck.failure.problem.message);
        format!("{}: {}", pod.node().unwrap_or(pod.name()), stuck.unwrap_or("it is not ready".into()))
    });
    Some(Problem::new(message).details(BTreeSet::from_iter(broken))).filter(|problem| !problem.details.is_empty())
}

/// The live nodes that have no relay, and have got an image to run one in since.
pub fn uncovered(spec: &SeedSpec, nodes: &[Node]) -> Option<Problem> {
    let uncovered = &spec.relays.as_ref().filter(|_| spec.route() != Route::NodePort)?.uncovered;
    let lacking = nodes
        .iter()
        .filter(|node| uncovered.contains_key(&node.name) && node.can_run_the_probe() && !node.images.is_empty());
    Some(Problem::new("some nodes have no relay, and cannot pull").details(lacking.map(|node| node.name.clone())))
        .filter(|own| !own.details.is_empty())
}
