//! Makes a node pull images, by a short-lived pod, and reads from the pod how that went.

use super::session::Session;
use super::wait;
use crate::model::{Failure, Fault, OwnPod, Result, SeedSpec};
use crate::pods::short_lived::{self, Requests};
use crate::pods::{KUBELET_PATIENCE, Obstacle, Pull, PullError, Target, admission, diagnose, pulls};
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
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| container.name.as_str());
    let puller = Puller { session, containers: containers.collect(), patience };

    let mut watch = Watch::<Pod>::new(&session.api, &Filter::named(pod.name()));
    let is_taken = |watch: &Watch<Pod>| watch.objects().all(|pod| pod.is_acknowledged() || puller.has_ended(pod));
    let ends = async {
        if !watch.until(Instant::now() + puller.kubelet_patience(), is_taken).await.doing("watch the pods")? {
            return Ok(None);
        }
        puller.await_end(&mut watch, queue).await
    };
    let nodes = pod.node().map(String::from).into_iter().collect();
    let waits_for = match wait::while_nodes_stay(session, &nodes, ends).await {
        Ok(other_pod) => other_pod,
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
    if let Some(failure) = puller.harm_of_a_webhook(last) {
        return Err(failure);
    }
    let unfinished = puller.why_unfinished(last, waits_for);
    let pulls = puller.containers.iter().map(|name| pulls::outcome(last, name).unwrap_or(unfinished.clone()));
    Ok((pulls.collect(), last.node().map(String::from)))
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

    /// Time spent behind another pod's pull does not count against the patience. Gives that pod if we are still behind it.
    async fn await_end(&self, watch: &mut Watch<Pod>, queue: Queue) -> Result<Option<String>> {
        let mut deadline = Instant::now() + self.patience;
        let stops_queueing_at = Instant::now() + self.session.timeout;
        let is_over = |watch: &Watch<Pod>| watch.objects().all(|pod| self.has_ended(pod));
        loop {
            let next_look = deadline.min(Instant::now() + QUEUE_EVERY);
            if watch.until(next_look, is_over).await.doing("watch the pods")? || self.patience.is_zero() {
                return Ok(None);
            }
            let Some(pod) = watch.objects().next() else { return Ok(None) };
            let Some(other) = self.pod_ahead_of(pod).await else {
                if Instant::now() >= deadline {
                    return Ok(None);
                }
                continue;
            };
            if queue == Queue::Leave || Instant::now() >= stops_queueing_at {
                return Ok(Some(other));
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
    fn why_unfinished(&self, pod: &Pod, waits_for: Option<String>) -> Pull {
        if let Some(other) = waits_for {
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
