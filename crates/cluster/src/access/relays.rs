//! Starts the relays on one port, and removes those that are no longer wanted.

use super::objects::Relay;
use crate::model::{Failure, Fault, Node, Result, SeedSpec};
use crate::pods::ObjectSettings;
use crate::run::{self, Needs, Session, wait};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::{Problem, count};
use ociseed_kube::{Key, Kind, Metadata, Object, PodState};
use ociseed_node::Injectors;
use std::collections::BTreeSet;

/// One port's DaemonSets.
pub struct RelaySets<'a> {
    pub relays: &'a [Relay],
    /// How their names begin.
    pub prefix: String,
    /// What the user is told that they are.
    pub title: &'a str,
}

/// Asks for the relays, and does not wait for them. Gives false if they were there already.
pub async fn apply(session: &Session, injectors: &Injectors, spec: &SeedSpec, wanted: &RelaySets<'_>) -> Result<bool> {
    if wanted.relays.is_empty() {
        return Ok(false);
    }
    if spec.upstreams().is_empty() {
        return Err(Problem::new("the seed's Service has no cluster IP").into());
    }
    remove(session, &wanted.prefix, wanted.relays).await?;
    run::upload_injectors(
        session,
        injectors,
        ObjectSettings::of(spec),
        wanted.relays.iter().map(|relay| relay.group.arch),
    )
    .await?;
    let mut is_news = false;
    for relay in wanted.relays {
        is_news |= session.log.apply(&Object::from(&relay.daemon_set)).await.map_err(Failure::of_exposure)?;
    }
    Ok(is_news)
}

/// Gives the nodes on which one listens. `nodes` is `None` if we may not list them.
pub async fn start(
    session: &Session,
    injectors: &Injectors,
    spec: &SeedSpec,
    nodes: Option<&[Node]>,
    wanted: RelaySets<'_>,
) -> Result<BTreeSet<String>> {
    let Some(plan) = spec.relays.as_ref().filter(|_| !wanted.relays.is_empty()) else { return Ok(BTreeSet::new()) };
    let is_news = apply(session, injectors, spec, &wanted).await?;
    let known = nodes.unwrap_or_default();
    let is_for = |relay: &Relay, node: &Node| plan.group_of(node) == Some(&relay.group) && relay.nodes.includes(node);
    if is_news {
        let covered = known.iter().filter(|node| wanted.relays.iter().any(|relay| is_for(relay, node))).count();
        let place = if covered == 0 { String::new() } else { format!(" on {}", count(covered, "node")) };
        session.events.step(format!("Starting {}{place}", wanted.title));
    }
    let mut listening = BTreeSet::new();
    for relay in wanted.relays {
        let own = known.iter().filter(|node| is_for(relay, node) && !node.is_down());
        let expected = own.map(|node| node.name.clone()).filter(|name| !session.is_dead(name)).collect();
        listening.extend(await_group(session, relay, nodes.map(|_| expected)).await?);
    }
    for (node, reason) in &plan.uncovered {
        session.events.warning(format!("{node} gets no relay, and cannot pull: {reason}"));
    }
    Ok(listening)
}

/// A broken node is left out. Where the nodes are not known, one relay is enough.
async fn await_group(
    session: &Session,
    relay: &Relay,
    mut expected: Option<BTreeSet<String>>,
) -> Result<BTreeSet<String>> {
    loop {
        let matters =
            |pod: &Pod| expected.as_ref().is_none_or(|names| pod.node().is_some_and(|node| names.contains(node)));
        let needed = expected.as_ref().map_or(1, BTreeSet::len);
        let is_done = |pods: &[&Pod]| (pods.iter().filter(|pod| pod.is_ready()).count() >= needed).then_some(());
        let Err(failure) = wait::pods(
            session,
            &[relay.daemon_set.metadata.name().into()],
            &relay.revision,
            matters,
            Needs::All,
            is_done,
        )
        .await
        else {
            return Ok(expected.unwrap_or_default());
        };
        let fault = match (&failure.fault, failure.node.as_ref().zip(expected.as_mut())) {
            (Fault::Node | Fault::SilentNode, Some((node, expected))) => {
                session.events.warning(format!("{node} has no relay, and cannot pull: {}", failure.problem.message));
                expected.remove(node);
                continue;
            }
            (Fault::Carrier, Some(_)) => Fault::RelayCarrier(relay.group.carrier.clone()),
            (Fault::Refused(refusal), _) => Fault::Exposure(Some(*refusal)),
            (Fault::Unanswered | Fault::Webhook, _) => return Err(failure),
            _ => Fault::Exposure(None),
        };
        return Err(Failure { fault, ..failure.about("the relay cannot start") });
    }
}

/// Returns when their pods have given up the port.
pub async fn remove(session: &Session, prefix: &str, except: &[Relay]) -> Result<()> {
    let is_stale =
        |key: &Key| key.name.starts_with(prefix) && except.iter().all(|relay| Key::of(&relay.daemon_set) != *key);
    for key in session.log.existing(Kind::DaemonSet).into_iter().filter(is_stale) {
        session.log.remove(&key).await?;
        wait::gone(session, |pod| pod.metadata.owner() == Some(("DaemonSet", &key.name)), false).await?;
    }
    Ok(())
}
