//! Starts the seed's pods beside the old ones, and waits for them.

use super::wait::{self, Needs};
use crate::cluster::k8s::PodState;
use crate::cluster::model::options::Via;
use crate::cluster::model::spec::Placement;
use crate::cluster::model::{Component, Failure, Fault, OwnPod, Result, Running, SeedSpec, record};
use crate::cluster::objects::{Objects, sendable};
use crate::cluster::session::Session;
use crate::cluster::{plan, survey};
use crate::problem::Problem;
use k8s_openapi::api::core::v1::Pod;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A kubelet looks at its node's state every ten seconds.
const READINESS_PATIENCE: Duration = Duration::from_secs(15);

/// Gives the first pod that is ready or, if it is to take a stream, that runs. `scale` is the number of pods to ask for.
pub async fn start(
    session: &Session,
    spec: &SeedSpec,
    objects: &Objects,
    running: &Running,
    scale: u32,
) -> Result<Pod> {
    let (revision, is_stream) = (objects.revision(), spec.via == Via::Stream);
    let deployment = record::provisional(objects.deployment.clone(), running.finished());
    let is_new = session.log.apply(&sendable(spec, &deployment, scale)).await.map_err(Failure::of_exposure)?;
    if is_new && !running.has_pod_of(revision) {
        let preferred = spec.placement.preferred.as_ref().map(|node| format!(" on {node}"));
        let place = if scale > 1 { format!(" on {scale} nodes") } else { preferred.unwrap_or_default() };
        session.events.step(format!("Starting the seed{place} in {}", spec.placement.carrier));
    }
    // A kubelet backs off for up to two minutes from a pod whose chunks were missing, so a new pod is quicker.
    let has_waited = |pod: &&Pod| !is_stream && pod.revision() == Some(revision) && pod.phase() == Some("Pending");
    for pod in running.pods_of(Component::Registry).filter(has_waited) {
        session.discard(pod).await?;
    }
    let best = |pods: &[&Pod]| {
        let there = pods.iter().filter(|pod| is_there(spec, pod) && !session.is_stranded(pod));
        there.max_by_key(|pod| pod.is_ready()).map(|pod| (*pod).clone())
    };
    let first = async || wait::pods(session, &spec.seed.name, revision, |_| true, Needs::Any, &best).await;
    match first().await {
        Err(failure) if failure.fault == (Fault::Unschedulable { by_taint: true }) => {
            await_the_node(session, &spec.placement, failure).await?;
            first().await
        }
        outcome => outcome,
    }
}

/// The chosen node had no taint in the way when it was chosen, so it may have changed since. Returns once it is fit, or
/// fails as the scheduler did, with what is wrong with the node.
async fn await_the_node(session: &Session, placement: &Placement, unplaced: Failure) -> Result<()> {
    let Some(name) = &placement.preferred else { return Err(unplaced) };
    let deadline = Instant::now() + session.timeout.min(READINESS_PATIENCE);
    let mut is_told = false;
    loop {
        let Some(node) = survey::node(&session.api, name).await? else { return Err(unplaced) };
        let Some(hindrance) = plan::hindrance(&node, placement) else { return Ok(()) };
        if !hindrance.may_pass || Instant::now() >= deadline {
            let describe = session.seed.kubectl(&format!("describe node {name}"));
            let problem = Problem::new(hindrance.reason)
                .hint(format!("the node changed during this run, and {describe} tells more; run this again"));
            return Err(Failure::new(unplaced.fault, problem).on(Some(node.name)));
        }
        if !std::mem::replace(&mut is_told, true) {
            session.events.note(format!("Waiting for {name}, which {}", hindrance.reason));
        }
        sleep(Duration::from_secs(1)).await;
    }
}

fn is_there(spec: &SeedSpec, pod: &Pod) -> bool {
    if spec.via == Via::Stream { pod.is_running() } else { pod.is_ready() }
}

/// Waits for `count` pods beside `first`, as [`start`] waits for that. Also gives why there are fewer.
pub async fn others(
    session: &Session,
    spec: &SeedSpec,
    first: &Pod,
    count: u32,
) -> Result<(Vec<Pod>, Option<Failure>)> {
    let is_other = |pod: &Pod| pod.metadata.uid != first.metadata.uid;
    several(session, first.revision().unwrap_or_default(), count, is_other, |pod| is_there(spec, pod)).await
}

/// Waits until `count` pods of `revision` that matter are `done`, are on a dead node, or are stuck. Gives the first kind.
pub async fn several(
    session: &Session,
    revision: &str,
    count: u32,
    matters: impl Fn(&Pod) -> bool,
    done: impl Fn(&Pod) -> bool,
) -> Result<(Vec<Pod>, Option<Failure>)> {
    let found = RefCell::new(Vec::new());
    let is_awaited = |pod: &Pod| matters(pod) && (done(pod) || session.is_stranded(pod));
    let tally = |pods: &[&Pod]| {
        let awaited = Vec::from_iter(pods.iter().filter(|pod| is_awaited(pod)));
        found.replace(awaited.iter().filter(|pod| !session.is_stranded(pod)).map(|pod| (**pod).clone()).collect());
        (awaited.len() >= count as usize).then_some(())
    };
    let outcome = match count {
        0 => Ok(()),
        _ => wait::pods(session, &session.seed.name, revision, &matters, Needs::Several(&is_awaited), tally).await,
    };
    match outcome {
        Err(failure) if matches!(failure.fault, Fault::Unanswered | Fault::Other) => Err(failure),
        outcome => Ok((found.into_inner(), outcome.err())),
    }
}

/// Waits for these very pods, since another of their template would not have what was streamed to them.
pub async fn ready(session: &Session, own: &[Pod]) -> Result<()> {
    let uids = BTreeSet::from_iter(own.iter().map(|pod| &pod.metadata.uid));
    let verdict = |pods: &[&Pod]| match pods.len() == uids.len() {
        false => Some(Err(Problem::new("a pod of the seed was deleted during this run").into())),
        true => pods.iter().all(|pod| pod.is_ready()).then_some(Ok(())),
    };
    let Some(revision) = own.first().and_then(|pod| pod.revision()) else { return Ok(()) };
    wait::pods(session, &session.seed.name, revision, |pod| uids.contains(&pod.metadata.uid), Needs::All, verdict)
        .await?
}
