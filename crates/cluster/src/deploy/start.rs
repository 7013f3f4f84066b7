//! Waits for the replicas that a run has asked for.

use crate::model::{
    Component, Content, Failure, Fault, Observed, OwnPod, Placement, REVISION, Result, SeedSpec, Storage,
};
use crate::placement::{self, Demands, Location, Placer, Tried};
use crate::plan::{self, Objects};
use crate::pods::diagnose;
use crate::run::{Needs, Session, wait};
use crate::storage::{self, Slot};
use crate::survey::{self, Doing};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Filter, Metadata, PodState, Refusal};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A kubelet looks at its node's state every ten seconds.
const READINESS_PATIENCE: Duration = Duration::from_secs(15);

/// The pods that are there.
pub struct Started {
    pub pods: Vec<Pod>,
    /// Why those are fewer than the spec says.
    pub obstacle: Option<Failure>,
}

/// Gives the pods that are ready or, if they are to take a stream, that run. There is at least one.
pub async fn replicas(
    session: &Session,
    spec: &SeedSpec,
    content: &Content,
    observed: &Observed,
    tried: &Tried,
) -> Result<Started> {
    let objects = plan::objects(spec);
    replace_the_useless(session, spec, content, observed, &objects.revision).await?;
    let is_away = |node: &str| {
        let is_unavailable =
            observed.node(node).is_some_and(|node| !storage::is_available(node, &spec.placement, tried));
        (is_unavailable && observed.running.replica_on(node).is_none())
            || tried.nodes.contains_key(node)
            || session.is_dead(node)
    };
    let (away, slots): (Vec<Slot>, Vec<Slot>) =
        storage::slots(spec).into_iter().partition(|slot| slot.node().is_some_and(is_away));
    let expected = spec.replicas + spec.spread.as_ref().map_or(0, |spread| spread.replicas) - away.len() as u32;
    if expected == 0 {
        let nodes: Vec<&str> = away.iter().filter_map(Slot::node).collect();
        let problem =
            Problem::new(format!("the seed's folders are on {}, where no pod can start now", nodes.join(" and ")));
        return Err(Failure::new(Fault::NoCopy, problem.hint("bring such a node back, or name others with --node")));
    }
    if !observed.running.has_pod_of(&objects.revision) {
        let place = match &spec.placement.preferred {
            _ if expected > 1 => format!(" on {expected} nodes"),
            Some(node) => format!(" on {node}"),
            None => String::new(),
        };
        session.events.step(format!("Starting the seed{place} in {}", spec.placement.carrier));
    }

    match await_slots(session, spec, &objects, &slots, expected).await {
        Err(failure) if failure.fault == (Fault::Unschedulable { by_taint: true }) => {
            let Some(node) = failure.node.clone().or(spec.placement.preferred.clone()) else { return Err(failure) };
            await_the_node(session, &node, &spec.placement, failure).await?;
            await_slots(session, spec, &objects, &slots, expected).await
        }
        outcome => outcome,
    }
}

/// `slots` are those of the StatefulSets whose nodes are there.
async fn await_slots(
    session: &Session,
    spec: &SeedSpec,
    objects: &Objects,
    slots: &[Slot],
    expected: u32,
) -> Result<Started> {
    let names: BTreeSet<String> = slots.iter().map(Slot::pod_name).collect();
    let matters = |pod: &Pod| !matches!(pod.metadata.owner(), Some(("StatefulSet", _))) || names.contains(pod.name());
    let is_there = |pod: &Pod| if spec.is_stream() { pod.is_running() } else { pod.is_ready() };
    let nodes = slots.iter().filter_map(Slot::node).map(String::from).collect();
    let started = several(session, objects, expected, matters, is_there);
    let Started { pods, obstacle } = wait::while_nodes_stay(session, &nodes, started).await?;

    let empty_slot = slots.iter().find(|slot| pods.iter().all(|pod| pod.name() != slot.pod_name()));
    let folder_without_pod = empty_slot.and_then(Slot::node);
    let failure = match obstacle {
        None if pods.is_empty() => diagnose::silent_kubelet().failure,
        // A folder is on one node only, so another attempt must choose another.
        Some(failure) if pods.is_empty() || folder_without_pod.is_some() => failure,
        obstacle => return Ok(Started { pods, obstacle }),
    };
    let node = failure.node.clone().or(folder_without_pod.map(String::from));
    Err(failure.on(node))
}

/// Deletes the replicas that hold nothing of worth, where a new pod would be there sooner.
async fn replace_the_useless(
    session: &Session,
    spec: &SeedSpec,
    content: &Content,
    observed: &Observed,
    revision: &str,
) -> Result<()> {
    let running = &observed.running;
    let alive = running.replicas().filter(|pod| pod.is_running() && !session.is_stranded(pod)).count();
    let demands = Demands::new(&session.request, &spec.settings, content, running);
    let has_spare_node =
        Placer { demands, observed, tried: &Tried::default() }.room(&Location::of(spec)) as usize > alive;

    let is_useless = |pod: &Pod| match (&spec.storage, session.is_stranded(pod)) {
        // Its emptyDir is a copy that may come back.
        (Storage::Temporary, true) => {
            let is_awaited = pod.node().is_some_and(|node| session.request.waits_for(node));
            has_spare_node && running.serving().next().is_some() && !is_awaited
        }
        (Storage::Etcd(_), true) => true,
        (Storage::Node(_) | Storage::Class(_), true) => false,
        // A kubelet backs off for minutes from a pod whose ConfigMaps were missing, or that has crashed.
        (Storage::Temporary, false) => pod.phase() == Some("Pending"),
        (_, false) => !pod.is_running() && pod.node().is_some(),
    };
    for pod in &running.pods {
        let is_replica = Component::Registry.includes(&pod.metadata) && !pod.is_terminating();
        if is_replica && (pod.has_ended() || (pod.revision() == Some(revision) && is_useless(pod))) {
            session.discard(pod).await?;
        }
    }
    Ok(())
}

/// A pod that has missed a first run's stream counts as ready until its kubelet shows it the new record. Its successor
/// is ready only once it has filled itself.
pub async fn replace_the_empty(session: &Session, revision: &str, full: &[Pod]) -> Result<()> {
    let filter = Filter::labels(format!("{},{REVISION}={revision}", session.seed.selector_of(Component::Registry)));
    for pod in session.api.list::<Pod>(&filter).await.doing("list the seed's pods")? {
        if pod.is_acknowledged() && full.iter().all(|filled| filled.metadata.uid != pod.metadata.uid) {
            session.discard(&pod).await?;
        }
    }
    Ok(())
}

/// The node had no taint in the way when it was chosen, so it may have changed since. Returns once it is fit, or fails as
/// the scheduler did, with what is wrong with the node.
async fn await_the_node(session: &Session, name: &str, placement: &Placement, unscheduled: Failure) -> Result<()> {
    let deadline = Instant::now() + session.timeout.min(READINESS_PATIENCE);
    let mut has_told_the_user = false;
    loop {
        let Some(node) = survey::node(&session.api, name).await? else { return Err(unscheduled) };
        let Some(hindrance) = placement::hindrance(&node, placement) else { return Ok(()) };
        if !hindrance.may_pass || Instant::now() >= deadline {
            let describe = session.seed.kubectl(&format!("describe node {name}"));
            let problem = Problem::new(hindrance.reason)
                .hint(format!("the node changed during this run, and {describe} tells more; run this again"));
            return Err(Failure::new(unscheduled.fault, problem).on(Some(node.name)));
        }
        if !has_told_the_user {
            session.events.note(format!("Waiting for {name}, which {}", hindrance.reason));
            has_told_the_user = true;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Waits until `expected` replicas that matter are `done`, are on a dead node, or are stuck. Gives the first kind.
pub async fn several(
    session: &Session,
    objects: &Objects,
    expected: u32,
    matters: impl Fn(&Pod) -> bool,
    done: impl Fn(&Pod) -> bool,
) -> Result<Started> {
    let found = RefCell::new(Vec::new());
    let is_settled = |pod: &Pod| done(pod) || session.is_stranded(pod);
    let are_enough = |pods: &[&Pod]| {
        found.replace(pods.iter().copied().filter(|pod| done(pod) && !session.is_stranded(pod)).cloned().collect());
        (pods.iter().filter(|pod| is_settled(pod)).count() >= expected as usize).then_some(())
    };
    let outcome =
        wait::pods(session, &objects.makers(), &objects.revision, matters, Needs::Several(&is_settled), are_enough)
            .await;
    let is_about_no_pod = |failure: &Failure| {
        failure.node.is_none()
            && matches!(failure.fault, Fault::Unanswered | Fault::Other | Fault::Refused(Refusal::Other))
    };
    match outcome {
        Err(failure) if is_about_no_pod(&failure) => Err(failure),
        outcome => Ok(Started { pods: found.into_inner(), obstacle: outcome.err() }),
    }
}

/// Waits for these very pods, since another of their template may not have what was streamed to them.
pub async fn ready(session: &Session, awaited: &[Pod]) -> Result<()> {
    let Some(revision) = awaited.first().and_then(|pod| pod.revision()) else { return Ok(()) };
    let uids: BTreeSet<_> = awaited.iter().map(|pod| &pod.metadata.uid).collect();
    let verdict = |pods: &[&Pod]| {
        if pods.len() != uids.len() {
            return Some(Err(Problem::new("a pod of the seed was deleted during this run").into()));
        }
        pods.iter().all(|pod| pod.is_ready()).then_some(Ok(()))
    };
    wait::pods(session, &[], revision, |pod| uids.contains(&pod.metadata.uid), Needs::All, verdict).await?
}
