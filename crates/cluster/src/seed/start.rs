//! Waits for the replicas that `converge` has asked for.

use super::objects::Objects;
use crate::model::{Component, Failure, Fault, Inputs, Medium, OwnPod, Placement, Result, SeedSpec, Via};
use crate::placement::{self, Tried};
use crate::pods::diagnose;
use crate::run::{Needs, Session, wait};
use crate::storage::{self, Slot};
use crate::survey;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Metadata, PodState, Refusal};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A kubelet looks at its node's state every ten seconds.
const READINESS_PATIENCE: Duration = Duration::from_secs(15);

/// The pods that are there.
#[derive(Default)]
pub struct Started {
    pub pods: Vec<Pod>,
    /// Why those are fewer than the spec says.
    pub obstacle: Option<Failure>,
}

/// Gives the pods that are ready or, if they are to take a stream, that run. There is at least one.
pub async fn replicas(
    session: &Session,
    spec: &SeedSpec,
    inputs: &Inputs,
    tried: &Tried,
    objects: &Objects,
) -> Result<Started> {
    replace_the_useless(session, spec, inputs, &objects.revision).await?;
    let is_away = |node: &str| {
        let is_unavailable =
            inputs.facts.node(node).is_some_and(|own| !storage::is_available(own, &spec.placement, tried));
        (is_unavailable && inputs.running.replica_on(node).is_none())
            || tried.nodes.contains_key(node)
            || session.is_dead(node)
    };
    let (away, slots): (Vec<Slot>, Vec<Slot>) =
        storage::slots(spec).into_iter().partition(|slot| slot.node().is_some_and(is_away));
    let count = spec.replicas + spec.spread.as_ref().map_or(0, |spread| spread.replicas) - away.len() as u32;
    if count == 0 {
        let nodes = Vec::from_iter(away.iter().filter_map(Slot::node)).join(" and ");
        let problem = Problem::new(format!("the seed's folders are on {nodes}, where no pod can start now"));
        return Err(Failure::new(Fault::NoCopy, problem.hint("bring such a node back, or name others with --node")));
    }
    if !inputs.running.has_pod_of(&objects.revision) {
        let preferred = spec.placement.preferred.as_ref().map(|node| format!(" on {node}"));
        let place = if count > 1 { format!(" on {count} nodes") } else { preferred.unwrap_or_default() };
        session.events.step(format!("Starting the seed{place} in {}", spec.placement.carrier));
    }

    let names = BTreeSet::from_iter(slots.iter().map(Slot::pod_name));
    let matters = |pod: &Pod| !matches!(pod.metadata.owner(), Some(("StatefulSet", _))) || names.contains(pod.name());
    let is_there = |pod: &Pod| if spec.via == Via::Stream { pod.is_running() } else { pod.is_ready() };
    let mut has_waited = false;
    loop {
        let Started { pods, obstacle } = several(session, objects, count, matters, is_there).await?;
        let absent =
            slots.iter().find(|slot| pods.iter().all(|pod| pod.name() != slot.pod_name())).and_then(Slot::node);
        let failure = match obstacle {
            None if pods.is_empty() => diagnose::silent_kubelet().failure,
            // A folder is on one node only, so another attempt must choose another.
            Some(failure) if pods.is_empty() || absent.is_some() => failure,
            obstacle => return Ok(Started { pods, obstacle }),
        };
        let node = failure.node.clone().or(absent.map(String::from));
        let chosen = node.clone().or(spec.placement.preferred.clone());
        match chosen.filter(|_| {
            failure.fault == Fault::Unschedulable { by_taint: true } && !std::mem::replace(&mut has_waited, true)
        }) {
            Some(name) => await_the_node(session, &name, &spec.placement, failure.on(node)).await?,
            None => return Err(failure.on(node)),
        }
    }
}

/// Deletes the replicas that hold nothing of worth, where a new pod would be there sooner.
async fn replace_the_useless(session: &Session, spec: &SeedSpec, inputs: &Inputs, revision: &str) -> Result<()> {
    let running = &inputs.running;
    let alive = running.replicas().filter(|pod| pod.is_running() && !session.is_stranded(pod)).count();
    let has_spare_node = placement::room(inputs, &Tried::default(), &spec.placement, spec.is_pinned()) as usize > alive;
    let is_useless = |pod: &&Pod| match spec.medium() {
        _ if pod.has_ended() => true,
        _ if pod.revision() != Some(revision) => false,
        // Its emptyDir is a copy that may come back.
        Medium::Temporary if session.is_stranded(pod) => has_spare_node && running.serving().next().is_some(),
        Medium::Api if session.is_stranded(pod) => true,
        // A kubelet backs off for minutes from a pod whose ConfigMaps were missing, or that has crashed.
        Medium::Temporary => pod.phase() == Some("Pending"),
        _ => !pod.is_running() && pod.node().is_some() && !session.is_stranded(pod),
    };
    for pod in running
        .pods
        .iter()
        .filter(|pod| Component::Registry.includes(&pod.metadata) && !pod.is_terminating())
        .filter(is_useless)
    {
        session.discard(pod).await?;
    }
    Ok(())
}

/// The node had no taint in the way when it was chosen, so it may have changed since. Returns once it is fit, or fails as
/// the scheduler did, with what is wrong with the node.
async fn await_the_node(session: &Session, name: &str, placement: &Placement, unplaced: Failure) -> Result<()> {
    let deadline = Instant::now() + session.timeout.min(READINESS_PATIENCE);
    let mut is_told = false;
    loop {
        let Some(node) = survey::node(&session.api, name).await? else { return Err(unplaced) };
        let Some(hindrance) = placement::hindrance(&node, placement) else { return Ok(()) };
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

/// Waits until `count` replicas that matter are `done`, are on a dead node, or are stuck. Gives the first kind.
pub async fn several(
    session: &Session,
    objects: &Objects,
    count: u32,
    matters: impl Fn(&Pod) -> bool,
    done: impl Fn(&Pod) -> bool,
) -> Result<Started> {
    let found = RefCell::new(Vec::new());
    let is_settled = |pod: &Pod| done(pod) || session.is_stranded(pod);
    let tally = |pods: &[&Pod]| {
        let settled = Vec::from_iter(pods.iter().filter(|pod| is_settled(pod)));
        found.replace(settled.iter().filter(|pod| !session.is_stranded(pod)).map(|pod| (**pod).clone()).collect());
        (settled.len() >= count as usize).then_some(())
    };
    match wait::pods(session, &objects.makers(), &objects.revision, matters, Needs::Several(&is_settled), tally).await {
        Err(failure)
            if matches!(failure.fault, Fault::Unanswered | Fault::Other | Fault::Refused(Refusal::Other))
                && failure.node.is_none() =>
        {
            Err(failure)
        }
        outcome => Ok(Started { pods: found.into_inner(), obstacle: outcome.err() }),
    }
}

/// Waits for these very pods, since another of their template may not have what was streamed to them.
pub async fn ready(session: &Session, own: &[Pod]) -> Result<()> {
    let uids = BTreeSet::from_iter(own.iter().map(|pod| &pod.metadata.uid));
    let verdict = |pods: &[&Pod]| match pods.len() == uids.len() {
        false => Some(Err(Problem::new("a pod of the seed was deleted during this run").into())),
        true => pods.iter().all(|pod| pod.is_ready()).then_some(Ok(())),
    };
    let Some(revision) = own.first().and_then(|pod| pod.revision()) else { return Ok(()) };
    wait::pods(session, &[], revision, |pod| uids.contains(&pod.metadata.uid), Needs::All, verdict).await?
}
