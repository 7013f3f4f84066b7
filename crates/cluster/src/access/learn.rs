//! Learns where nodes' pulls come from, if their Node objects do not tell or may not be read. Each node asks for a tag that
//! only this run knows, and the replicas say who did.

use super::{NODES_AT_ONCE, admission, objects, password};
use crate::model::{Command, Component, Inputs, NodeAddresses, OwnPod, Result, SeedSpec};
use crate::pods::{KUBELET_PATIENCE, Target, pulls, short_hash, short_lived};
use crate::run::Session;
use crate::survey::Doing;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use ociseed_kube::{Filter, Object, PodState, Refusal, Watch};
use ociseed_registry::http::CALLER_TAG;
use std::collections::BTreeSet;
use tokio::time::Instant;

/// A node shows another address to its own replica than to the others, and the Service picks one at random.
const ROUNDS: usize = 8;

/// Whether some node may be unknown to `spec`, although no pull has been refused yet.
pub fn is_due(spec: &SeedSpec, inputs: &Inputs) -> bool {
    let old = inputs.running.finished().and_then(|old| old.spec.admission.as_ref()).filter(|old| old.has_learned);
    spec.needs_node_addresses()
        && match (&inputs.facts.nodes, old) {
            (None, old) => old.is_none() || !matches!(inputs.options.command, Command::Change(_)),
            (Some(nodes), Some(old)) => nodes.iter().any(|node| !old.nodes.contains_key(&node.name)),
            (Some(_), None) => false,
        }
}

/// Returns once the replicas admit what it has learned, and gives that.
pub async fn admit_all(session: &Session, spec: &SeedSpec, inputs: &Inputs) -> Result<NodeAddresses> {
    session.events.step("Learning the nodes' addresses");
    let (secret, mut learned) = (password::random()?, NodeAddresses::new());
    let tag = |node: &str| format!("{CALLER_TAG}{}", short_hash(&format!("{secret} {node}")));
    let mut pending = match &inputs.facts.nodes {
        Some(nodes) => nodes.iter().filter(|node| node.can_run_the_probe()).map(|node| node.name.clone()).collect(),
        None => {
            learned = find_nodes(session, spec).await?;
            admit(session, spec, &learned).await?;
            BTreeSet::from_iter(learned.keys().cloned())
        }
    };
    let replicas = session
        .api
        .list::<Pod>(&Filter::labels(session.seed.selector_of(Component::Registry)))
        .await
        .doing("list the seed's pods")?;
    let replicas = Vec::from_iter(replicas.iter().filter(|pod| pod.is_ready() && !session.is_stranded(pod)));
    for _ in 0..ROUNDS {
        pending.retain(|node| !session.is_dead(node) && replicas.iter().any(|pod| pod.node() != Some(node)));
        let pods = pending
            .iter()
            .map(|node| short_lived::probe(spec, &tag(node), Some(Target::among(inputs.facts.known_nodes(), node))));
        stream::iter(pods)
            .map(Ok)
            .try_for_each_concurrent(NODES_AT_ONCE, async |pod| pull(session, &pod).await.map(drop))
            .await?;
        for replica in replicas.iter().filter(|_| !pending.is_empty()).collect::<Vec<_>>() {
            let callers = password::ask(session, replica, spec.pod_port()).await;
            pending.retain(|node| {
                let tag = tag(node) + " ";
                let seen = Vec::from_iter(
                    callers.lines().filter_map(|line| line.strip_prefix(&tag)?.parse::<std::net::IpAddr>().ok()),
                );
                learned.entry(node.clone()).or_default().extend(&seen);
                seen.is_empty() || replica.node() == Some(node)
            });
        }
    }
    admit(session, spec, &learned).await.map(|()| learned)
}

async fn admit(session: &Session, spec: &SeedSpec, learned: &NodeAddresses) -> Result<()> {
    let mut spec = spec.clone();
    admission::add_learned(&mut spec, learned.clone());
    if let Some(policy) = objects::network_policy(&spec) {
        session.log.apply(&Object::from(&policy)).await?;
    }
    password::apply(session, &spec).await
}

/// Has the scheduler place one pod after another, each on a node that has had none, until no node is left.
async fn find_nodes(session: &Session, spec: &SeedSpec) -> Result<NodeAddresses> {
    let (mut found, mut tolerates) = (NodeAddresses::new(), true);
    loop {
        let pod =
            match pull(session, &short_lived::scout(spec, &Vec::from_iter(found.keys().cloned()), tolerates)).await {
                Err(failure) if tolerates && failure.refusal() == Some(Refusal::Policy) => {
                    tolerates = false;
                    continue;
                }
                outcome => outcome?,
            };
        let Some(node) = pod.node() else { return Ok(found) };
        found.insert(
            node.into(),
            pod.status.iter().filter_map(|status| status.host_ip.as_ref()?.parse().ok()).collect(),
        );
    }
}

/// Gives the pod as it was when its pull had ended, or when no node would take it.
async fn pull(session: &Session, pod: &Pod) -> Result<Pod> {
    let _turn = session.launch(pod).await?;
    let mut watch = Watch::<Pod>::new(&session.api, &Filter::named(pod.name()));
    let is_over = |pod: &Pod| {
        pulls::outcome(pod, crate::model::CONTAINER).is_some()
            || pod.condition("PodScheduled").is_some_and(|own| own.status == "False")
    };
    watch
        .until(Instant::now() + KUBELET_PATIENCE, |watch| watch.objects().all(is_over).then_some(()))
        .await
        .doing("watch the pods")?;
    session.discard(pod).await?;
    let last = watch.objects().next().cloned().unwrap_or_default();
    last.node().filter(|_| !last.is_acknowledged()).into_iter().for_each(|node| session.mark_dead(node));
    Ok(last)
}
