//! Waits for pods by watching them, and stops as soon as it is known that waiting is useless.

use crate::cluster::api::{Api, Key, Kind, Object, Watch};
use crate::cluster::diagnose::{self, Blame, Stuck};
use crate::cluster::plan::registry::revision;
use crate::cluster::seed::REVISION;
use crate::cluster::survey::pods::PodFacts;
use crate::problem::Problem;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// A pod's grace period, and a little more. After that its node is taken for dead.
const TERMINATION_PATIENCE: Duration = Duration::from_secs(13);

pub struct Failure {
    pub stuck: Stuck,
    pub node: Option<String>,
}

pub struct Waiter<'a> {
    pub api: &'a Api,
    pub patience: Duration,
    /// Failures from before this time are not ours.
    pub since: Option<Time>,
}

impl Waiter<'_> {
    /// Waits until `done` makes something of the pods of `workload`'s current template.
    pub async fn pods_of<T>(
        &self,
        workload: &Object,
        done: impl Fn(&[&Pod]) -> Option<T>,
        matters: impl Fn(&Pod) -> bool,
    ) -> Result<Result<T, Failure>> {
        let mut pods = self.api.watch::<Pod>(&format!("{REVISION}={}", revision(workload)), "");
        let mut events = Some(self.api.watch::<Event>("", "type=Warning"));
        let deadline = Instant::now() + self.patience;
        let mut suspected: Option<(Blame, Instant)> = None;
        loop {
            let is_recent = |time: Option<&Time>| time.is_none() || time >= self.since.as_ref();
            let is_history =
                |pod: &Pod| pod.phase() == Some("Failed") && !is_recent(pod.metadata.creation_timestamp.as_ref());
            let current: Vec<&Pod> =
                pods.objects().filter(|pod| !pod.is_terminating() && !is_history(pod) && matters(pod)).collect();
            if let Some(found) = pods.is_listed().then(|| done(&current)).flatten() {
                return Ok(Ok(found));
            }

            let recent: Vec<&Event> = events
                .iter()
                .flat_map(Watch::objects)
                .filter(|event| is_recent(event.last_timestamp.as_ref()))
                .collect();
            let warnings = recent.iter().copied();
            let of_pod = |pod: &&Pod| {
                Some(Failure { stuck: diagnose::pod(pod, warnings.clone())?, node: pod.node().map(String::from) })
            };
            let lacks_a_pod = current.iter().all(|pod| pod.is_ready());
            let of_workload = || diagnose::workload(&workload.key.name, warnings.clone()).filter(|_| lacks_a_pod);
            let failure =
                current.iter().find_map(of_pod).or_else(|| Some(Failure { stuck: of_workload()?, node: None }));
            let mut wake_at = deadline;
            match failure {
                Some(failure) => {
                    let (_, first_seen) = *suspected.insert(
                        suspected
                            .filter(|(blame, _)| *blame == failure.stuck.blame)
                            .unwrap_or((failure.stuck.blame, Instant::now())),
                    );
                    wake_at = deadline.min(first_seen + failure.stuck.patience);
                    if Instant::now() >= wake_at {
                        return Ok(Err(failure));
                    }
                }
                None if Instant::now() >= deadline => return Ok(Err(self.timed_out(&current, warnings))),
                None => suspected = None,
            }

            let next_event = async {
                match &mut events {
                    Some(events) => events.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                outcome = pods.changed() => outcome.context("cannot watch the pods")?,
                // Events only sharpen the diagnosis, so we do without the right to read them.
                outcome = next_event => drop(events.take_if(|_| outcome.is_err())),
                () = sleep_until(wake_at) => {}
            }
        }
    }

    fn timed_out<'a>(&self, pods: &[&Pod], warnings: impl Iterator<Item = &'a Event>) -> Failure {
        let pod = pods.iter().find(|pod| !pod.is_ready());
        let state = match pod {
            None => "no pod was created; is the controller manager running?".into(),
            Some(pod) if pod.node().is_none() => {
                format!("pod {} was not scheduled; is the scheduler running?", pod.name())
            }
            Some(pod) if pod.container().is_none() => format!("the kubelet has not reported on pod {}", pod.name()),
            Some(pod) => format!(
                "pod {} is {}",
                pod.name(),
                pod.waiting().map_or("running, but not ready", |(reason, _)| reason)
            ),
        };
        let own = warnings.filter(|event| pod.is_some_and(|pod| event.involved_object.uid == pod.metadata.uid));
        let problem =
            Problem::new(format!("it was not ready within {}: {state}", humantime::format_duration(self.patience)))
                .details(own.max_by_key(|event| event.last_timestamp.clone()).and_then(|event| event.message.clone()))
                .hint("raise --timeout, or pass --keep-on-failure and look at the pod");
        let node = pod.and_then(|pod| pod.node()).map(String::from);
        Failure { stuck: Stuck { blame: Blame::Everywhere, problem, patience: Duration::ZERO }, node }
    }
}

/// Waits for pods to go whose controller is deleting them. Those on `dead_nodes`, and those that outstay their grace
/// period, are deleted by force. Gives the nodes of those.
pub async fn until_gone(
    api: &Api,
    labels: &str,
    is_doomed: impl Fn(&Pod) -> bool,
    dead_nodes: &[String],
) -> Result<BTreeSet<String>> {
    let mut watch = api.watch::<Pod>(labels, "");
    let is_stranded =
        |pod: &Pod| pod.is_terminating() && pod.node().is_some_and(|node| dead_nodes.iter().any(|dead| dead == node));
    let is_settled = |watch: &Watch<Pod>| watch.objects().filter(|pod| is_doomed(pod)).all(is_stranded).then_some(());
    watch.until(Instant::now() + TERMINATION_PATIENCE, is_settled).await.context("cannot watch the pods")?;

    let mut nodes = BTreeSet::new();
    for pod in watch.objects().filter(|pod| is_doomed(pod)) {
        let key = Key::new(Kind::Pod, pod.name());
        api.delete(&key, pod.metadata.uid.as_deref()).await.with_context(|| format!("cannot delete {key}"))?;
        nodes.extend(pod.node().map(String::from));
    }
    Ok(nodes)
}
