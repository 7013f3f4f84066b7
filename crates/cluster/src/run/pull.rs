//! Makes a node pull images, by a short-lived pod, and reads from the pod how that went.

use super::session::Session;
use super::wait;
use crate::model::{Failure, Fault, OwnPod, Result, SeedSpec};
use crate::pods::short_lived::{self, Requests};
use crate::pods::{KUBELET_PATIENCE, Obstacle, Pull, PullError, Target, admission, diagnose, pulls};
use crate::survey::{self, Doing};
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_kube::{Filter, PodState, Refusal, Watch};
use std::future::pending;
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

/// Why a wait for a pod's pulls has ended.
enum End {
    /// The pod's status has all that is known.
    Status,
    /// The kubelet is still busy with this other pod's pull.
    Behind(String),
    /// The kubelet has told of every pull by an Event.
    Announced,
}

/// Runs `pod` until each container's pull has ended, and deletes it. Also gives the node that it was on.
pub async fn run(
    session: &Session,
    pod: &Pod,
    patience: Duration,
    queue: Queue,
) -> Result<(Vec<Pull>, Option<String>)> {
    run_unless_announced(session, pod, patience, queue, pending()).await
}

/// The same for a pod whose images' IDs do not matter. A kubelet sends an Event as soon as it has pulled, and that is up to a second
/// before it updates the pod's status.
pub async fn probe(
    session: &Session,
    pod: &Pod,
    patience: Duration,
    queue: Queue,
) -> Result<(Vec<Pull>, Option<String>)> {
    run_unless_announced(session, pod, patience, queue, await_announcement(session, pod)).await
}

/// Events may be dropped, or be hidden from us. Then this never ends, and the pod's status decides.
async fn await_announcement(session: &Session, pod: &Pod) {
    let filter = Filter::fields(format!("involvedObject.name={}", pod.name()));
    let mut events = Watch::<Event>::new(&session.api, &filter);
    while events.changed().await.is_ok() {
        let all: Vec<&Event> = events.objects().collect();
        if pulls::are_announced(pod, &all) {
            return;
        }
    }
    pending().await
}

async fn run_unless_announced(
    session: &Session,
    pod: &Pod,
    patience: Duration,
    queue: Queue,
    announcement: impl Future<Output = ()>,
) -> Result<(Vec<Pull>, Option<String>)> {
    let _turn = session.launch(pod).await?;
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| container.name.as_str());
    let puller = Puller { session, containers: containers.collect(), patience };

    let mut watch = Watch::<Pod>::new(&session.api, &Filter::named(pod.name()));
    let is_taken = |watch: &Watch<Pod>| watch.objects().all(|pod| pod.is_acknowledged() || puller.has_ended(pod));
    let ends = async {
        if !watch.until(Instant::now() + puller.kubelet_patience(), is_taken).await.doing("watch the pods")? {
            return Ok(End::Status);
        }
        tokio::select! {
            biased;
            end = puller.await_end(&mut watch, queue) => end,
            () = announcement => Ok(End::Announced),
        }
    };
    let nodes = pod.node().map(String::from).into_iter().collect();
    let end = match wait::while_nodes_stay(session, &nodes, ends).await {
        Ok(end) => end,
        Err(Failure { fault: Fault::SilentNode, node, problem }) => {
            session.discard(pod).await?;
            return Ok((vec![Pull::NotTried(problem.message); puller.containers.len()], node));
        }
        Err(failure) => return Err(failure),
    };
    session.discard(pod).await?;

    let Some(last) = watch.objects().next() else {
        return Ok((vec![Pull::NotTried("its pod was deleted".into()); puller.containers.len()], None));
    };
    let node = last.node().map(String::from);
    if matches!(end, End::Announced) {
        return Ok((vec![Pull::Done(None); puller.containers.len()], node));
    }
    if let Some(failure) = puller.harm_of_a_webhook(last) {
        return Err(failure);
    }
    let unfinished = puller.why_unfinished(last, end);
    let pulls = puller.containers.iter().map(|name| pulls::outcome(last, name).unwrap_or(unfinished.clone()));
    Ok((pulls.collect(), node))
}

/// Follows one pod that pulls.
struct Puller<'a> {
    session: &'a Session,
    /// The names of those that we have given it.
    containers: Vec<&'a str>,
    patience: Duration,
}

impl Puller<'_> {
    fn kubelet_patience(&self) -> Duration {
        KUBELET_PATIENCE.min(self.session.timeout)
    }

    fn has_pulled(&self, pod: &Pod) -> bool {
        self.containers.iter().all(|name| pulls::outcome(pod, name).is_some())
    }

    fn has_ended(&self, pod: &Pod) -> bool {
        self.has_pulled(pod) || self.harm_of_a_webhook(pod).is_some()
    }

    fn harm_of_a_webhook(&self, pod: &Pod) -> Option<Failure> {
        let seed = &self.session.seed;
        if let Some(failure) = admission::redirected(seed, pod) {
            return Some(failure);
        }
        // An added container does no harm once ours have pulled.
        if self.has_pulled(pod) {
            return None;
        }
        Some(diagnose::from_webhook(seed, pod, &[])?.failure)
    }

    /// Time spent behind another pod's pull does not count against the patience.
    async fn await_end(&self, watch: &mut Watch<Pod>, queue: Queue) -> Result<End> {
        let mut deadline = Instant::now() + self.patience;
        let stops_queueing_at = Instant::now() + self.session.timeout;
        let is_over = |watch: &Watch<Pod>| watch.objects().all(|pod| self.has_ended(pod));
        loop {
            let next_look = deadline.min(Instant::now() + QUEUE_EVERY);
            if watch.until(next_look, is_over).await.doing("watch the pods")? || self.patience.is_zero() {
                return Ok(End::Status);
            }
            let Some(pod) = watch.objects().next() else { return Ok(End::Status) };
            let Some(other) = self.pod_ahead_of(pod).await else {
                if Instant::now() >= deadline {
                    return Ok(End::Status);
                }
                continue;
            };
            if queue == Queue::Leave || Instant::now() >= stops_queueing_at {
                return Ok(End::Behind(other));
            }
            let node = pod.node().unwrap_or_default();
            let warning = format!("{node} pulls one image at a time, so ours waits for that of the pod {other}");
            self.session.events.warning(warning);
            deadline = Instant::now() + QUEUE_EVERY + self.patience;
        }
    }

    async fn pod_ahead_of(&self, pod: &Pod) -> Option<String> {
        if pod.node().is_some_and(|node| self.session.pulls_in_parallel(node)) {
            return None;
        }
        survey::pull_ahead_of(&self.session.api, pod).await
    }

    /// What to say of each container whose pull has no outcome.
    fn why_unfinished(&self, pod: &Pod, end: End) -> Pull {
        if let End::Behind(other) = end {
            let reason = format!("its kubelet pulls one image at a time, and is busy with that of the pod {other}");
            return Pull::NotTried(reason);
        }
        if pod.is_acknowledged() || self.has_ended(pod) {
            let cause = format!("the pull did not end within {}", humantime::format_duration(self.patience));
            return Pull::Failed(PullError { cause, loopback_ports: None, obstacle: Some(Obstacle::Stalled) });
        }
        let waited = humantime::format_duration(self.kubelet_patience());
        let Some(node) = pod.node() else {
            return Pull::NotTried(format!("its pod was not scheduled within {waited}"));
        };
        self.session.mark_dead(node);
        Pull::NotTried(format!("its kubelet did not answer within {waited}"))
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
    let try_pod = async |requests| {
        let (pulls, _) = run(session, &short_lived::pull(spec, names, target, requests), patience, Queue::Wait).await?;
        Ok(pulls)
    };
    let mut outcome = try_pod(Requests::Zero).await;
    if refusal(&outcome).is_some_and(|refusal| refusal != Refusal::OverQuota) {
        // A LimitRange or a policy may demand requests.
        outcome = try_pod(Requests::Usual).await;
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
