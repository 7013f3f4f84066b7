//! How a run ends: it removes what the new seed does not need, or takes back what it did. Each function gives what it
//! could not do.

use super::converge::Converge;
use super::drift;
use super::objects;
use super::objects::Objects;
use crate::gate::Confirmed;
use crate::mirror::{self, Failures};
use crate::model::{Component, Failure, GROUP, Ledger, OwnPod, Result, SeedSpec, Via};
use crate::run::{Session, wait};
use crate::safeguards::port;
use crate::storage::{self, Cleaner, Erasure, Folder};
use crate::{stream, survey};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::{Problem, count};
use ociseed_kube::{Key, Kind, Metadata, Object, PodState};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// For the old seed's relays to come back.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(15);

fn lines(outcome: Result<()>) -> Vec<String> {
    outcome.err().map(|failure| failure.problem.lines()).unwrap_or_default()
}

/// After the commit. `unrestored` are the nodes that may still point at an older mirror's port.
/// Without an `erasure`, the folders that the seed no longer needs stay as they are.
pub async fn tidy(
    converge: Converge<'_>,
    spec: &SeedSpec,
    unrestored: Failures,
    erasure: Option<&Confirmed>,
) -> Vec<String> {
    let (Converge { session, inputs, payload }, objects) = (converge, objects(spec));
    // The copy of the record comes first, since the old one names what is about to go.
    let mut failures = lines(session.log.apply(&objects.account).await.map(drop));
    let mut kept = objects.keys();
    kept.extend(mirror::retire_the_old(session, &payload.injectors, spec, inputs, unrestored).await);
    let own = storage::folders_of(spec);
    let cleared = match erasure {
        Some(confirmed) => clear_folders(converge, &kept, |folder| !folder.is_among(&own), confirmed).await,
        None => Ok(None),
    };
    match cleared {
        Ok(None) => {}
        Ok(Some(problem)) => session.events.warning(
            problem.hint(format!("{} empties them once their nodes are back", spec.seed.command("repair"))).to_string(),
        ),
        Err(failure) => failures.extend(failure.problem.lines()),
    }
    failures.extend(session.log.sweep(|key| kept.contains(key)).await);
    if failures.is_empty() {
        failures.extend(
            session.unless_interrupted(await_others(session, &kept, &objects)).await.map(lines).unwrap_or_default(),
        );
    }
    failures
}

/// Removes all other workloads than those of `objects`, and waits for their pods to go.
pub async fn retire_workloads(session: &Session, objects: &Objects) -> Result<()> {
    let kept = objects.keys();
    sweep_workloads(session, &kept).await?;
    wait::gone(session, |pod| is_other_replica(pod, objects), false).await
}

/// Deletes the workloads that are not `kept`, so that none starts a pod on a folder again.
pub async fn sweep_workloads(session: &Session, kept: &BTreeSet<Key>) -> Result<()> {
    let failures =
        session.log.sweep(|key| kept.contains(key) || !matches!(key.kind, Kind::Deployment | Kind::StatefulSet)).await;
    if failures.is_empty() {
        Ok(())
    } else {
        Err(Problem::new("the old replicas could not be removed").details(failures).into())
    }
}

/// Empties the seed's folders that are `doomed`. Gives those that stay, since their nodes could not empty them.
async fn clear_folders(
    converge: Converge<'_>,
    kept: &BTreeSet<Key>,
    is_doomed: impl Fn(&Folder) -> bool,
    confirmed: &Confirmed,
) -> Result<Option<Problem>> {
    let Converge { session, inputs, payload } = converge;
    let known =
        Folder::all_of(&inputs.running.volumes, inputs.running.spec().map(storage::folders_of).unwrap_or_default());
    let mut folders = Folder::all_of(&survey::volumes(&session.api, &session.seed).await?, known.clone());
    folders.retain(is_doomed);
    if folders.is_empty() {
        return Ok(None);
    }
    sweep_workloads(session, kept).await?;
    let erasure_of = |folder: &Folder| {
        let has_our_images = folder.is_among(&known) || session.log.has_filled(&folder.host.node);
        if has_our_images { Erasure::Thorough } else { Erasure::UnlessAnothers(inputs.id()) }
    };
    let cleaner = Cleaner { session, injectors: &payload.injectors, nodes: inputs.facts.nodes.as_deref() };
    let left = Box::pin(cleaner.clear(&folders, erasure_of, confirmed)).await?;
    Ok(storage::uncleared(&session.seed, left))
}

/// Goes back to the seed as the run found it. A `load` also removes the leftovers of a run that never finished.
pub async fn undo(converge: Converge<'_>, has_failed: bool) -> Vec<String> {
    let Converge { session, inputs, payload } = converge;
    let (Session { seed, log, events, .. }, running) = (session, &inputs.running);
    if !log.has_begun() {
        return if session.has_made_namespace() { lines(session.delete_namespace().await) } else { Vec::new() };
    }
    let (old, keeps) = (running.finished(), has_failed && inputs.options.keep_on_failure);
    let mut failures = lines(log.settle().await);
    if keeps {
        events.warning(format!(
            "what this run made is kept; {} removes it",
            seed.command(if old.is_some() { "repair" } else { "down" })
        ));
        if old.is_none() {
            return [failures, drop_claim(session).await].concat();
        }
    }
    let is_clearing = old.is_none() && !inputs.options.is_lasting();
    let old_objects = old.map(|old| objects(&old.spec));
    let mut kept = BTreeSet::from_iter(
        running.inventory.objects.keys().filter(|key| !is_clearing && key.kind != Kind::Lease).cloned(),
    );
    // The old StatefulSet makes a missing claim again, and its pod would keep that from going.
    let of_old = old_objects.iter().filter(|own| own.workloads.iter().any(|set| kept.contains(&set.key())));
    kept.extend(Vec::from_iter(of_old.flat_map(|own| own.claims.iter().map(Object::key))));
    if (log.has_node_files() || is_clearing)
        && let Err((problem, needed)) =
            mirror::go_back(session, &payload.injectors, inputs, running.ledger.as_ref().filter(|_| !is_clearing)).await
    {
        failures.extend(problem.lines());
        kept.extend(needed);
    }

    events.step(if keeps { "Going back to the old seed" } else { "Removing what this run made" });
    let changed_sets = log.changed(Kind::StatefulSet);
    // The old Service may need its NodePort back.
    if !kept.contains(&port::key(seed)) {
        failures.extend(lines(port::release(session).await));
    }
    failures.extend(log.restore(|key| kept.contains(key) && *key != Ledger::key(seed)).await);
    if let Some(old) = old {
        failures.extend(lines(Box::pin(storage::go_back(session, &old.spec, &changed_sets)).await));
        if old.spec.via == Via::Stream && !old.is_of_an_earlier_release() && inputs.options.has_sources() && !keeps {
            // A pod that this run has restarted has the same name.
            let is_filled = |pod: &&Pod| pod.node().is_some_and(|node| log.has_filled(node) && !session.is_dead(node));
            let filled = Vec::from_iter(running.serving().filter(is_filled));
            failures.extend(Box::pin(stream::drop_leftovers(session, &old.spec, &filled)).await);
        }
    }
    if !keeps {
        // Folders that were there before may hold the only copy of an earlier seed's images.
        let before = Folder::all_of(&running.volumes, running.spec().map(storage::folders_of).unwrap_or_default());
        match clear_folders(converge, &kept, |folder| !folder.is_among(&before), &Confirmed::for_what_this_run_made())
            .await
        {
            Ok(left) => failures.extend(left.iter().flat_map(Problem::lines)),
            Err(failure) => failures.extend(failure.problem.lines()),
        }
    }
    failures.extend(log.sweep(|key| kept.contains(key) || (keeps && key.kind != Kind::Lease)).await);
    if failures.is_empty() && !keeps {
        if session.has_made_namespace() || (is_clearing && !running.inventory.objects.is_empty()) {
            failures.extend(lines(session.delete_namespace().await));
        }
        let before = BTreeSet::from_iter(running.pods.iter().filter(|_| !is_clearing).filter_map(|pod| pod.revision()));
        let is_doomed = |pod: &Pod| match pod.metadata.owner() {
            Some((kind @ ("DaemonSet" | "StatefulSet"), name)) => {
                !kept.contains(&Key::new(if kind == "DaemonSet" { Kind::DaemonSet } else { Kind::StatefulSet }, name))
            }
            Some(_) => {
                pod.is_terminating()
                    || !pod
                        .revision()
                        .is_some_and(|own| before.contains(own) || old.is_some_and(|old| old.revision == own))
                    || is_of_a_swept_deployment(pod, &kept)
            }
            None => false,
        };
        failures.extend(lines(await_gone(session, is_doomed).await));
    }
    if old.is_some()
        && !running.is_unrecorded()
        && let Some(pod) = running.serving().next()
    {
        match old_seed_serves(session, pod).await {
            true if inputs.options.load().is_some() => {}
            true => events.note("The old seed goes on serving"),
            false if inputs.options.load().is_some() && !has_failed => {}
            false => events.warning(format!(
                "the seed is still the old one, but it was not seen healthy; {} says why",
                seed.command("status")
            )),
        }
    }
    failures
}

fn is_of_a_swept_deployment(pod: &Pod, kept: &BTreeSet<Key>) -> bool {
    pod.metadata.label(GROUP).is_some_and(|name| !kept.contains(&Key::new(Kind::Deployment, name)))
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

/// For a seed of which only some replicas are `full`.
pub fn too_few(spec: &SeedSpec, full: u32, obstacle: Option<&Failure>) -> Problem {
    let why = obstacle.map_or(Problem::new("the node of another is down or drained"), |failure| {
        *failure.clone().about("another cannot start").problem
    });
    let problem = Problem::new(format!("only {full} of {} are full", count(spec.replicas as usize, "replica")));
    problem.including(why).hint(format!("when that is mended, run {}", spec.seed.command("repair")))
}

/// Whether `pod` is a replica that none of the lasting workloads of `objects` is to have.
fn is_other_replica(pod: &Pod, objects: &Objects) -> bool {
    let is_ours = match pod.metadata.owner() {
        Some(("StatefulSet", _)) => {
            objects.claims.iter().any(|claim| claim.metadata.name().ends_with(&format!("-{}", pod.name())))
        }
        _ => objects
            .workloads
            .iter()
            .filter_map(|own| own.template()?.metadata)
            .any(|own| own.label(GROUP) == pod.metadata.label(GROUP)),
    };
    Component::Registry.includes(&pod.metadata) && !(is_ours && pod.revision() == Some(&objects.revision))
}

/// Waits for the pods to go that belong neither to a DaemonSet that is `kept`, nor to a workload of `objects`.
async fn await_others(session: &Session, kept: &BTreeSet<Key>, objects: &Objects) -> Result<()> {
    let is_doomed = |pod: &Pod| match pod.metadata.owner() {
        Some(("DaemonSet", name)) => !kept.contains(&Key::new(Kind::DaemonSet, name)),
        owner => owner.is_some() && is_other_replica(pod, objects),
    };
    await_gone(session, is_doomed).await
}

async fn await_gone(session: &Session, is_doomed: impl Fn(&Pod) -> bool) -> Result<()> {
    wait::gone(session, is_doomed, false).await?;
    if session.log.has_deleted_storage() { storage::await_removal(session).await } else { Ok(()) }
}

/// `old_pod` is the one that served when the run began.
async fn old_seed_serves(session: &Session, old_pod: &Pod) -> bool {
    let deadline = Instant::now() + RECOVERY_PATIENCE.min(session.timeout);
    while !old_pod.node().is_some_and(|node| session.is_dead(node)) && Instant::now() < deadline {
        let Ok(mut running) = survey::running(&session.api, &session.seed).await else { return false };
        let nodes = running.pods.iter().filter(|pod| session.is_stranded(pod)).filter_map(|pod| pod.node());
        running.dead_nodes = nodes.map(String::from).collect();
        if let Some((record, pod)) = running.finished().zip(running.serving().next())
            && drift::leads_to_the_replicas(record, &running)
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
