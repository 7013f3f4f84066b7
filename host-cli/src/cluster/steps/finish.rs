//! How a run ends: it removes what the new seed does not need, or takes back what it did. Each function gives what it
//! could not do.

use super::payload::Payload;
use super::wait;
use super::writers::Writers;
use crate::cluster::k8s::{Key, Kind, Metadata, PodState};
use crate::cluster::model::options::Via;
use crate::cluster::model::{Component, Failure, Inputs, Ledger, OwnPod, Result, SeedSpec, record};
use crate::cluster::objects::{Settings, objects};
use crate::cluster::plan::drift;
use crate::cluster::plan::mirror::{Failures, REMOVE_SETTINGS};
use crate::cluster::session::Session;
use crate::cluster::survey;
use crate::problem::Problem;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// For the old seed's relays to come back.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(15);

fn lines(outcome: Result<()>) -> Vec<String> {
    outcome.err().map(|failure| failure.problem.lines()).unwrap_or_default()
}

/// After the point of no return. `unrestored` are the nodes that may still point at an older mirror's port.
pub async fn tidy(
    session: &Session,
    payload: &Payload,
    spec: &SeedSpec,
    inputs: &Inputs,
    mut unrestored: Failures,
) -> Vec<String> {
    let objects = objects(spec);
    let mut kept = objects.keys();
    if spec.mirror.is_none() && inputs.running.ledger.is_some() {
        unrestored = set_node_files(session, payload, inputs, None).await;
        session.events.warning("without --mirror, the original names no longer lead to the seed");
    }
    let port = spec.mirror.as_ref().map(|mirror| mirror.port);
    if inputs.running.ledger.as_ref().is_some_and(|old| old.is_manual && Some(old.port) != port) {
        session.events.warning(REMOVE_SETTINGS);
    }
    if !unrestored.is_empty() {
        let problem = Problem::new("these nodes keep their old registry files, so the old mirror's relays stay");
        session.events.warning(problem.including_each(unrestored).to_string());
        let before = inputs.running.inventory.objects.iter();
        let needed = before.filter(|(_, own)| Component::Mirror.includes(own) || Component::Injector.includes(own));
        kept.extend(needed.map(|(key, _)| key.clone()));
    }
    let revisions = [objects.revision()];
    let retire = session.unless_interrupted(await_others(session, &kept, &revisions));
    let (failures, retired) = tokio::join!(session.log.sweep(|key| kept.contains(key)), retire);
    [failures, retired.map(lines).unwrap_or_default()].concat()
}

/// Goes back to the seed as the run found it. A `load` also removes the leftovers of a run that never finished.
pub async fn undo(session: &Session, payload: &Payload, inputs: &Inputs, has_failed: bool) -> Vec<String> {
    let Session { api, seed, log, events, .. } = session;
    if !log.has_begun() {
        return if session.has_made_namespace() { lines(session.delete_namespace().await) } else { Vec::new() };
    }
    let (old, keeps) = (inputs.running.finished(), has_failed && inputs.options.keep_on_failure);
    let mut failures = lines(log.settle().await);
    if keeps {
        events.warning(format!("what this run made is kept; {} removes it", seed.command("down")));
        if old.is_none() {
            return [failures, drop_claim(session).await].concat();
        }
    }
    let is_clearing = old.is_none() && !inputs.options.is_lasting();
    let before = inputs.running.inventory.objects.keys().filter(|key| !is_clearing && key.kind != Kind::Lease);
    let mut kept = BTreeSet::from_iter(before.cloned());

    if log.has_node_files() || is_clearing {
        let unrestored =
            set_node_files(session, payload, inputs, inputs.running.ledger.as_ref().filter(|_| !is_clearing)).await;
        if !unrestored.is_empty() {
            // The relays hold the mirror's port, so they go only when no node points at it.
            failures.extend(Problem::new("the registry files were not restored").including_each(unrestored).lines());
            let all = [Kind::DaemonSet, Kind::ConfigMap, Kind::ServiceAccount]
                .into_iter()
                .flat_map(|kind| log.existing(kind));
            let is_needed = |key: &Key| {
                ["-mirror", "-injector-"].iter().any(|infix| key.name[seed.name.len()..].starts_with(infix))
            };
            kept.extend(all.filter(|key| key.kind == Kind::ServiceAccount || is_needed(key)));
        }
    }
    events.step(if keeps { "Going back to the old seed" } else { "Removing what this run made" });
    let deployment =
        async || api.get::<Deployment>(&seed.name).await.ok().flatten().filter(|own| seed.owns(&own.metadata));
    // A provisional Deployment keeps the new pod, to look at or to resume, beside the old one that serves.
    let keeps_pod = keeps && deployment().await.is_some_and(|own| record::is_provisional(&own));
    let is_restored =
        |key: &Key| kept.contains(key) && *key != Ledger::key(seed) && !(keeps_pod && key.kind == Kind::Deployment);
    failures.extend(log.restore(is_restored).await);
    failures.extend(log.sweep(|key| kept.contains(key) || (keeps && key.kind != Kind::Lease)).await);

    if failures.is_empty() && !keeps {
        if session.has_made_namespace() || (is_clearing && !inputs.running.inventory.objects.is_empty()) {
            failures.extend(lines(session.delete_namespace().await));
        }
        let restored = deployment().await;
        let revisions = restored.iter().map(record::revision).chain(old.map(|old| old.revision.as_str()));
        failures.extend(lines(await_others(session, &kept, &Vec::from_iter(revisions)).await));
    }
    if let Some(pod) = inputs.running.pod().filter(|pod| old.is_some() && pod.is_ready()) {
        match old_seed_serves(session, pod).await {
            true if inputs.options.load.is_some() => {}
            true => events.note("The old seed goes on serving"),
            false if inputs.options.load.is_some() && !has_failed => {}
            false => events.warning(format!(
                "the seed is still the old one, but it was not seen healthy; {} says why",
                seed.command("status")
            )),
        }
    }
    failures
}

/// For where everything else stays as it is.
pub async fn drop_claim(session: &Session) -> Vec<String> {
    session.log.sweep(|key| key.kind != Kind::Lease).await
}

/// Gives up the lock, and reports `failures`. Gives true if there are none.
pub async fn close(session: &Session, mut failures: Vec<String>, seed_stays: bool) -> bool {
    failures.extend(lines(session.close().await));
    let way_out = session.seed.command(if seed_stays { "repair" } else { "down" });
    let problem =
        Problem::new("not everything could be cleaned up").details(failures).hint(format!("run {way_out} later"));
    if !problem.details.is_empty() {
        session.events.warning(problem.to_string());
    }
    problem.details.is_empty()
}

/// Gives the nodes whose files are not as `ledger` says.
async fn set_node_files(session: &Session, payload: &Payload, inputs: &Inputs, ledger: Option<&Ledger>) -> Failures {
    let settings =
        Settings { injectors: &inputs.injectors, ..Settings::without_pods(&session.seed, &inputs.options.policy) };
    let writers = Writers { session, payload, settings, nodes: inputs.facts.nodes.as_deref() };
    match Box::pin(writers.set(ledger)).await {
        Ok(outcome) => outcome
            .unrestored
            .into_iter()
            .chain(outcome.unwritten.into_iter().filter(|(node, _)| !session.is_dead(node)))
            .collect(),
        Err(Failure { problem, .. }) => [("every node".into(), *problem)].into(),
    }
}

/// Waits for the pods to go that belong neither to a DaemonSet that is `kept`, nor to one of the seed's `revisions`.
async fn await_others(session: &Session, kept: &BTreeSet<Key>, revisions: &[&str]) -> Result<()> {
    let is_doomed = |pod: &Pod| match pod.metadata.owner() {
        Some(("DaemonSet", name)) => !kept.contains(&Key::new(Kind::DaemonSet, name)),
        Some(_) => {
            Component::Registry.includes(&pod.metadata) && !pod.revision().is_some_and(|own| revisions.contains(&own))
        }
        None => false,
    };
    wait::gone(session, is_doomed, false).await
}

/// `old_pod` is the one that served when the run began.
async fn old_seed_serves(session: &Session, old_pod: &Pod) -> bool {
    let deadline = Instant::now() + RECOVERY_PATIENCE.min(session.timeout);
    while !old_pod.node().is_some_and(|node| session.is_dead(node)) && Instant::now() < deadline {
        let Ok(mut running) = survey::running(&session.api, &session.seed).await else { return false };
        let nodes = running.pods.iter().filter(|pod| session.is_stranded(pod)).filter_map(|pod| pod.node());
        running.dead_nodes = nodes.map(String::from).collect();
        if let Some((record, pod)) = running.finished().zip(running.pod().filter(|pod| pod.is_ready()))
            && drift::is_in_place(record, &running)
        {
            return match survey::ask(&session.api, pod, &record.spec, RECOVERY_PATIENCE / 3).await {
                Ok(served) => record.spec.index == Some(served.index),
                Err(_) => record.spec.via != Via::Stream || pod.metadata.uid == old_pod.metadata.uid,
            };
        }
        sleep(Duration::from_millis(500)).await;
    }
    false
}
