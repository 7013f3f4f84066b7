//! Whether a running seed is what its spec says.

use super::diagnose;
use crate::cluster::k8s::{Key, Kind, PodState};
use crate::cluster::model::options::Via;
use crate::cluster::model::record::Progress;
use crate::cluster::model::seed::REVISION;
use crate::cluster::model::spec::node_port;
use crate::cluster::model::{Component, Exposure, OwnPod, Record, Running};
use crate::cluster::objects::objects;
use crate::images::Summary;
use crate::problem::Problem;
use k8s_openapi::api::core::v1::Event;
use ociseed_registry::digest::Digest;

const LOST: &str = "its pod is empty: a streamed payload is lost with the pod that held it";
const CUT_SHORT: &str = "an `up` or a `load` is under way, or was cut short";

/// What the seed's pod says that it serves.
#[derive(Clone, Debug)]
pub struct Served {
    pub index: Digest,
    pub images: Vec<Summary>,
}

/// `answer` is the pod's own, or why there is none. `None` means healthy.
pub fn trouble(
    record: &Record,
    running: &Running,
    answer: &Result<Served, String>,
    events: &[&Event],
) -> Option<Problem> {
    let (seed, is_stream) = (&record.spec.seed, record.spec.via == Via::Stream);
    let again = format!("run {} again", seed.command("up SOURCE…"));
    let cut_short = || Problem::new(CUT_SHORT).hint(format!("if none is running, {again}"));
    let is_unfinished = record.progress == Progress::Unfinished;
    let starting = |message| Problem::new(message).hint(format!("if that lasts, {again}"));
    Some(match (running.pod(), answer) {
        (None, _) => {
            diagnose::workload(&seed.name, events).map_or(starting("it has no pod"), |stuck| *stuck.failure.problem)
        }
        (Some(pod), _) if !pod.is_ready() => match diagnose::pod(seed, pod, events) {
            Some(stuck) => *stuck.failure.problem,
            // A pinned pod listens only once it is full.
            None if pod.is_running() && is_stream && !is_unfinished => Problem::new(LOST).hint(&again),
            None => starting("its pod is not ready"),
        },
        _ if is_unfinished => cut_short(),
        (_, Err(cause)) => Problem::new(format!("it does not answer a port-forward: {cause}"))
            .hint("check its node, and your permission for pods/portforward"),
        (_, Ok(served)) if served.images.is_empty() && is_stream => Problem::new(LOST).hint(&again),
        (_, Ok(served)) if record.spec.index.as_ref() != Some(&served.index) || leads_elsewhere(record, running) => {
            cut_short()
        }
        _ => missing_parts(record, running)?.hint(&again),
    })
}

/// Whether all that leads from the nodes to the record's pod is there.
pub fn is_in_place(record: &Record, running: &Running) -> bool {
    !leads_elsewhere(record, running) && missing_parts(record, running).is_none()
}

/// Whether a run has pointed the Service at another pod or port.
fn leads_elsewhere(record: &Record, running: &Running) -> bool {
    let Some(service) = &running.service else { return false };
    let revision = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()?.get(REVISION));
    let is_moved = node_port(service) != (record.spec.exposure == Exposure::NodePort).then_some(record.spec.port);
    revision.is_some_and(|own| *own != record.revision) || (record.progress == Progress::BeingReplaced && is_moved)
}

fn missing_parts(record: &Record, running: &Running) -> Option<Problem> {
    let (inventory, seed) = (&running.inventory, &record.spec.seed);
    // A user who may not manage NetworkPolicies makes a seed without one.
    let is_missing = |key: &Key| {
        key.kind != Kind::NetworkPolicy && !inventory.hidden.contains(&key.kind) && !inventory.objects.contains_key(key)
    };
    let missing = Vec::from_iter(objects(&record.spec).keys().into_iter().filter(is_missing));
    let relays = running.pods_of(Component::Relay).chain(running.pods_of(Component::Mirror));
    let broken = relays.clone().filter(|pod| !pod.is_ready()).map(|pod| {
        let why = diagnose::pod(seed, pod, &[]).map_or("it is not ready".into(), |stuck| stuck.failure.problem.message);
        format!("{}: {why}", pod.node().unwrap_or(pod.name()))
    });
    let problem = match &missing[..] {
        [Key { kind: Kind::Service, .. }] => return Some(Problem::new("its Service is gone")),
        [_, ..] => Problem::new("some of its objects are gone").details(missing.iter().take(5).map(Key::to_string)),
        [] if relays.count() == 0 && record.spec.exposure != Exposure::NodePort => {
            return Some(Problem::new("its relays are gone"));
        }
        [] => Problem::new("some nodes have no working relay").details(broken),
    };
    (!problem.details.is_empty()).then_some(problem)
}
