//! Makes the original names work: relays on the mirror's port, then the nodes' files, then a pull to prove it.

use super::faults::explain_pull;
use super::objects::{self, mirror_prefix};
use super::plan::{self, Failures, RELOAD_CRIO, Unfit};
use super::writers::{Outcome, Writers};
use crate::access::{NODES_AT_ONCE, PULL_PATIENCE, RelaySets, relays, until_routed};
use crate::model::{Failure, Ledger, Node, Observed, Probe, Result, SeedSpec};
use crate::pods::{ObjectSettings, Pull, Target};
use crate::run::{ROUTING_PATIENCE, Session, pull};
use crate::survey;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use ociseed_base::Problem;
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

/// Gives the nodes on which one listens.
pub async fn start_relays(session: &Session, spec: &SeedSpec, nodes: Option<&[Node]>) -> Result<BTreeSet<String>> {
    let Some(mirror) = &spec.mirror else { return Ok(BTreeSet::new()) };
    let prefix = mirror_prefix(&spec.seed, mirror.port);
    let wanted = RelaySets { relays: objects::relays(spec), prefix, title: "the mirror's relays" };
    relays::start(session, spec, nodes, &wanted).await.map_err(Failure::for_any_exposure)
}

/// Does nothing for a spec without a mirror.
pub async fn start(session: &Session, spec: &SeedSpec, observed: &Observed) -> Result<Mirrored> {
    let Some(mirror) = &spec.mirror else { return Ok(Mirrored::default()) };
    let command = &session.request.command;
    let is_load = command.load().is_some();
    let nodes = observed.nodes.as_deref();

    // A file must never point at a port that our relay does not hold.
    let listening = start_relays(session, spec, nodes).await?;
    let targets = plan::targets(mirror, command, observed);
    let (with_relay, without_relay): (Vec<&Node>, Vec<&Node>) =
        targets.iter().partition(|node| listening.contains(&node.name));
    let (mut ledger, mut left_out) = plan::ledger(spec, mirror, &with_relay, &observed.running);
    left_out.extend(without_relay.iter().map(|node| (node.name.clone(), Unfit::NoRelay.explain(node))));

    let mut written: Vec<String> = ledger.nodes.keys().cloned().collect();
    // A load leaves a running seed's mirror on the other nodes as it is.
    if is_load && let Some(old) = &observed.running.ledger {
        for (node, entry) in &old.nodes {
            ledger.nodes.entry(node.clone()).or_insert(entry.clone());
        }
    }
    let writers = Writers { session, settings: ObjectSettings::of(spec), nodes };
    let Outcome { ledger: stored, unwritten, unrestored } = writers.set(Some(&ledger)).await?;
    let ledger = stored.unwrap_or(ledger);
    written.retain(|node| !unwritten.contains_key(node) && !unrestored.contains_key(node));

    let gone = survey::nodes_that_have_left(&session.api, unwritten.keys().cloned().collect()).await;
    let has_failed = (written.is_empty() && !mirror.is_manual) || (!is_load && unwritten.len() > gone.len());
    left_out.extend(unwritten);
    if has_failed {
        let reasons = left_out.into_iter().chain(unrestored);
        return Err(Problem::new("the registry files could not be written").including_each(reasons).into());
    }
    if !is_load && !left_out.is_empty() {
        let problem = Problem::new("the original names do not work on these nodes").including_each(left_out.clone());
        session.events.warning(problem.to_string());
    }
    prove(session, spec, observed.known_nodes(), &ledger, written).await?;
    Ok(Mirrored { ledger: Some(ledger), left_out, unrestored })
}

async fn prove(
    session: &Session,
    spec: &SeedSpec,
    nodes: &[Node],
    ledger: &Ledger,
    mut written: Vec<String>,
) -> Result<()> {
    if !ledger.unproved.is_empty() && !ledger.is_manual {
        session.events.warning(RELOAD_CRIO);
    }
    written.retain(|node| !ledger.unproved.contains(node));
    written.sort_by_key(|node| spec.placement.preferred.as_ref() == Some(node));
    let mut spare = written.clone();
    match session.request.probe {
        Probe::None => written.clear(),
        Probe::One => {
            let mut kinds = BTreeSet::new();
            written.retain(|name| kinds.insert(Target::among(nodes, name).node.map(Node::kind)));
        }
        Probe::All => {}
    }
    let Some(host) = ledger.hosts.first() else { return Ok(()) };
    if written.is_empty() {
        return Ok(());
    }
    session.events.step(format!("Proving the mirror with a pull from {host}"));
    let pulls = written.iter().map(|node| pull_through(session, spec, ledger, Target::among(nodes, node)));
    let failures: Vec<Option<(String, Problem)>> = stream::iter(pulls).buffered(NODES_AT_ONCE).try_collect().await?;
    let failures: Failures = failures.into_iter().flatten().collect();
    // A node that has left during the run proves nothing against the mirror.
    let gone = survey::nodes_that_have_left(&session.api, failures.keys().cloned().collect()).await;
    spare.retain(|node| !gone.contains(node));
    if !gone.is_empty() && !spare.is_empty() {
        return Box::pin(prove(session, spec, nodes, ledger, spare)).await;
    }
    let problem = Problem::new("the mirror does not work").including_each(failures);
    Ok(problem.fail_if_it_has_details()?)
}

/// Gives the node and the reason if it fails. Where the mirror is not read, the real host answers, so nothing of the image may run.
async fn pull_through(
    session: &Session,
    spec: &SeedSpec,
    ledger: &Ledger,
    target: Target<'_>,
) -> Result<Option<(String, Problem)>> {
    let pull_once = async || Ok((pull_the_probes(session, spec, ledger, target).await?, None));
    let (pull, _) = until_routed(|_| ROUTING_PATIENCE, pull_once).await?;
    let reason = match pull {
        Pull::Done(_) => return Ok(None),
        Pull::Failed(error) => explain_pull(&error, target, spec, Some(ledger)),
        Pull::NotTried(why) => Problem::new(why),
    };
    Ok(Some((target.name.into(), reason)))
}

/// The last pull is one that has failed, if any has.
pub async fn pull_the_probes(
    session: &Session,
    spec: &SeedSpec,
    ledger: &Ledger,
    target: Target<'_>,
) -> Result<Vec<Pull>> {
    let probes = ledger.probes_for(target.name);
    let probes: Vec<&str> = probes.iter().map(String::as_str).collect();
    let mut pulls = pull::images(session, spec, target, &probes, PULL_PATIENCE).await?;
    pulls.sort_by_key(|pull| !matches!(pull, Pull::Done(_)));
    Ok(pulls)
}

/// It takes no lock: the write fails if a run has changed the ledger meanwhile. The next `status` then pulls again.
pub async fn note_proved(session: &Session, seen: &Ledger, proved: &BTreeSet<String>) {
    let Session { api, seed, .. } = session;
    let Ok(Some(live)) = api.get::<ConfigMap>(&Ledger::key(seed).name).await else { return };
    let version = live.metadata.resource_version.clone();
    let Ok(Some(mut ledger)) = Ledger::parse(seed, live) else { return };
    if ledger.port != seen.port || ledger.hosts != seen.hosts || ledger.marker_host != seen.marker_host {
        return;
    }
    // Some may have joined since it was stored.
    for (node, entry) in seen.nodes.iter().filter(|(node, _)| proved.contains(*node)) {
        ledger.nodes.entry(node.clone()).or_insert(entry.clone());
    }
    ledger.unproved.retain(|node| !proved.contains(node));
    let object = objects::ledger_map(ObjectSettings::without_pods(seed, &ledger.policy), &ledger);
    let patch = json!({"metadata": {"resourceVersion": version}, "data": object.to_json()["data"]});
    let _ = api.merge(&object.key(), patch).await;
}
