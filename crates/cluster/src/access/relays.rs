//! Starts the relays on one port, and removes those that are no longer wanted.

use super::objects::{self, Relay};
use crate::model::{Failure, Fault, Node, OwnPod, Result, SeedSpec};
use crate::pods::ObjectSettings;
use crate::run::{self, Session, wait};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::{Problem, count};
use ociseed_kube::{Key, Kind, Metadata, Object, PodState};
use std::collections::BTreeSet;

/// One port's DaemonSets.
pub struct RelaySets {
    pub relays: Vec<Relay>,
    /// How their names begin.
    pub prefix: String,
    /// What the user is told that they are.
    pub title: &'static str,
}

impl RelaySets {
    /// Those on the seed's own port.
    pub fn of_the_seed(spec: &SeedSpec) -> Self {
        Self { relays: objects::own_relays(spec), prefix: objects::relay_prefix(&spec.seed), title: "relays" }
    }
}

/// Asks for the relays, and does not wait for them. Gives false if they were there already.
pub async fn apply(session: &Session, spec: &SeedSpec, wanted: &RelaySets) -> Result<bool> {
    if wanted.relays.is_empty() {
        return Ok(false);
    }
    if spec.upstreams().is_empty() {
        return Err(Problem::new("the seed's Service has no cluster IP").into());
    }
    remove(session, &wanted.prefix, &wanted.relays).await?;
    let arches = wanted.relays.iter().map(|relay| relay.group.arch);
    run::upload_agents(session, ObjectSettings::of(spec), arches).await?;
    let mut has_changed = false;
    for relay in &wanted.relays {
        has_changed |= session.log.apply(&Object::from(&relay.daemon_set)).await.map_err(Failure::of_exposure)?;
    }
    Ok(has_changed)
}

/// Gives the nodes on which one listens. `nodes` is `None` if we may not list them.
pub async fn start(
    session: &Session,
    spec: &SeedSpec,
    nodes: Option<&[Node]>,
    wanted: &RelaySets,
) -> Result<BTreeSet<String>> {
    let mut listening = BTreeSet::new();
    let Some(plan) = &spec.relays else { return Ok(listening) };
    if wanted.relays.is_empty() {
        return Ok(listening);
    }
    let is_for = |relay: &Relay, node: &Node| plan.group_of(node) == Some(&relay.group) && relay.nodes.includes(node);
    if apply(session, spec, wanted).await? {
        let known = nodes.unwrap_or_default().iter();
        let covered = known.filter(|node| wanted.relays.iter().any(|relay| is_for(relay, node))).count();
        let place = if covered == 0 { String::new() } else { format!(" on {}", count(covered, "node")) };
        session.events.step(format!("Starting {}{place}", wanted.title));
    }
    for relay in &wanted.relays {
        let is_expected = |node: &&Node| is_for(relay, node) && !node.is_down() && !session.is_dead(&node.name);
        let expected = nodes.map(|nodes| nodes.iter().filter(is_expected).map(|node| node.name.clone()).collect());
        listening.extend(await_group(session, relay, expected).await?);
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
    let makers: [String; 1] = [relay.daemon_set.metadata.name().into()];
    loop {
        let matters =
            |pod: &Pod| expected.as_ref().is_none_or(|names| pod.node().is_some_and(|node| names.contains(node)));
        let needed = expected.as_ref().map_or(1, BTreeSet::len);
        let ready = wait::until_ready(session, &makers, &relay.revision, matters, needed);
        let is_outdated = |pod: &Pod| {
            pod.metadata.owner() == Some(("DaemonSet", &makers[0])) && pod.revision() != Some(&relay.revision)
        };
        let Err(failure) = wait::while_nodes_stay(session, &expected.clone().unwrap_or_default(), ready).await else {
            // Until the old one has gone, a pull would prove that one.
            if session.log.changes().iter().any(|change| change.replaced_key() == Some(Key::of(&relay.daemon_set))) {
                wait::gone(session, |pod| is_outdated(pod) && matters(pod)).await?;
            }
            return Ok(expected.unwrap_or_default());
        };
        let fault = match (&failure.fault, &failure.node, &mut expected) {
            (Fault::Node | Fault::SilentNode, Some(node), Some(expected)) => {
                session.events.warning(format!("{node} has no relay, and cannot pull: {}", failure.problem.message));
                expected.remove(node);
                continue;
            }
            (Fault::Carrier, Some(_), Some(_)) => Fault::RelayCarrier(relay.group.carrier.clone()),
            (Fault::Refused(refusal), ..) => Fault::Exposure(Some(*refusal)),
            (Fault::Unanswered | Fault::Webhook, ..) => return Err(failure),
            _ => Fault::Exposure(None),
        };
        return Err(Failure { fault, ..failure.about("the relay cannot start") });
    }
}

/// Removes the DaemonSets whose names begin with `prefix`. Returns when their pods have given up the port.
pub async fn remove(session: &Session, prefix: &str, except: &[Relay]) -> Result<()> {
    for key in session.log.existing(Kind::DaemonSet) {
        let is_wanted = except.iter().any(|relay| Key::of(&relay.daemon_set) == key);
        if key.name.starts_with(prefix) && !is_wanted {
            session.log.remove(&key).await?;
            wait::gone(session, |pod| pod.metadata.owner() == Some(("DaemonSet", &key.name))).await?;
        }
    }
    Ok(())
}
