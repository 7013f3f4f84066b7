//! `down`: removes everything that a seed made, and nothing else.

use super::k8s::{Key, Kind};
use super::model::options::{Policy, Via};
use super::model::{Exposure, Failure, Fault, NamespaceState, OwnPod, Result, Running, Unreadable};
use super::objects::Settings;
use super::plan::{self, mirror, mirror::Failures};
use super::session::Session;
use super::steps::writers::Writers;
use super::steps::{Payload, wait};
use super::survey;
use crate::images::Images;
use crate::injectors::Injectors;
use crate::problem::{Problem, count};

#[derive(Default)]
pub struct Removed {
    pub objects: Vec<Key>,
    /// Workloads whose images come from the seed.
    pub still_used_by: Vec<String>,
    /// Only with `force`: the nodes that may still hold the mirror's block.
    pub unrestored: Failures,
}

/// What [`down`] would remove.
pub async fn preview(session: &Session, force: bool) -> Result<Removed> {
    let preview = async {
        let running = read(session, force).await?;
        let still_used_by = survey::users(&session.api, &running).await?;
        Ok(Removed { objects: running.inventory.objects.into_keys().collect(), still_used_by, ..Default::default() })
    };
    session.guard(Box::pin(preview)).await
}

/// With `force`, nothing that is wrong with the seed or a node keeps the seed in the cluster.
pub async fn down(session: &Session, injectors: Injectors, force: bool) -> Result<Removed> {
    let outcome = async {
        let Some(removed) = session.guard(Box::pin(release_nodes(session, injectors, force))).await? else {
            return Ok(Removed::default());
        };
        // An interrupt does not stop this, since half a seed is of no use.
        remove_objects(session, removed.objects.len()).await?;
        session.delete_namespace().await?;
        let stopped = wait::gone(session, |pod| pod.name().starts_with(&session.seed.name), force);
        let hint = format!("or delete them by force with {}", session.seed.command("down --force"));
        session.unless_interrupted(stopped).await.unwrap_or(Ok(())).map_err(|failure| failure.hint(hint))?;
        Ok(removed)
    };
    let (outcome, closed): (Result<Removed>, _) = (outcome.await, session.close().await);
    outcome.and_then(|removed| closed.map(|()| removed))
}

async fn read(session: &Session, force: bool) -> Result<Running> {
    let running = survey::running(&session.api, &session.seed).await?;
    match &running.unreadable {
        // It may have objects, or have done things to nodes, that this release does not know.
        Some(newer @ Unreadable::Newer(_)) if !force => Err(newer.problem(&session.seed).into()),
        _ => Ok(running),
    }
}

/// Takes the lock, and the mirror's blocks off the nodes. Gives `None` if there is not even a namespace.
async fn release_nodes(session: &Session, injectors: Injectors, force: bool) -> Result<Option<Removed>> {
    let Session { api, seed, events, .. } = session;
    if matches!(survey::namespace(api).await?, NamespaceState::Absent) {
        return Ok(None);
    }
    match session.lock().await {
        // The lock only orders runs. A policy or a full etcd that refuses it must not keep a seed in the cluster.
        Ok(()) | Err(Failure { fault: Fault::Refused(_) | Fault::EtcdFull | Fault::NotFound, .. }) => {}
        Err(failure) => return Err(failure),
    }
    let (running, nodes) = tokio::try_join!(read(session, force), survey::nodes(api))?;
    let hidden = Vec::from_iter(
        running.inventory.hidden.iter().filter(|kind| may_have(**kind, &running)).map(|kind| kind.resource().1),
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

    let restore = async {
        let (payload, policy) = (Payload::new(Images::default(), injectors, None, events).await?, Policy::default());
        let settings =
            Settings { injectors: &plan::injector_ids(&payload.injectors), ..Settings::without_pods(seed, &policy) };
        match (Writers { session, payload: &payload, settings, nodes: nodes.as_deref() }).set(None).await {
            Err(failure) if force => Ok(Failures::from([("every node".into(), *failure.problem)])),
            outcome => Ok(outcome?.unrestored),
        }
    };
    let (still_used_by, unrestored) = tokio::try_join!(survey::users(api, &running), restore)?;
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
    Ok(Some(Removed { objects: running.inventory.objects.into_keys().collect(), still_used_by, unrestored }))
}

async fn remove_objects(session: &Session, objects: usize) -> Result<()> {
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
        Kind::Secret => running.spec().is_some_and(|spec| spec.via == Via::Secret),
        Kind::DaemonSet => {
            running.ledger.is_some()
                || running.spec().is_some_and(|spec| spec.exposure != Exposure::NodePort || spec.keep.is_some())
        }
        Kind::NetworkPolicy => false,
        Kind::PodDisruptionBudget => running.spec().is_some_and(|spec| spec.replicas > 1 && spec.may_have_budget),
        _ => true,
    }
}
