//! `down`: removes everything that a seed made, and nothing else.

use crate::gate::{Confirmed, Gate, Holding};
use crate::mirror::{self, Failures, Writers};
use crate::model::{
    Command, Failure, Fault, NamespaceState, Node, OwnPod, Policy, Result, Route, Running, Unreadable, Via,
};
use crate::pods::ObjectSettings;
use crate::run::{Change, Overdue, Session, wait};
use crate::storage::{self, Cleaner, Erasure, Folder};
use crate::{deploy, health, recovery, safeguards, survey};
use ociseed_base::{Problem, count};
use ociseed_kube::{Key, Kind, PodState};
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

/// With `--force`, nothing that is wrong with the seed or a node keeps the seed in the cluster. A dry run only tells what would go.
pub async fn down(session: &Session) -> Result<Removed> {
    if session.request.dry_run {
        return session.guard(Box::pin(preview(session))).await;
    }
    let removed = Box::pin(remove(session)).await;
    let closed = session.close().await;
    let removed = removed?;
    closed?;
    Ok(removed)
}

fn is_forced(session: &Session) -> bool {
    matches!(session.request.command, Command::Down { is_forced: true })
}

async fn preview(session: &Session) -> Result<Removed> {
    let mut running = read(session).await?;
    let still_used_by = match holding(session, &mut running).await {
        Some(seed) => Gate::default().users_of(session, &seed).await,
        None => Vec::new(),
    };
    Ok(Removed { objects: keys(&running), still_used_by, ..Default::default() })
}

async fn remove(session: &Session) -> Result<Removed> {
    let Some((mut running, nodes)) = session.guard(Box::pin(open(session))).await? else {
        return Ok(Removed::default());
    };
    let nodes = nodes.as_deref();
    let confirmation = session.guard(Box::pin(confirm(session, &mut running))).await;
    if confirmation.is_err() && session.has_made_namespace() {
        session.delete_namespace().await?;
    }
    let (confirmed, still_used_by) = confirmation?;
    let unrestored = Box::pin(take_off_the_mirror(session, &running, nodes)).await?;

    // An interrupt does not stop this, since half a seed is of no use.
    let uncleared = Box::pin(clear_folders(Cleaner { session, nodes }, &running, &confirmed)).await?;
    let objects = keys(&running);
    remove_objects(session, objects.len(), &confirmed).await?;
    session.delete_namespace().await?;
    session.unless_interrupted(await_the_end(session)).await.unwrap_or(Ok(()))?;
    Ok(Removed { objects, still_used_by, unrestored, uncleared })
}

async fn await_the_end(session: &Session) -> Result<()> {
    let overdue = if is_forced(session) { Overdue::DeleteByForce } else { Overdue::Leave };
    let stopped = wait::gone_or(session, |pod| pod.name().starts_with(&session.seed.name), overdue).await;
    stopped.map_err(|failure| {
        failure.hint(format!("or delete them by force with {}", session.seed.command("down --force")))
    })?;
    storage::await_removal(session).await
}

/// Gives the nodes on which that has failed.
async fn take_off_the_mirror(session: &Session, running: &Running, nodes: Option<&[Node]>) -> Result<Failures> {
    let injectors = session.request.injector_ids();
    let policy = Policy::default();
    let settings = ObjectSettings { injectors: &injectors, ..ObjectSettings::without_pods(&session.seed, &policy) };
    let writers = Writers { session, settings, nodes };
    let outcome = session.guard(Box::pin(release_nodes(&writers, running))).await;
    if outcome.as_ref().is_err_and(|failure| failure.fault == Fault::Interrupted) {
        Box::pin(put_the_mirror_back(&writers, running)).await;
    }
    outcome
}

async fn read(session: &Session) -> Result<Running> {
    let running = recovery::running(&session.api, &session.seed).await?;
    match &running.unreadable {
        // It may have objects, or have done things to nodes, that this release does not know.
        Some(newer @ Unreadable::Newer(_)) if !is_forced(session) => Err(newer.problem(&session.seed).into()),
        _ => Ok(running),
    }
}

fn keys(running: &Running) -> Vec<Key> {
    running.inventory.objects.keys().cloned().chain(running.volumes.iter().map(Key::of)).collect()
}

/// Takes the lock, and reads the seed and the nodes. Gives `None` if there is neither a namespace nor a volume.
async fn open(session: &Session) -> Result<Option<(Running, Option<Vec<Node>>)>> {
    let Session { api, seed, .. } = session;
    if matches!(survey::namespace(api).await?, NamespaceState::Absent) {
        // The pods that empty the nodes' folders need a namespace, which then goes again.
        let Some(folder) = survey::volumes(api, seed).await?.iter().find_map(Folder::of) else { return Ok(None) };
        session.open(&NamespaceState::Absent, &folder.policy).await?;
    } else {
        match session.lock(&Policy::default()).await {
            // The lock only orders runs. A policy or a full etcd that refuses it must not keep a seed in the cluster.
            Ok(()) | Err(Failure { fault: Fault::Refused(_) | Fault::EtcdFull | Fault::NotFound, .. }) => {}
            Err(failure) => return Err(failure),
        }
    }
    let (running, nodes) = tokio::try_join!(read(session), survey::nodes(api))?;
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
    session.take_note_of(nodes.as_deref(), &running);
    for node in running.pods.iter().filter(|pod| pod.has_lost_its_node()).filter_map(|pod| pod.node()) {
        session.mark_dead(node);
    }
    Ok(Some((running, nodes)))
}

async fn holding(session: &Session, running: &mut Running) -> Option<Holding> {
    health::read_images(&session.api, running, None).await;
    Holding::of_running(running)
}

/// Asks first if anything may need the seed. Also gives what is known to.
async fn confirm(session: &Session, running: &mut Running) -> Result<(Confirmed, Vec<String>)> {
    let gate = Gate::default();
    let Some(seed) = holding(session, running).await else {
        // These are the leftovers of a run that never made a seed.
        return Ok((gate.check(&Holding::default(), &Holding::default())?, Vec::new()));
    };
    let confirmed = gate.confirm(session, &seed, None).await?;
    Ok((confirmed, gate.users_of(session, &seed).await))
}

/// Takes the mirror's blocks off the nodes, and gives those on which that has failed.
async fn release_nodes(writers: &Writers<'_>, running: &Running) -> Result<Failures> {
    let Session { seed, events, .. } = writers.session;
    let force = is_forced(writers.session);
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
        if log.has(&Change::WroteNodeFiles) {
            Ok(writers.set(Some(ledger)).await?.unwritten)
        } else {
            Ok(Failures::new())
        }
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
async fn clear_folders(cleaner: Cleaner<'_>, running: &Running, confirmed: &Confirmed) -> Result<Option<Problem>> {
    let session = cleaner.session;
    let folders = storage::known_folders(running);
    let seed = &session.seed;
    storage::warn_of_retained(session, running).await;
    if folders.is_empty() {
        return Ok(None);
    }
    deploy::sweep_workloads(session, &BTreeSet::new()).await?;
    let (erasure, hint) = if is_forced(session) {
        (Erasure::Forced, "delete them there by hand".into())
    } else {
        (
            Erasure::Thorough,
            format!("run {} again when those nodes are back, or have left the cluster", seed.command("down")),
        )
    };
    let uncleared = cleaner.clear(&folders, |_| erasure, confirmed).await?;
    Ok(storage::uncleared(seed, uncleared).map(|problem| problem.hint(hint)))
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
        Kind::Secret => running.spec().is_some_and(|spec| spec.via() == Via::Secret || spec.admission.is_some()),
        Kind::DaemonSet => {
            running.ledger.is_some()
                || running.spec().is_some_and(|spec| spec.route() != Route::NodePort || spec.keep.is_some())
        }
        Kind::NetworkPolicy => false,
        _ if kind.is_of_admission() => running.spec().is_some_and(|spec| spec.safeguards.drain_hold.is_held()),
        Kind::PodDisruptionBudget => {
            running.spec().is_some_and(|spec| safeguards::needs_budget(spec) && spec.safeguards.may_have_budget())
        }
        Kind::StatefulSet | Kind::PersistentVolumeClaim => {
            running.spec().is_some_and(|spec| spec.storage.has_volumes())
        }
        Kind::PersistentVolume => running.spec().is_some_and(|spec| spec.storage.folders().is_some()),
        _ => true,
    }
}
