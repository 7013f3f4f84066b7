//! Proves a seed the only way there is: a node pulls the probe image from it.

use super::pull::{self, ROUTING_PATIENCE};
use crate::cluster::model::options::Probe;
use crate::cluster::model::{Failure, Fault, Inputs, Result, SeedSpec};
use crate::cluster::objects::short_lived::{self, Target};
use crate::cluster::plan::diagnose::{Pull, PullError};
use crate::cluster::plan::{self, Tried, checks};
use crate::cluster::session::Session;
use crate::problem::{Problem, count};
use futures::{StreamExt, TryStreamExt, stream};
use std::time::Duration;
use tokio::time::Instant;

/// For an exposure that has worked before, or that has no other after it.
const LONG_ROUTING_PATIENCE: Duration = Duration::from_secs(20);
/// For one pull. Under IPVS, one through a loopback NodePort hangs.
pub const PULL_PATIENCE: Duration = Duration::from_secs(20);
/// If a node does not get as far as pulling, this many are asked in all.
const MAX_WITNESSES: usize = 3;
pub const NODES_AT_ONCE: usize = 32;

/// Only the pod of `revision` has the probe image under that tag. Gives the nodes that pulled.
pub async fn prove(
    session: &Session,
    spec: &SeedSpec,
    inputs: &Inputs,
    tried: &Tried,
    revision: &str,
    seed_node: Option<&str>,
) -> Result<Vec<String>> {
    let (events, nodes, probe) = (&session.events, inputs.facts.known_nodes(), inputs.options.probe);
    let witnesses =
        plan::witnesses(spec, inputs, |node| session.is_dead(node) || tried.nodes.contains_key(node), seed_node);
    let has_worked = inputs.running.finished().is_some_and(|old| old.spec.exposure == spec.exposure);
    let is_last = plan::is_last_exposure(spec.exposure, inputs, tried);
    let patience = if has_worked || is_last { LONG_ROUTING_PATIENCE } else { ROUTING_PATIENCE }.min(session.timeout);
    let pull_by = async |name: Option<&str>| {
        let pod = || short_lived::probe(spec, revision, name.map(|name| Target::among(nodes, name)));
        until_routed(patience, async || pull::run(session, &pod(), PULL_PATIENCE.min(session.timeout)).await).await
    };

    let mut pulls = Vec::new();
    if probe == Probe::All && inputs.facts.nodes.is_some() {
        events.step(format!("Proving {} with a pull by {}", spec.exposure, count(witnesses.len(), "node")));
        pulls = stream::iter(witnesses.iter().map(|node| pull_by(Some(&node.name))))
            .buffered(NODES_AT_ONCE)
            .try_collect()
            .await?;
        for node in nodes.iter().filter(|node| witnesses.iter().all(|witness| witness.name != node.name)) {
            if node.can_run_the_probe() {
                pulls.push((Pull::Failed(PullError::of("it has no pod network")), node.name.clone()));
            } else {
                events.warning(format!("{} is not proved: it is down, or not Linux on amd64 or arm64", node.name));
            }
        }
    } else if probe != Probe::None {
        let mut names = Vec::from_iter(witnesses.iter().take(MAX_WITNESSES).map(|node| Some(node.name.as_str())));
        // Where nodes cannot be listed, the scheduler finds another one, or else the seed's own will do.
        names.extend(names.is_empty().then_some([None, seed_node]).into_iter().flatten());
        for name in names {
            events.step(format!("Proving {} with a pull by {}", spec.exposure, name.unwrap_or("a node")));
            pulls = vec![pull_by(name).await?];
            let [(Pull::NotTried(why), node)] = &pulls[..] else { break };
            events.failed();
            events.note(format!("{node} cannot tell: {why}"));
        }
        if probe == Probe::All {
            events.warning("you may not list nodes, so only one is proved");
        }
    }
    verdict(pulls, spec, inputs)
}

fn verdict(pulls: Vec<(Pull, String)>, spec: &SeedSpec, inputs: &Inputs) -> Result<Vec<String>> {
    let mut failures = pulls.iter().filter_map(|(pull, node)| match pull {
        Pull::Done(_) => None,
        Pull::Failed(PullError { cause, .. }) | Pull::NotTried(cause) => {
            Some(format!("{node} cannot pull from {}: {cause}", spec.registry()))
        }
    });
    let Some(first) = failures.next() else { return Ok(pulls.into_iter().map(|(_, node)| node).collect()) };
    let advice = checks::plain_http_advice(inputs.facts.known_nodes(), spec.port);
    let problem = advice.into_iter().fold(Problem::new(first).details(failures), Problem::hint);
    Err(match pulls.iter().any(|(pull, _)| matches!(pull, Pull::Failed(_))) {
        true => Failure::new(Fault::Exposure(None), problem),
        false => problem.hint("mend those nodes, or skip the proof with --no-probe").into(),
    })
}

/// Repeats the pull of one image while it fails. Each try is a new pod, because the kubelet's own back-off starts at
/// ten seconds.
pub async fn until_routed(
    patience: Duration,
    pull: impl AsyncFn() -> Result<(Vec<Pull>, Option<String>)>,
) -> Result<(Pull, String)> {
    let deadline = Instant::now() + patience;
    loop {
        let (mut pulls, node) = pull().await.map_err(|failure| match failure.fault {
            Fault::Refused(_) => failure.hint("or skip the proof with --no-probe"),
            _ => failure,
        })?;
        let pull = pulls.pop().ok_or(Problem::new("the pod has no container"))?;
        if !matches!(pull, Pull::Failed(_)) || Instant::now() >= deadline {
            return Ok((pull, node.unwrap_or("a node".into())));
        }
    }
}
