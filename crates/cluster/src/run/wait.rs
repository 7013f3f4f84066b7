//! Waits for pods by watching them, and stops as soon as it is known that waiting is useless.

use super::session::Session;
use crate::model::{Fault, OwnPod, REVISION, Result};
use crate::pods::{Stuck, diagnose};
use crate::survey::{self, Doing};
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use ociseed_base::Problem;
use ociseed_kube::{Filter, PodState, Watch};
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

/// Waits until `done` makes something of those pods of `revision` that matter. `makers` are the names of the workloads that create them.
pub async fn pods<T>(
    session: &Session,
    makers: &[String],
    revision: &str,
    matters: impl Fn(&Pod) -> bool,
    needs: Needs<'_>,
    done: impl Fn(&[&Pod]) -> Option<T>,
) -> Result<T> {
    let filters = [Filter::labels(format!("{},{REVISION}={revision}", session.seed.selector())), Filter::default()];
    watch(session, makers, filters, matters, needs, done).await
}

/// Runs a short-lived pod of the injector to its end, and deletes it. The inner error is the injector's own.
pub async fn to_its_end(session: &Session, pod: &Pod) -> Result<Result<(), String>> {
    let _turn = session.launch(pod).await?;
    // Hundreds of these may run at once, so each watches only what concerns its own pod.
    let filters = [Filter::named(pod.name()), Filter::fields(format!("involvedObject.name={}", pod.name()))];
    let ended = watch(session, &[], filters, |_| true, Needs::All, |pods| diagnose::last_words(pods.first()?)).await;
    session.discard(pod).await?;
    ended
}

/// Asks `check` again and again, for what we may not watch. Gives `None` when the time is up.
pub async fn polling<T>(session: &Session, mut check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        match check().await? {
            None if started.elapsed() < session.timeout => {
                sleep((started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))).await
            }
            found => return Ok(found),
        }
    }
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
    let mut events = Some(Watch::<Event>::new(&session.api, &of_events));
    let (deadline, since) = (Instant::now() + session.timeout, session.since());
    let is_recent = |time: &Option<Time>| time.is_none() || *time >= since;
    let is_history = |pod: &Pod| pod.has_ended() && !is_recent(&pod.metadata.creation_timestamp);
    let mut suspected: Option<(Fault, Instant)> = None;
    loop {
        let current =
            Vec::from_iter(pods.objects().filter(|pod| !pod.is_terminating() && !is_history(pod) && matters(pod)));
        if let Some(found) = pods.is_listed().then(|| done(&current)).flatten() {
            return Ok(found);
        }
        let recent =
            Vec::from_iter(events.iter().flat_map(Watch::objects).filter(|event| is_recent(&event.last_timestamp)));
        let is_there = |pod: &Pod| if let Needs::Several(is_there) = needs { is_there(pod) } else { pod.is_ready() };
        let awaited = current.iter().filter(|pod| !is_there(pod));
        let diagnoses = awaited.clone().map(|pod| diagnose::pod(&session.seed, pod, &recent));
        let of_pods = match needs {
            Needs::All => diagnoses.flatten().min_by_key(|stuck| stuck.patience),
            // An unschedulable pod says the least about a node or a carrier, so any other is told of first.
            Needs::Several(_) => diagnoses.collect::<Option<Vec<_>>>().and_then(|all| {
                let patience = all.iter().map(|stuck| stuck.patience).max()?;
                all.into_iter()
                    .min_by_key(|stuck| stuck.failure.node.is_none())
                    .map(|stuck| Stuck { patience, ..stuck })
            }),
        };
        let stuck = of_pods.or_else(|| diagnose::workload(makers, &recent).filter(|_| awaited.count() == 0));
        suspected = stuck.as_ref().map(|stuck| {
            suspected
                .take()
                .filter(|(fault, _)| *fault == stuck.failure.fault)
                .unwrap_or((stuck.failure.fault.clone(), Instant::now()))
        });
        let wake_at = stuck
            .as_ref()
            .zip(suspected.as_ref())
            .map_or(deadline, |(stuck, (_, since))| deadline.min(*since + stuck.patience));
        if Instant::now() >= wake_at {
            pods.check().doing("watch the pods")?;
            let failure =
                stuck.map_or_else(|| diagnose::timed_out(&current, &recent, session.timeout), |stuck| stuck.failure);
            failure.node.iter().filter(|_| failure.fault == Fault::SilentNode).for_each(|node| session.mark_dead(node));
            return Err(failure);
        }
        tokio::select! {
            outcome = pods.changed() => outcome.doing("watch the pods")?,
            // Events only sharpen the diagnosis, so we do without the right to read them.
            Some(outcome) = OptionFuture::from(events.as_mut().map(Watch::changed)) => drop(events.take_if(|_| outcome.is_err())),
            () = sleep_until(wake_at) => {}
        }
    }
}

/// Waits for those of the seed's pods to go that a controller is deleting. One is deleted by force only if its node is
/// dead or, with `force`, when the time is up.
pub async fn gone(session: &Session, is_doomed: impl Fn(&Pod) -> bool, force: bool) -> Result<()> {
    let lingering = lingering(session, is_doomed, force).await?;
    if lingering.is_empty() {
        return Ok(());
    }
    let place = |pod: &Pod| format!("{} on {}", pod.name(), pod.node().unwrap_or("no node"));
    let message = format!("these pods have not stopped within {}:", humantime::format_duration(session.timeout));
    Err(Problem::new(message)
        .details(lingering.iter().map(place))
        .hint("look at their nodes and their finalizers, or raise --timeout")
        .into())
}

/// As [`gone`], but gives the pods that are left when the time is up.
pub async fn lingering(session: &Session, is_doomed: impl Fn(&Pod) -> bool, force: bool) -> Result<Vec<Pod>> {
    let mut watch = Watch::<Pod>::new(&session.api, &Filter::labels(session.seed.selector()));
    let is_stranded = |pod: &Pod| pod.is_terminating() && session.is_stranded(pod);
    let is_settled = |watch: &Watch<Pod>| watch.objects().filter(|pod| is_doomed(pod)).all(is_stranded).then_some(());
    let deadline = Instant::now() + session.timeout;
    while Instant::now() < deadline {
        match watch.until(deadline.min(Instant::now() + NODES_EVERY), is_settled).await.doing("watch the pods") {
            Ok(Some(())) => break,
            Ok(None) => session.mark_those_down(&survey::nodes(&session.api).await?.unwrap_or_default()),
            Err(failure) if failure.fault == Fault::Unanswered && Instant::now() < deadline => {}
            Err(failure) => return Err(failure),
        }
    }

    let (stranded, lingering): (Vec<&Pod>, Vec<&Pod>) =
        watch.objects().filter(|pod| is_doomed(pod)).partition(|pod| force || is_stranded(pod));
    for pod in &stranded {
        session.discard(pod).await?;
    }
    for (node, is_dead) in BTreeSet::from_iter(stranded.iter().filter_map(|pod| Some((pod.node()?, is_stranded(pod)))))
    {
        session.events.warning(match is_dead {
            true => {
                format!("{node} does not answer, so its pod was deleted by force; it stops when the node comes back")
            }
            false => {
                format!("a pod on {node} did not stop in time, so it was deleted by force; it may still be running")
            }
        });
    }
    Ok(lingering.into_iter().cloned().collect())
}
