//! Makes the original names work: relays on the mirror's port, then the nodes' files, then a pull to prove it.

use super::faults::explain_pull;
use super::objects::{self, mirror_prefix};
use super::plan::{self, Failures, OTHER_PORT, RELOAD_CRIO};
use super::writers::Writers;
use crate::access::{NODES_AT_ONCE, PULL_PATIENCE, RelaySets, port_trial, relays, until_routed};
use crate::model::{Failure, Fault, Inputs, Ledger, Node, Probe, Result, SeedSpec};
use crate::pods::{ObjectSettings, Pull, Target};
use crate::run::{ROUTING_PATIENCE, Session, pull};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::Problem;
use ociseed_kube::{Key, Object, Refusal};
use ociseed_node::Injectors;
use serde_json::json;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Mirrored {
    /// `None` without `--mirror`.
    pub ledger: Option<Ledger>,
    /// The nodes on which the original names do not work.
    pub left_out: Failures,
    /// The nodes that may still point at an older mirror's port.
    pub unrestored: Failures,
}

/// A cluster may have widened its NodePort range. The API does not tell it, and a dry run does not check it.
pub async fn refuse_a_node_port(session: &Session, spec: &SeedSpec, old: Option<&Ledger>) -> Result<()> {
    let Some(port) = spec.mirror.as_ref().map(|own| own.port).filter(|port| old.is_none_or(|old| old.port != *port))
    else {
        return Ok(());
    };
    let trial = port_trial(ObjectSettings::of(spec), port);
    match session.log.apply(&Object::from(&trial)).await {
        Ok(_) => session.log.remove(&Key::of(&trial)).await?,
        Err(Failure { fault: Fault::Refused(Refusal::PortTaken), .. }) => {}
        Err(Failure { fault: Fault::Refused(_), .. }) => return Ok(()),
        Err(failure) => return Err(failure),
    }
    let message =
        format!("port {port} lies in this cluster's NodePort range, where any tenant could take the mirror over");
    Err(Problem::new(message).hint(OTHER_PORT).into())
}

/// Gives the nodes on which one listens.
pub async fn start_relays(
    session: &Session,
    injectors: &Injectors,
    spec: &SeedSpec,
    nodes: Option<&[Node]>,
) -> Result<BTreeSet<String>> {
    let Some(asked) = &spec.mirror else { return Ok(BTreeSet::new()) };
    let wanted = RelaySets {
        relays: &objects::relays(spec),
        prefix: mirror_prefix(&spec.seed, asked.port),
        title: "the mirror's relays",
    };
    relays::start(session, injectors, spec, nodes, wanted).await.map_err(Failure::for_any_exposure)
}

/// Does nothing for a spec without a mirror.
pub async fn start(session: &Session, injectors: &Injectors, spec: &SeedSpec, inputs: &Inputs) -> Result<Mirrored> {
    let Some(asked) = &spec.mirror else { return Ok(Mirrored::default()) };
    let (nodes, is_load) = (inputs.facts.nodes.as_deref(), inputs.options.load().is_some());
    let relayed = start_relays(session, injectors, spec, nodes).await?;

    let (mut ledger, mut left_out) = plan::ledger(spec, asked, inputs, |node| relayed.contains(&node.name));
    let mut written = Vec::from_iter(ledger.nodes.keys().cloned());
    // A load leaves a running seed's mirror on the other nodes as it is.
    for (node, entry) in inputs.running.ledger.iter().flat_map(|old| &old.nodes).filter(|_| is_load) {
        ledger.nodes.entry(node.clone()).or_insert(entry.clone());
    }
    let outcome = Writers { session, injectors, settings: ObjectSettings::of(spec), nodes }.set(Some(&ledger)).await?;
    let ledger = outcome.ledger.unwrap_or(ledger);
    written.retain(|node| !outcome.unwritten.contains_key(node) && !outcome.unrestored.contains_key(node));
    let is_fatal = (written.is_empty() && !asked.is_manual) || (!is_load && !outcome.unwritten.is_empty());
    left_out.extend(outcome.unwritten);
    if is_fatal {
        let why = left_out.into_iter().chain(outcome.unrestored);
        return Err(Problem::new("the registry files could not be written").including_each(why).into());
    }
    if !is_load && !left_out.is_empty() {
        let problem = Problem::new("the original names do not work on these nodes").including_each(left_out.clone());
        session.events.warning(problem.to_string());
    }
    prove(session, spec, inputs, &ledger, written).await?;
    Ok(Mirrored { ledger: Some(ledger), left_out, unrestored: outcome.unrestored })
}

async fn prove(
    session: &Session,
    spec: &SeedSpec,
    inputs: &Inputs,
    ledger: &Ledger,
    mut nodes: Vec<String>,
) -> Result<()> {
    nodes.retain(|node| !ledger.unproved.contains(node));
    if !ledger.unproved.is_empty() && !ledger.is_manual {
        session.events.warning(RELOAD_CRIO);
    }
    nodes.sort_by_key(|node| spec.placement.preferred.as_ref() == Some(node));
    nodes.truncate(match inputs.options.probe {
        Probe::None => 0,
        Probe::One => 1,
        Probe::All => usize::MAX,
    });
    let Some(host) = ledger.hosts.first().filter(|_| !nodes.is_empty()) else { return Ok(()) };
    let image = &format!("{host}/{}", ociseed_registry::probe::IMAGE);
    session.events.step(format!("Proving the mirror with a pull from {host}"));
    let proofs = nodes.iter().map(|node| async move {
        // Where the mirror is not read, the real host answers, so nothing of the image may run.
        let target = Target::among(inputs.facts.known_nodes(), node);
        let pull = async || Ok((pull::images(session, spec, target, &[image], PULL_PATIENCE).await?, None));
        Ok::<_, Failure>(match until_routed(|_| ROUTING_PATIENCE, pull).await?.0 {
            Pull::Done(_) => None,
            Pull::Failed(why) => Some((node, explain_pull(&why, node, target.node, spec, Some(ledger)))),
            Pull::NotTried(why) => Some((node, Problem::new(why))),
        })
    });
    let failures: Vec<_> = stream::iter(proofs).buffered(NODES_AT_ONCE).try_collect().await?;
    let problem = Problem::new("the mirror does not work").including_each(failures.into_iter().flatten());
    if problem.details.is_empty() { Ok(()) } else { Err(problem.into()) }
}

/// It takes no lock: the write fails if a run has changed the ledger meanwhile. The next `status` then pulls again.
pub async fn note_proved(session: &Session, seen: &Ledger, proved: &BTreeSet<String>) -> Option<()> {
    let Session { api, seed, .. } = session;
    let live = api.get_object(&Ledger::key(seed)).await.ok()??;
    let mut ledger = Ledger::parse(seed, live.typed()?).ok()??;
    ledger.unproved.retain(|node| !proved.contains(node));
    let object = objects::ledger_map(ObjectSettings::without_pods(seed, &ledger.policy), &ledger);
    let is_same_mirror = (ledger.port, &ledger.hosts) == (seen.port, &seen.hosts);
    let patch =
        json!({"metadata": {"resourceVersion": live.metadata.resource_version}, "data": object.to_json()["data"]});
    api.merge(&live.key(), is_same_mirror.then_some(patch)?).await.ok().map(drop)
}
