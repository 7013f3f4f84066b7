//! `down`: removes everything that a seed made, and nothing else.

use crate::gate::{Confirmed, Gate, Holding};
use crate::mirror::{self, Failures, Writers};
use crate::model::{
    Exposure, Failure, Fault, NamespaceState, Node, Options, OwnPod, Policy, Result, Running, SeedSpec, Unreadable, Via,
};
use crate::pods::{self, ObjectSettings};
use crate::run::{Session, wait};
use crate::seed::{finish, inspect};
use crate::storage::{self, Cleaner, Erasure, Folder};
use crate::{recovery, safeguards, survey};
use ociseed_base::{Problem, count};
use ociseed_kube::{Key, Kind, PodState};
use ociseed_node::Injectors;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Removed {
    pub objects: Vec<Key>,
    /// Workloads whose images come from the seed.
    pub still_used_by: Vec<String>,
    /// Only with `force`: the nodes that may still hold the mirror's block.
    pub unrestored: Failures,
    /// The nodes' folders that could not be emptied.
    pub uncleared: Option<Problem>,
}

/// What [`down`] would remove.
pub async fn preview(session: &Session, force: bool) -> Result<Removed> {
    let preview = async {
        let mut running = read(session, force).await?;
        let still_used_by = match holding(session, &mut running).await {
            Some(seed) => Gate::default().users_of(session, &seed).await,
            None => Vec::new(),
        };
        Ok(Removed { objects: keys(&running), still_used_by, ..Default::default() })
    };
    session.guard(Box::pin(preview)).await
}

/// With `force`, nothing that is wrong with the seed or a node keeps the seed in the cluster.
pub async fn down(session: &Session, options: &Options, injectors: Injectors, force: bool) -> Result<Removed> {
    let outcome = async {
        let Some((mut running, nodes)) = session.guard(Box::pin(open(session, force))).await? else {
            return Ok(Removed::default());
        };
        let confirmation = session.guard(Box::pin(confirm(session, options, &mut running))).await;
        if confirmation.is_err() && session.has_made_namespace() {
            session.delete_namespace().await?;
        }
        let (confirmed, still_used_by) = confirmation?;
        let (ids, policy) = (pods::injector_ids(&injectors), Policy::default());
        let settings = ObjectSettings { injectors: &ids, ..ObjectSettings::without_pods(&session.seed, &policy) };
        let writers = Writers { session, injectors: &injectors, settings, nodes: nodes.as_deref() };
        let unrestored = match session.guard(Box::pin(release_nodes(&writers, &running, force))).await {
            Err(failure) if failure.fault == Fault::Interrupted => {
                Box::pin(put_the_mirror_back(&writers, &running)).await;
                return Err(failure);
            }
            outcome => outcome?,
        };
        let mut removed = Removed { objects: keys(&running), still_used_by, unrestored, uncleared: None };
        // An interrupt does not stop this, since half a seed is of no use.
        let cleaner = Cleaner { session, injectors: &injectors, nodes: nodes.as_deref() };
        removed.uncleared = Box::pin(clear_folders(cleaner, &running, force, &confirmed)).await?;
        remove_objects(session, removed.objects.len(), &confirmed).await?;
        session.delete_namespace().await?;
        let stopped = wait::gone(session, |pod| pod.name().starts_with(&session.seed.name), force);
        let hint = format!("or delete them by force with {}", session.seed.command("down --force"));
        session.unless_interrupted(stopped).await.unwrap_or(Ok(())).map_err(|failure| failure.hint(hint))?;
        if session.log.has_deleted_storage() {
            session.unless_interrupted(storage::await_removal(session)).await.unwrap_or(Ok(()))?;
        }
        Ok(removed)
    };
    let (outcome, closed): (Result<Removed>, _) = (outcome.await, session.close().await);
    outcome.and_then(|removed| closed.map(|()| removed))
}

async fn read(session: &Session, force: bool) -> Result<Running> {
    let running = recovery::running(&session.api, &session.seed).await?;
    match &running.unreadable {
        // It may have objects, or have done things to nodes, that this release does not know.
        Some(newer @ Unreadable::Newer(_)) if !force => Err(newer.problem(&session.seed).into()),
        _ => Ok(running),
    }
}

fn keys(running: &Running) -> Vec<Key> {
    running.inventory.objects.keys().cloned().chain(running.volumes.iter().map(Key::of)).collect()
}

/// Takes the lock, and reads the seed and the nodes. Gives `None` if there is neither a namespace nor a volume.
async fn open(session: &Session, force: bool) -> Result<Option<(Running, Option<Vec<Node>>)>> {
    let Session { api, seed, .. } = session;
    if matches!(survey::namespace(api).await?, NamespaceState::Absent) {
        // The pods that empty the nodes' folders need a namespace, which then goes again.
        let Some(folder) = survey::volumes(api, seed).await?.iter().find_map(Folder::of) else { return Ok(None) };
        session.open(true, &folder.policy).await?;
    } else {
        match session.lock().await {
            // The lock only orders runs. A policy or a full etcd that refuses it must not keep a seed in the cluster.
            Ok(()) | Err(Failure { fault: Fault::Refused(_) | Fault::EtcdFull | Fault::NotFound, .. }) => {}
            Err(failure) => return Err(failure),
        }
    }
    let (running, nodes) = tokio::try_join!(read(session, force), survey::nodes(api))?;
    let hidden = Vec::from_iter(
        running.inventory.hidden.iter().filter(|kind| may_have(**kind, &running)).map(|kind| kind.resource().plural),
    );
    if !hidden.is_empty() {
        let message = format!(
            "you may not list the {} in namespace {}, so the seed cannot be removed whole",
            hidden.join(", "),
            seed.namespace
        );
        return Err(Problem::new(message).hint("docs/rbac/ has the least roles for each mode").into());
    }
    session.log.begin(&running.inventory);
    session.mark_those_down(nodes.as_deref().unwrap_or_default());

    let gone = running
        .pods
        .iter()
        .filter_map(|pod| pod.node())
        .filter(|name| nodes.as_ref().is_some_and(|all| all.iter().all(|node| node.name != *name)));
    gone.chain(running.pods.iter().filter(|pod| pod.has_lost_its_node()).filter_map(|pod| pod.node()))
        .for_each(|node| session.mark_dead(node));
    Ok(Some((running, nodes)))
}

async fn holding(session: &Session, running: &mut Running) -> Option<Holding> {
    inspect::read_images(&session.api, running, None).await;
    Holding::of_running(running)
}

/// Asks first if anything may need the seed. Also gives what is known to.
async fn confirm(session: &Session, options: &Options, running: &mut Running) -> Result<(Confirmed, Vec<String>)> {
    let gate = Gate::default();
    let Some(seed) = holding(session, running).await else {
        // These are the leftovers of a run that never made a seed.
        return Ok((gate.check(&Holding::default(), &Holding::default())?, Vec::new()));
    };
    let confirmed = gate.confirm(session, options, &seed, None).await?;
    Ok((confirmed, gate.users_of(session, &seed).await))
}

/// Takes the mirror's blocks off the nodes, and gives those on which that has failed.
async fn release_nodes(writers: &Writers<'_>, running: &Running, force: bool) -> Result<Failures> {
    let Session { seed, events, .. } = writers.session;
    let unrestored = match writers.set(None).await {
        Err(failure) if force => Failures::from([("every node".into(), *failure.problem)]),
        outcome => outcome?.unrestored,
    };
    if running.ledger.as_ref().is_some_and(|ledger| ledger.is_manual) {
        events.warning(mirror::REMOVE_SETTINGS);
    }
    if !unrestored.is_empty() && !force {
        let problem = Problem::new(
            "the registry files of these nodes could not be restored, so the seed stays and keeps the mirror's port",
        )
        .including_each(unrestored)
        .hint(format!("run {} again when they are back, or have left the cluster", seed.command("down")))
        .hint("or remove the seed all the same with --force");
        return Err(problem.into());
    }
    Ok(unrestored)
}

/// The seed stays after an interrupt, and so the nodes need its mirror.
async fn put_the_mirror_back(writers: &Writers<'_>, running: &Running) {
    let Session { seed, log, events, .. } = writers.session;
    let Some(ledger) = &running.ledger else { return };
    events.failed();
    let mut failures = Vec::new();
    let written = async {
        log.settle().await?;
        if log.has_node_files() { Ok(writers.set(Some(ledger)).await?.unwritten) } else { Ok(Failures::new()) }
    };
    match written.await {
        Ok::<_, Failure>(unwritten) => {
            failures.extend(unwritten.into_iter().map(|(node, why)| format!("{node}: {}", why.message)))
        }
        Err(failure) => failures.extend(failure.problem.lines()),
    }
    failures.extend(log.restore(|key| key.kind == Kind::DaemonSet).await);
    failures.extend(log.sweep(|key| running.inventory.objects.contains_key(key)).await);
    if failures.is_empty() {
        events.note("The seed stays, with its mirror");
    } else {
        let problem = Problem::new("the seed stays, but some nodes may have lost its mirror").details(failures);
        events.warning(problem.hint(format!("run {} or {}", seed.command("repair"), seed.command("down"))).to_string());
    }
}

/// Gives the folders that could not be emptied. Their volumes stay for the next `down`, unless it is by `force`.
async fn clear_folders(
    cleaner: Cleaner<'_>,
    running: &Running,
    force: bool,
    confirmed: &Confirmed,
) -> Result<Option<Problem>> {
    let (session, folders) = (
        cleaner.session,
        Folder::all_of(&running.volumes, running.spec().map(storage::folders_of).unwrap_or_default()),
    );
    let seed = &session.seed;
    storage::warn_of_retained(session, running).await;
    if folders.is_empty() {
        return Ok(None);
    }
    finish::sweep_workloads(session, &BTreeSet::new()).await?;
    let erasure = if force { Erasure::Forced } else { Erasure::Thorough };
    let left = storage::uncleared(seed, cleaner.clear(&folders, |_| erasure, confirmed).await?);
    Ok(left.map(|problem| match force {
        true => problem.hint("delete them there by hand"),
        false => problem
            .hint(format!("run {} again when those nodes are back, or have left the cluster", seed.command("down"))),
    }))
}

async fn remove_objects(session: &Session, objects: usize, _: &Confirmed) -> Result<()> {
    if objects > 0 {
        session.events.step(format!("Removing {}", count(objects, "object")));
    }
    let problem = Problem::new("the seed could not be removed whole").details(session.log.sweep(|_| false).await);
    if problem.details.is_empty() {
        Ok(())
    } else {
        Err(problem.hint(format!("run {} again", session.seed.command("down"))).into())
    }
}

/// A user whose role leaves out a kind cannot have made one, unless the spec says that somebody did.
fn may_have(kind: Kind, running: &Running) -> bool {
    match kind {
        Kind::Secret => running.spec().is_some_and(|spec| spec.via == Via::Secret || spec.admission.is_some()),
        Kind::DaemonSet => {
            running.ledger.is_some()
                || running.spec().is_some_and(|spec| spec.exposure != Exposure::NodePort || spec.keep.is_some())
        }
        Kind::NetworkPolicy => false,
        _ if kind.is_of_admission() => running.spec().is_some_and(|spec| spec.drain_hold.is_held()),
        Kind::PodDisruptionBudget => {
            running.spec().is_some_and(|spec| safeguards::needs_budget(spec) && spec.may_have_budget)
        }
        Kind::StatefulSet | Kind::PersistentVolumeClaim => running.spec().is_some_and(SeedSpec::has_volumes),
        Kind::PersistentVolume => running.spec().is_some_and(|spec| spec.folders().is_some()),
        _ => true,
    }
}
