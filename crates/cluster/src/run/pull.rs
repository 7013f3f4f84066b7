//! Makes a node pull images, by a short-lived pod, and reads from the pod how that went.

use super::session::Session;
use crate::model::{Fault, OwnPod, Result, SeedSpec};
use crate::pods::{KUBELET_PATIENCE, Obstacle, Pull, PullError, Target, admission, diagnose, pulls, short_lived};
use crate::survey::{self, Doing};
use k8s_openapi::api::core::v1::Pod;
use ociseed_kube::{Filter, PodState, Refusal, Watch};
use std::time::Duration;
use tokio::time::Instant;

/// How long pulls may fail, since kube-proxy needs a moment to route.
pub const ROUTING_PATIENCE: Duration = Duration::from_secs(6);
/// While a pull lasts, we look this often whether it waits behind another.
const QUEUE_EVERY: Duration = Duration::from_secs(7);

/// What to do where the kubelet is busy with another pod's pull.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Wait,
    /// For where another node will do.
    Leave,
}

/// Runs `pod` until each container's pull has ended, and deletes it. Also gives the node that it was on.
pub async fn run(
    session: &Session,
    pod: &Pod,
    patience: Duration,
    queue: Queue,
) -> Result<(Vec<Pull>, Option<String>)> {
    let _turn = session.launch(pod).await?;
    let names =
        Vec::from_iter(pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| container.name.as_str()));
    let mutated = |pod: &Pod| {
        let stuck = || Some(diagnose::from_webhook(&session.seed, pod, &[])?.failure);
        admission::redirected(&session.seed, pod).or_else(stuck)
    };
    let has_pulled = |pod: &Pod| names.iter().all(|name| pulls::outcome(pod, name).is_some());
    let has_ended = |pod: &Pod| has_pulled(pod) || mutated(pod).is_some();
    let first_patience = KUBELET_PATIENCE.min(session.timeout);
    let mut watch = Watch::<Pod>::new(&session.api, &Filter::named(pod.name()));
    let is_taken =
        |watch: &Watch<Pod>| watch.objects().all(|pod| pod.is_acknowledged() || has_ended(pod)).then_some(());
    let ahead = match watch.until(Instant::now() + first_patience, is_taken).await.doing("watch the pods")? {
        Some(()) => await_end(session, &mut watch, has_ended, patience, queue).await?,
        None => None,
    };
    session.discard(pod).await?;

    let (last, within) = (watch.objects().next(), humantime::format_duration);
    // An added container does no harm once ours have pulled.
    let is_harmless = |pod: &&Pod| has_pulled(pod) && admission::redirected(&session.seed, pod).is_none();
    last.filter(|pod| !is_harmless(pod)).and_then(mutated).map_or(Ok(()), Err)?;
    let unfinished = match last.map(|pod| (pod, pod.node())) {
        None => Pull::NotTried("its pod was deleted".into()),
        _ if let Some(other) = ahead => {
            Pull::NotTried(format!("its kubelet pulls one image at a time, and is busy with that of the pod {other}"))
        }
        Some((pod, _)) if pod.is_acknowledged() || has_ended(pod) => Pull::Failed(PullError {
            cause: format!("the pull did not end within {}", within(patience)),
            loopback_ports: None,
            obstacle: Some(Obstacle::Stalled),
        }),
        Some((_, None)) => Pull::NotTried(format!("its pod was not scheduled within {}", within(first_patience))),
        Some((_, Some(node))) => {
            session.mark_dead(node);
            Pull::NotTried(format!("its kubelet did not answer within {}", within(first_patience)))
        }
    };
    let pulls = names.iter().map(|name| last.and_then(|pod| pulls::outcome(pod, name)).unwrap_or(unfinished.clone()));
    Ok((pulls.collect(), last.and_then(|pod| pod.node()).map(String::from)))
}

/// Time spent behind another pod's pull does not count against `patience`. Gives that pod if we are still behind it.
async fn await_end(
    session: &Session,
    watch: &mut Watch<Pod>,
    has_ended: impl Fn(&Pod) -> bool,
    patience: Duration,
    queue: Queue,
) -> Result<Option<String>> {
    let (mut deadline, stops_queueing_at) = (Instant::now() + patience, Instant::now() + session.timeout);
    loop {
        let is_over = |watch: &Watch<Pod>| watch.objects().all(&has_ended).then_some(());
        let ended = watch.until(deadline.min(Instant::now() + QUEUE_EVERY), is_over).await.doing("watch the pods")?;
        let Some(pod) = watch.objects().next().filter(|_| ended.is_none() && !patience.is_zero()) else {
            return Ok(None);
        };
        let may_queue = !pod.node().is_some_and(|node| session.pulls_in_parallel(node));
        match if may_queue { survey::pull_ahead_of(&session.api, pod).await } else { None } {
            Some(other) if queue == Queue::Leave || Instant::now() >= stops_queueing_at => return Ok(Some(other)),
            Some(other) => {
                let node = pod.node().unwrap_or_default();
                session
                    .events
                    .warning(format!("{node} pulls one image at a time, so ours waits for that of the pod {other}"));
                deadline = Instant::now() + QUEUE_EVERY + patience;
            }
            None if Instant::now() >= deadline => return Ok(None),
            None => {}
        }
    }
}

/// Pulls in the order given, and runs nothing of the images. Where admission refuses the pod, it tries others that do
/// the same work.
pub async fn images(
    session: &Session,
    spec: &SeedSpec,
    target: Target<'_>,
    names: &[&str],
    patience: Duration,
) -> Result<Vec<Pull>> {
    let refusal = |outcome: &Result<Vec<Pull>>| match outcome.as_ref().map_err(|failure| &failure.fault) {
        Err(Fault::Refused(refusal)) => Some(*refusal),
        _ => None,
    };
    let try_pod = async |asks_nothing| {
        Ok(run(session, &short_lived::pull(spec, names, target, asks_nothing), patience, Queue::Wait).await?.0)
    };
    let mut outcome = try_pod(true).await;
    if refusal(&outcome).is_some_and(|refusal| refusal != Refusal::OverQuota) {
        // A LimitRange or a policy may demand requests.
        outcome = try_pod(false).await;
    }
    if refusal(&outcome).is_none() || names.len() < 2 {
        return outcome;
    }
    let mut pulls = Vec::new();
    for half in names.chunks(names.len().div_ceil(2)) {
        pulls.extend(Box::pin(images(session, spec, target, half, patience)).await?);
    }
    Ok(pulls)
}
