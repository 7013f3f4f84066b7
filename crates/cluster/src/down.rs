//! `down`: removes everything that a seed made, and nothing else.

use super::features::Features;
use crate::gate::{Confirmed, Gate, Holding};
use crate::model::{
    Failure, Fault, NamespaceState, Node, OwnPod, Policy, Result, Route, Running, SeedSpec, Unreadable, Via,
};
use crate::run::{Overdue, Session, wait};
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
    /// Only with `--force`: what a feature could not take off the nodes.
    pub remains: Vec<Problem>,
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
    let mut remains = Vec::new();
    for feature in Features::default().all().into_iter().rev() {
        remains.extend(feature.remove(session, &running, nodes).await?);
    }

    // An interrupt does not stop this, since half a seed is of no use.
    let uncleared = Box::pin(clear_folders(Cleaner { session, nodes }, &running, &confirmed)).await?;
    let objects = keys(&running);
    remove_objects(session, objects.len(), &confirmed).await?;
    session.delete_namespace().await?;
    session.unless_interrupted(await_the_end(session)).await.unwrap_or(Ok(()))?;
    Ok(Removed { objects, still_used_by, remains, uncleared })
}

async fn await_the_end(session: &Session) -> Result<()> {
    let overdue = if session.request.command.is_forced() { Overdue::DeleteByForce } else { Overdue::Leave };
    let stopped = wait::gone_or(session, |pod| pod.name().starts_with(&session.seed.name), overdue).await;
    stopped.map_err(|failure| {
        failure.hint(format!("or delete them by force with {}", session.seed.command("down --force")))
    })?;
    storage::await_removal(session).await
}

async fn read(session: &Session) -> Result<Running> {
    let running = recovery::running(&session.api, &session.seed).await?;
    match &running.unreadable {
        // It may have objects, or have done things to nodes, that this release does not know.
        Some(newer @ Unreadable::Newer(_)) if !session.request.command.is_forced() => {
            Err(newer.problem(&session.seed).into())
        }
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
    let hidden = running.inventory.hidden.iter().filter(|kind| may_have(**kind, &running));
    let hidden: Vec<String> = hidden.map(|kind| kind.resource().plural).collect();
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
    let (erasure, hint) = if session.request.command.is_forced() {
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
    let says = |test: fn(&SeedSpec) -> bool| running.spec().is_some_and(test);
    match kind {
        Kind::Secret => says(|spec| spec.via() == Via::Secret || spec.admission.is_some()),
        Kind::DaemonSet => {
            running.ledger.is_some() || says(|spec| spec.route() != Route::NodePort || spec.keep.is_some())
        }
        Kind::NetworkPolicy => false,
        Kind::PodDisruptionBudget => says(|spec| safeguards::needs_budget(spec) && spec.safeguards.may_have_budget()),
        Kind::StatefulSet | Kind::PersistentVolumeClaim => says(|spec| spec.storage.has_volumes()),
        Kind::PersistentVolume => says(|spec| spec.storage.folders().is_some()),
        _ if kind.is_of_admission() => says(|spec| spec.safeguards.drain_hold.is_held()),
        _ => true,
    }
}
