//! Learns where nodes' pulls come from, if their Node objects do not tell or may not be read. Each node asks for a tag that
//! only this run knows, and the replicas say who did.

use super::{NODES_AT_ONCE, admission, objects, password};
use crate::model::{CONTAINER, Command, Component, Node, NodeAddresses, Observed, OwnPod, Result, SeedSpec};
use crate::pods::{KUBELET_PATIENCE, Target, Tolerance, pulls, short_hash, short_lived};
use crate::run::Session;
use crate::survey::Doing;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use ociseed_kube::{Filter, Object, PodState, Refusal, Watch};
use ociseed_registry::http::CALLER_TAG;
use std::collections::BTreeSet;
use std::net::IpAddr;
use tokio::time::Instant;

/// A node shows another address to its own replica than to the others, and the Service picks one at random.
const ROUNDS: usize = 8;

/// Whether some node may be unknown to `spec`, although no pull has been refused yet.
pub fn is_due(spec: &SeedSpec, command: &Command, observed: &Observed) -> bool {
    if !spec.needs_node_addresses() {
        return false;
    }
    let old = observed.running.finished_spec().and_then(|old| old.admission.as_ref());
    match (&observed.nodes, old.filter(|old| old.has_learned)) {
        (None, None) => true,
        (None, Some(_)) => !command.is_edit(),
        (Some(nodes), Some(old)) => nodes.iter().any(|node| !old.nodes.contains_key(&node.name)),
        (Some(_), None) => false,
    }
}

/// Returns once the replicas admit what it has learned, and gives that. `nodes` is `None` if we may not list them.
pub async fn admit_all(session: &Session, spec: &SeedSpec, nodes: Option<&[Node]>) -> Result<NodeAddresses> {
    session.events.step("Learning the nodes' addresses");
    let mut learned = NodeAddresses::new();
    let mut pending: BTreeSet<String> = match nodes {
        Some(nodes) => nodes.iter().filter(|node| node.can_run_the_probe()).map(|node| node.name.clone()).collect(),
        None => {
            learned = find_nodes(session, spec).await?;
            admit(session, spec, &learned).await?;
            learned.keys().cloned().collect()
        }
    };
    let secret = password::random()?;
    let tag_of = |node: &str| format!("{CALLER_TAG}{}", short_hash(&format!("{secret} {node}")));
    let filter = Filter::labels(session.seed.selector_of(Component::Registry));
    let mut replicas = session.api.list::<Pod>(&filter).await.doing("list the seed's pods")?;
    replicas.retain(|pod| pod.is_ready() && !session.is_stranded(pod));

    for _ in 0..ROUNDS {
        pending.retain(|node| !session.is_dead(node) && replicas.iter().any(|pod| pod.node() != Some(node)));
        if pending.is_empty() {
            break;
        }
        let probes = pending.iter().map(async |node| {
            let target = Target::among(nodes.unwrap_or_default(), node);
            pull(session, &short_lived::probe(spec, &tag_of(node), Some(target))).await
        });
        stream::iter(probes).buffer_unordered(NODES_AT_ONCE).try_collect::<Vec<Pod>>().await?;

        for replica in &replicas {
            let callers = password::ask(session, replica, spec.pod_port()).await;
            for node in pending.clone() {
                let addresses = addresses_of(&tag_of(&node), &callers);
                if !addresses.is_empty() && replica.node() != Some(&node) {
                    pending.remove(&node);
                }
                learned.entry(node).or_default().extend(addresses);
            }
        }
    }
    admit(session, spec, &learned).await?;
    Ok(learned)
}

/// `callers` has lines of `TAG ADDRESS`.
fn addresses_of(tag: &str, callers: &str) -> Vec<IpAddr> {
    callers.lines().filter_map(|line| line.strip_prefix(tag)?.strip_prefix(' ')?.parse().ok()).collect()
}

async fn admit(session: &Session, spec: &SeedSpec, learned: &NodeAddresses) -> Result<()> {
    let spec = admission::with_learned(spec, learned);
    if let Some(policy) = objects::network_policy(&spec) {
        session.log.apply(&Object::from(&policy)).await?;
    }
    password::apply(session, &spec).await
}

/// Has the scheduler place one pod after another, each on a node that has had none, until no node is left.
async fn find_nodes(session: &Session, spec: &SeedSpec) -> Result<NodeAddresses> {
    let mut found = NodeAddresses::new();
    let mut tolerance = Tolerance::EveryTaint;
    loop {
        let visited: Vec<String> = found.keys().cloned().collect();
        let pod = match pull(session, &short_lived::scout(spec, &visited, tolerance)).await {
            Ok(pod) => pod,
            Err(failure) if tolerance == Tolerance::EveryTaint && failure.refusal() == Some(Refusal::Policy) => {
                tolerance = Tolerance::NoTaint;
                continue;
            }
            Err(failure) => return Err(failure),
        };
        let Some(node) = pod.node() else { return Ok(found) };
        let address = pod.status.as_ref().and_then(|status| status.host_ip.as_ref()?.parse().ok());
        found.insert(node.into(), address.into_iter().collect());
    }
}

/// Gives the pod as it was when its pull had ended, or when no node would take it.
async fn pull(session: &Session, pod: &Pod) -> Result<Pod> {
    let _turn = session.launch(pod).await?;
    let mut watch = Watch::<Pod>::new(&session.api, &Filter::named(pod.name()));
    let is_over = |pod: &Pod| {
        let is_unschedulable = pod.condition("PodScheduled").is_some_and(|condition| condition.status == "False");
        pulls::outcome(pod, CONTAINER).is_some() || is_unschedulable
    };
    let deadline = Instant::now() + KUBELET_PATIENCE;
    watch.until(deadline, |watch| watch.objects().all(is_over)).await.doing("watch the pods")?;
    session.discard(pod).await?;
    let last = watch.objects().next().cloned().unwrap_or_default();
    if let Some(node) = last.node()
        && !last.is_acknowledged()
    {
        session.mark_dead(node);
    }
    Ok(last)
}
