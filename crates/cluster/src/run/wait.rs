//! Waits for pods by watching them, and stops as soon as it is known that waiting is useless.

use super::session::Session;
use crate::model::{Failure, Fault, OwnPod, REVISION, Result, Seed};
use crate::pods::{Stuck, diagnose};
use crate::survey::{self, Doing};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use ociseed_base::Problem;
use ociseed_kube::{Filter, PodState, Watch};
use ociseed_registry::fatal::Fatal;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// While a pod lingers, the nodes are read this often to see whether its own has died.
const NODES_EVERY: Duration = Duration::from_secs(5);

/// Which of the pods must be stuck for a wait to be useless.
#[derive(Clone, Copy)]
pub enum Needs<'a> {
    /// All are needed, so one that is stuck ends the wait.
    All,
    /// As many as can be had. Those that pass this test are there, and all others must be stuck.
    Several(&'a dyn Fn(&Pod) -> bool),
}

/// What becomes of a pod that has not stopped when the time is up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overdue {
    Leave,
    DeleteByForce,
}

/// Waits until `done` makes something of those pods of `revision` that matter. `makers` are the names of the workloads that create them.
pub async fn pods<T>(
    session: &Session,
    makers: &[String],
    revision: &str,
    matters: impl Fn(&Pod) -> bool,
    needs: Needs<'_>,
    done: impl Fn(&[&Pod]) -> Option<T>,
) -> Result<T> {
    let of_pods = Filter::labels(format!("{},{REVISION}={revision}", session.seed.selector()));
    watch(session, makers, [of_pods, Filter::default()], matters, needs, done).await
}

/// Waits until `needed` of those pods are ready.
pub async fn until_ready(
    session: &Session,
    makers: &[String],
    revision: &str,
    matters: impl Fn(&Pod) -> bool,
    needed: usize,
) -> Result<()> {
    let are_enough = |all: &[&Pod]| (all.iter().filter(|pod| pod.is_ready()).count() >= needed).then_some(());
    pods(session, makers, revision, matters, Needs::All, are_enough).await
}

/// Runs a short-lived pod of the injector to its end, and deletes it. The inner error is the injector's own.
pub async fn to_its_end(session: &Session, pod: &Pod) -> Result<Result<(), Fatal>> {
    let _turn = session.launch(pod).await?;
    // Hundreds of these may run at once, so each watches only what concerns its own pod.
    let filters = [Filter::named(pod.name()), Filter::fields(format!("involvedObject.name={}", pod.name()))];
    let has_ended = |pods: &[&Pod]| match pods.first() {
        Some(pod) => diagnose::last_words(pod).map(Ok),
        None => Some(Err(Problem::new("its pod was deleted, as by a drain"))),
    };
    let nodes = pod.node().map(String::from).into_iter().collect();
    let ended = while_nodes_stay(session, &nodes, watch(session, &[], filters, |_| true, Needs::All, has_ended)).await;
    session.discard(pod).await?;
    Ok(ended??)
}

/// Ends `wait` with [`Fault::SilentNode`] if one of `nodes` leaves the cluster. Its pods would stay as they are for a minute,
/// and then go without a trace.
pub async fn while_nodes_stay<T>(
    session: &Session,
    nodes: &BTreeSet<String>,
    wait: impl Future<Output = Result<T>>,
) -> Result<T> {
    let departure = async {
        loop {
            sleep(NODES_EVERY).await;
            if let Some(node) = survey::nodes_that_have_left(&session.api, nodes.clone()).await.pop_first() {
                session.mark_dead(&node);
                return Failure::new(Fault::SilentNode, Problem::new("it has left the cluster")).on(Some(node));
            }
        }
    };
    tokio::select! {
        biased;
        outcome = Box::pin(wait) => outcome,
        failure = Box::pin(departure) => Err(failure),
    }
}

/// Asks `check` again and again, for what we may not watch. Gives `None` when the time is up.
pub async fn polling<T>(session: &Session, mut check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let found = check().await?;
        if found.is_some() || started.elapsed() >= session.timeout {
            return Ok(found);
        }
        sleep((started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
    }
}

/// The same for a plain condition. Gives false when the time is up.
pub async fn until(session: &Session, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<bool> {
    let found = polling(session, async || Ok(check().await?.then_some(()))).await?;
    Ok(found.is_some())
}

async fn watch<T>(
    session: &Session,
    makers: &[String],
    [of_pods, of_events]: [Filter; 2],
    matters: impl Fn(&Pod) -> bool,
    needs: Needs<'_>,
    done: impl Fn(&[&Pod]) -> Option<T>,
) -> Result<T> {
    let mut pods = Watch::<Pod>::new(&session.api, &of_pods);
    let mut events = Watch::<Event>::new(&session.api, &of_events);
    let mut may_read_events = true;
    let deadline = Instant::now() + session.timeout;
    let since = session.since();
    let is_recent = |time: &Option<Time>| time.is_none() || *time >= since;
    let is_current = |pod: &&Pod| {
        let has_ended_earlier = pod.has_ended() && !is_recent(&pod.metadata.creation_timestamp);
        !pod.is_terminating() && !has_ended_earlier && matters(pod)
    };
    // The fault that the pods seem to have, and since when.
    let mut suspicion: Option<(Fault, Instant)> = None;
    loop {
        let current: Vec<&Pod> = pods.objects().filter(is_current).collect();
        if pods.is_listed()
            && let Some(found) = done(&current)
        {
            return Ok(found);
        }
        let recent: Vec<&Event> = events.objects().filter(|event| is_recent(&event.last_timestamp)).collect();
        let stuck = why_stuck(&session.seed, makers, &current, &recent, needs);
        let mut give_up_at = deadline;
        if let Some(stuck) = &stuck {
            suspicion.take_if(|(fault, _)| *fault != stuck.failure.fault);
            let (_, suspected_since) = suspicion.get_or_insert((stuck.failure.fault.clone(), Instant::now()));
            give_up_at = deadline.min(*suspected_since + stuck.patience);
        } else {
            suspicion = None;
        }

        if Instant::now() >= give_up_at {
            pods.check().doing("watch the pods")?;
            let failure = match stuck {
                Some(stuck) => stuck.failure,
                None => diagnose::timed_out(&current, &recent, session.timeout),
            };
            if let (Fault::SilentNode, Some(node)) = (&failure.fault, &failure.node) {
                session.mark_dead(node);
            }
            return Err(failure);
        }
        tokio::select! {
            outcome = pods.changed() => outcome.doing("watch the pods")?,
            // Events only sharpen the diagnosis, so we do without the right to read them.
            outcome = events.changed(), if may_read_events => may_read_events = outcome.is_ok(),
            () = sleep_until(give_up_at) => {}
        }
    }
}

/// Why waiting for `pods` seems useless, if it does.
fn why_stuck(seed: &Seed, makers: &[String], pods: &[&Pod], events: &[&Event], needs: Needs) -> Option<Stuck> {
    let is_there = |pod: &Pod| match needs {
        Needs::All => pod.is_ready(),
        Needs::Several(is_there) => is_there(pod),
    };
    let awaited: Vec<&&Pod> = pods.iter().filter(|pod| !is_there(pod)).collect();
    if awaited.is_empty() {
        return diagnose::workload(makers, events);
    }
    let diagnoses: Vec<Stuck> = awaited.iter().filter_map(|pod| diagnose::pod(seed, pod, events)).collect();
    if matches!(needs, Needs::All) {
        return diagnoses.into_iter().min_by_key(|stuck| stuck.patience);
    }
    if diagnoses.len() < awaited.len() {
        return None;
    }
    let patience = diagnoses.iter().map(|stuck| stuck.patience).max()?;
    // An unschedulable pod says the least about a node or a carrier, so any other is told of first.
    let most_telling = diagnoses.into_iter().min_by_key(|stuck| stuck.failure.node.is_none())?;
    Some(Stuck { patience, ..most_telling })
}

/// Waits for those of the seed's pods to go that a controller is deleting. One on a dead node is deleted by force.
pub async fn gone(session: &Session, should_go: impl Fn(&Pod) -> bool) -> Result<()> {
    gone_or(session, should_go, Overdue::Leave).await
}

pub async fn gone_or(session: &Session, should_go: impl Fn(&Pod) -> bool, overdue: Overdue) -> Result<()> {
    let lingering = lingering(session, should_go, overdue).await?;
    let message = format!("these pods have not stopped within {}:", humantime::format_duration(session.timeout));
    let places = lingering.iter().map(|pod| format!("{} on {}", pod.name(), pod.node().unwrap_or("no node")));
    let problem =
        Problem::new(message).details(places).hint("look at their nodes and their finalizers, or raise --timeout");
    Ok(problem.fail_if_it_has_details()?)
}

/// As [`gone_or`], but gives the pods that are left when the time is up.
pub async fn lingering(session: &Session, should_go: impl Fn(&Pod) -> bool, overdue: Overdue) -> Result<Vec<Pod>> {
    let mut watch = Watch::<Pod>::new(&session.api, &Filter::labels(session.seed.selector()));
    let is_stranded = |pod: &Pod| pod.is_terminating() && session.is_stranded(pod);
    let is_settled = |watch: &Watch<Pod>| watch.objects().filter(|pod| should_go(pod)).all(is_stranded);
    let deadline = Instant::now() + session.timeout;
    while Instant::now() < deadline {
        match watch.until(deadline.min(Instant::now() + NODES_EVERY), is_settled).await.doing("watch the pods") {
            Ok(true) => break,
            Ok(false) => session.mark_those_down(&survey::nodes(&session.api).await?.unwrap_or_default()),
            Err(failure) if failure.fault == Fault::Unanswered && Instant::now() < deadline => {}
            Err(failure) => return Err(failure),
        }
    }

    let mut left = Vec::new();
    for pod in watch.objects().filter(|pod| should_go(pod)) {
        if !is_stranded(pod) && overdue == Overdue::Leave {
            left.push(pod.clone());
            continue;
        }
        session.discard(pod).await?;
        let Some(node) = pod.node() else { continue };
        session.events.warning(if is_stranded(pod) {
            format!("{node} does not answer, so its pod was deleted by force; it stops when the node comes back")
        } else {
            format!("a pod on {node} did not stop in time, so it was deleted by force; it may still be running")
        });
    }
    Ok(left)
}
