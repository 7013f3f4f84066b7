//! Removes what the new seed does not need.

use super::attempt::Seeded;
use super::converge::{Converge, Phase};
use crate::gate::Confirmed;
use crate::model::{Component, GROUP, Observed, OwnPod, REVISION, Result};
use crate::plan::{self, Objects};
use crate::run::{Session, wait};
use crate::self_repair;
use crate::storage::{self, Cleaner, Erasure, Folder};
use crate::survey::{self, Doing};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Key, Kind, Metadata, Object};
use std::collections::BTreeSet;

/// The lines of a failure, for the list of what could not be cleaned up.
pub fn lines_of<T>(outcome: Result<T>) -> Vec<String> {
    outcome.err().map(|failure| failure.problem.lines()).unwrap_or_default()
}

/// After the commit. Gives what it could not do.
pub async fn tidy(converge: Converge<'_>, seeded: &Seeded) -> Vec<String> {
    let Converge { session, observed, .. } = converge;
    let spec = &seeded.spec;
    let objects = plan::objects(spec);
    // The copy of the record comes first, since the old one names what is about to go.
    let mut leftovers = lines_of(converge.apply(spec, Phase::RecordCopy).await);
    let mut kept = objects.keys();
    kept.extend(crate::history::keys(&spec.seed));
    for feature in converge.features.all() {
        kept.extend(feature.retire(converge.scene(), spec).await);
    }

    if let Some(confirmed) = &seeded.erasure {
        match clear_folders(session, observed, &kept, &storage::folders_of(spec), confirmed).await {
            Ok(None) => {}
            Ok(Some(uncleared)) => {
                let hint = format!("{} empties them once their nodes are back", spec.seed.command("repair"));
                session.events.warning(uncleared.hint(hint).to_string());
            }
            Err(failure) => leftovers.extend(failure.problem.lines()),
        }
    }
    leftovers.extend(session.log.sweep(|key| kept.contains(key)).await);
    if !leftovers.is_empty() {
        return leftovers;
    }
    let should_go = |pod: &Pod| match pod.metadata.owner() {
        Some(("DaemonSet", name)) => !kept.contains(&Key::new(Kind::DaemonSet, name)),
        Some(_) => is_other_replica(pod, &objects),
        None => false,
    };
    session.unless_interrupted(await_gone(session, should_go)).await.map(lines_of).unwrap_or_default()
}

/// Removes what a killed run or a failed attempt has left, and that would count against a quota or hold a name.
pub async fn remove_strays(session: &Session, objects: &Objects, old_workloads: &[Object]) -> Result<()> {
    let Session { seed, log, .. } = session;
    for key in log.existing(Kind::Pod) {
        if seed.has_suffix(&key, &["-probe-", "-pull-", "-helper-"]) {
            log.discard(&key, None).await?;
        }
    }
    for key in [log.existing(Kind::Deployment), log.existing(Kind::StatefulSet)].concat() {
        if old_workloads.iter().any(|old| old.key() == key) || key == self_repair::deployment_key(seed) {
            continue;
        }
        let is_wanted = objects.workloads.iter().any(|wanted| wanted.key() == key);
        if !is_wanted || is_for_other_volumes(session, &key, &objects.revision).await? {
            log.remove(&key).await?;
            wait::gone(session, |pod| pod.metadata.owner() == Some(("StatefulSet", &key.name))).await?;
        }
    }
    Ok(())
}

/// A StatefulSet's claims cannot be changed, so one for other volumes is of no use even under the right name.
async fn is_for_other_volumes(session: &Session, workload: &Key, revision: &str) -> Result<bool> {
    if workload.kind != Kind::StatefulSet {
        return Ok(false);
    }
    let live = session.api.get_object(workload).await.doing(format!("read {workload}"))?;
    let metadata = live.and_then(|live| live.template()?.metadata);
    Ok(metadata.is_some_and(|metadata| metadata.label(REVISION) != Some(revision)))
}

/// Removes all other workloads than those of `objects`, and waits for their pods to go.
pub async fn retire_workloads(session: &Session, objects: &Objects) -> Result<()> {
    sweep_workloads(session, &objects.keys()).await?;
    wait::gone(session, |pod| is_other_replica(pod, objects)).await
}

/// Deletes the workloads that are not `kept`, so that none starts a pod on a folder again.
pub async fn sweep_workloads(session: &Session, kept: &BTreeSet<Key>) -> Result<()> {
    let failures =
        session.log.sweep(|key| kept.contains(key) || !matches!(key.kind, Kind::Deployment | Kind::StatefulSet)).await;
    Ok(Problem::new("the old replicas could not be removed").details(failures).fail_if_it_has_details()?)
}

/// Empties the seed's folders, but for the `spared` ones. Gives those that stay, since their nodes could not empty them.
pub async fn clear_folders(
    session: &Session,
    observed: &Observed,
    kept: &BTreeSet<Key>,
    spared: &[Folder],
    confirmed: &Confirmed,
) -> Result<Option<Problem>> {
    let known = storage::known_folders(&observed.running);
    let mut folders = Folder::all_of(&survey::volumes(&session.api, &session.seed).await?, known.clone());
    folders.retain(|folder| !folder.is_among(spared));
    if folders.is_empty() {
        return Ok(None);
    }
    sweep_workloads(session, kept).await?;
    let erasure_of = |folder: &Folder| {
        let has_our_images = folder.is_among(&known) || session.log.has_filled(&folder.host.node);
        if has_our_images {
            Erasure::Thorough
        } else {
            Erasure::UnlessAnothers(session.request.seed_id(&observed.running))
        }
    };
    let cleaner = Cleaner { session, nodes: observed.nodes.as_deref() };
    let uncleared = Box::pin(cleaner.clear(&folders, erasure_of, confirmed)).await?;
    Ok(storage::uncleared(&session.seed, uncleared))
}

/// Whether `pod` is a replica that none of the lasting workloads of `objects` is to have.
fn is_other_replica(pod: &Pod, objects: &Objects) -> bool {
    if !Component::Registry.includes(&pod.metadata) {
        return false;
    }
    if pod.revision() != Some(&objects.revision) {
        return true;
    }
    if let Some(("StatefulSet", _)) = pod.metadata.owner() {
        return !objects.claims.iter().any(|claim| claim.metadata.name().ends_with(&format!("-{}", pod.name())));
    }
    let mut templates = objects.workloads.iter().filter_map(|workload| workload.template()?.metadata);
    !templates.any(|template| template.label(GROUP) == pod.metadata.label(GROUP))
}

/// Waits for those pods to go, and then for the claims and volumes that the run has deleted.
pub async fn await_gone(session: &Session, should_go: impl Fn(&Pod) -> bool) -> Result<()> {
    wait::gone(session, should_go).await?;
    storage::await_removal(session).await
}
