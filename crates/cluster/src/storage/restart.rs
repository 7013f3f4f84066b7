//! Moves the replicas of a StatefulSet to a new template. They keep their volumes, so nothing is sent again.

use super::bind;
use crate::model::{GROUP, OwnPod, Result, SeedSpec};
use crate::run::{Change, Needs, Session, wait};
use crate::survey::Doing;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Filter, Kind, Metadata, PodState};
use std::cmp::Reverse;
use std::ops::Range;

/// How much care a restart takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Each replica that takes pulls is back before the next one stops.
    OneByOne,
    /// The seed has no images yet, so no pod is worth waiting for.
    AllAtOnce,
}

/// Returns once no pod of the StatefulSet `name` has an older template, but for those on dead nodes. Its controller alone
/// would wait for ever behind a pod that is not ready.
pub async fn restart(session: &Session, name: &str, pace: Pace) -> Result<()> {
    let Some((newest, ordinals)) = await_controller(session, name).await? else { return Ok(()) };
    let filter = Filter::labels(format!("{},{GROUP}={name}", session.seed.selector()));
    let mut outdated = session.api.list::<Pod>(&filter).await.doing("list the seed's pods")?;
    outdated.retain(|pod| pod.metadata.label("controller-revision-hash") != Some(&newest) && !session.is_stranded(pod));

    let takes_pulls =
        |pod: &Pod| pace == Pace::OneByOne && pod.condition("Ready").is_some_and(|ready| ready.status == "True");
    // The controller goes down from the highest ordinal, and the two of us must never stop different pods.
    outdated.sort_by_key(|pod| (takes_pulls(pod), Reverse((pod.name().len(), pod.name().to_owned()))));
    if outdated.iter().any(takes_pulls) {
        session.events.step("Restarting the replicas");
    }
    for old in &outdated {
        session.stop(old).await?;
        let has_successor = ordinals.clone().any(|ordinal| old.name() == format!("{name}-{ordinal}"));
        if takes_pulls(old) && has_successor {
            await_successor(session, name, old).await?;
        }
    }
    Ok(())
}

/// Waits until the controller has seen the StatefulSet as it is now. Gives the revision of its template and its ordinals, or
/// `None` if it is gone.
async fn await_controller(session: &Session, name: &str) -> Result<Option<(String, Range<i32>)>> {
    let look = async || {
        let Some(set) = session.api.get::<StatefulSet>(name).await.doing("read the seed's StatefulSet")? else {
            return Ok(Some(None));
        };
        let status = set.status.unwrap_or_default();
        if status.observed_generation < set.metadata.generation {
            return Ok(None);
        }
        let spec = set.spec.unwrap_or_default();
        let start = spec.ordinals.and_then(|ordinals| ordinals.start).unwrap_or(0);
        let ordinals = start..start + spec.replicas.unwrap_or(1);
        Ok(status.update_revision.map(|revision| Some((revision, ordinals))))
    };
    let unseen =
        Problem::new(format!("Kubernetes has not taken up the StatefulSet {name}; is the controller manager running?"));
    Ok(wait::polling(session, look).await?.ok_or(unseen)?)
}

async fn await_successor(session: &Session, set: &str, old: &Pod) -> Result<()> {
    let is_successor = |pod: &Pod| pod.name() == old.name() && pod.metadata.uid != old.metadata.uid;
    let is_back = |pods: &[&Pod]| pods.iter().any(|pod| pod.is_ready()).then_some(());
    let revision = old.revision().unwrap_or_default();
    match wait::pods(session, &[set.into()], revision, is_successor, Needs::All, is_back).await {
        Err(failure) if failure.node.is_none() => Err(failure.on(old.node().map(String::from))),
        outcome => outcome,
    }
}

/// For an undo, once the objects are as `old` has them again. `changes` are what the run had done.
pub async fn go_back(session: &Session, old: &SeedSpec, changes: &[Change]) -> Result<()> {
    if changes.contains(&Change::ReboundClaims) && old.storage.folders().is_some() {
        bind::bind(session, old).await?;
    }
    for key in changes.iter().filter_map(Change::replaced_key) {
        if key.kind == Kind::StatefulSet {
            restart(session, &key.name, Pace::OneByOne).await?;
        }
    }
    Ok(())
}
