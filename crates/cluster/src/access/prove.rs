//! Proves a seed the only way there is: a node pulls the probe image from it.

use super::exposure;
use crate::model::{Exposure, Failure, Fault, Inputs, Probe, Result, SeedSpec};
use crate::placement::Tried;
use crate::pods::{Obstacle, Pull, PullError, Target, pulls, short_lived};
use crate::run::{Queue, ROUTING_PATIENCE, Session, pull};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::{Problem, count};
use std::time::Duration;
use tokio::time::Instant;

/// For an exposure that has worked before, or that has no other after it.
const LONG_ROUTING_PATIENCE: Duration = Duration::from_secs(20);
/// For a pull that went to another registry, which a site's mirror also makes of a route that is not there yet.
const DIVERTED_PATIENCE: Duration = Duration::from_secs(3);
/// For one pull. Under IPVS, one through a loopback NodePort hangs.
pub const PULL_PATIENCE: Duration = Duration::from_secs(20);
/// If a node does not get as far as pulling, this many are asked in all.
const MAX_WITNESSES: usize = 3;
pub const NODES_AT_ONCE: usize = 32;

/// Only the pod of `revision` has the probe image under that tag. Gives the nodes that pulled. If the caller `may_mend`
/// the runtime's settings, it hears of any suspicion of them.
pub async fn prove(
    session: &Session,
    spec: &SeedSpec,
    inputs: &Inputs,
    tried: &Tried,
    revision: &str,
    seed_node: Option<&str>,
    may_mend: bool,
) -> Result<Vec<String>> {
    let (events, nodes, probe) = (&session.events, inputs.facts.known_nodes(), inputs.options.probe);
    let witnesses =
        exposure::witnesses(spec, inputs, |node| session.is_dead(node) || tried.nodes.contains_key(node), seed_node);
    let has_worked = inputs.running.finished().is_some_and(|old| old.spec.exposure == spec.exposure);
    let is_last = exposure::is_last_exposure(spec.exposure, inputs, tried);
    let patience = if has_worked || is_last { LONG_ROUTING_PATIENCE } else { ROUTING_PATIENCE }.min(session.timeout);
    // While pulls move from an old pod to a new one, the old one answers as another registry would.
    let is_first = inputs.running.finished().is_none();
    let patience_with = |error: &PullError| match error.obstacle {
        Some(Obstacle::WantsTls) => Duration::ZERO,
        Some(Obstacle::Unauthorized) if spec.admits_nodes_by_address() => patience.min(DIVERTED_PATIENCE),
        Some(Obstacle::Diverted) if is_first => patience.min(DIVERTED_PATIENCE),
        _ => patience,
    };
    let pull_by = async |name: Option<&str>, queue| {
        let pod = || short_lived::probe(spec, revision, name.map(|name| Target::among(nodes, name)));
        until_routed(patience_with, async || {
            pull::run(session, &pod(), PULL_PATIENCE.min(session.timeout), queue).await
        })
        .await
    };

    let mut pulls = Vec::new();
    if probe == Probe::All && inputs.facts.nodes.is_some() {
        events.step(format!("Proving {} with a pull by {}", spec.exposure, count(witnesses.len(), "node")));
        pulls = stream::iter(witnesses.iter().map(|node| pull_by(Some(&node.name), Queue::Wait)))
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
        for (number, name) in names.iter().copied().enumerate() {
            events.step(format!("Proving {} with a pull by {}", spec.exposure, name.unwrap_or("a node")));
            pulls = vec![pull_by(name, if number + 1 < names.len() { Queue::Leave } else { Queue::Wait }).await?];
            let [(Pull::NotTried(why), node)] = &pulls[..] else { break };
            events.failed();
            events.note(format!("{node} cannot tell: {why}"));
        }
        if probe == Probe::All {
            events.warning("you may not list nodes, so only one is proved");
        }
    }
    // containerd also reports a site's broken mirror where it is the route that fails. The other exposure settles that.
    let is_open = |(other, obstacle): &(Exposure, Option<Failure>)| {
        ![spec.exposure, Exposure::Pinned].contains(other) && obstacle.is_none()
    };
    let awaits_another = exposure::candidates(inputs, tried).iter().any(is_open) && !may_mend;
    verdict(pulls, spec, inputs, awaits_another)
}

fn verdict(pulls: Vec<(Pull, String)>, spec: &SeedSpec, inputs: &Inputs, awaits_another: bool) -> Result<Vec<String>> {
    let mut problems = pulls.iter().filter_map(|(pull, node)| {
        let why = match pull {
            Pull::Done(_) => return None,
            Pull::Failed(error) => {
                pulls::explain(error, Target::among(inputs.facts.known_nodes(), node).node, spec.port)
            }
            Pull::NotTried(why) => Problem::new(why),
        };
        Some(Problem { message: format!("{node} cannot pull from {}: {}", spec.registry(), why.message), ..why })
    });
    let Some(first) = problems.next() else { return Ok(pulls.into_iter().map(|(_, node)| node).collect()) };
    let problem = problems.fold(first, Problem::including);
    let is_of_runtime = |error: &PullError| match error.obstacle {
        Some(Obstacle::WantsTls) => true,
        Some(Obstacle::Diverted) => !awaits_another,
        _ => false,
    };
    let errors = pulls.iter().filter_map(|(pull, _)| if let Pull::Failed(error) = pull { Some(error) } else { None });
    let is_unadmitted =
        spec.admits_nodes_by_address() && errors.clone().any(|own| own.obstacle == Some(Obstacle::Unauthorized));
    Err(match errors.map(is_of_runtime).max() {
        _ if is_unadmitted => Failure::new(Fault::Unadmitted, problem),
        Some(true) => Failure::new(Fault::Runtime, problem),
        Some(false) => Failure::new(Fault::Exposure(None), problem),
        None => problem.hint("mend those nodes, or skip the proof with --no-probe").into(),
    })
}

/// Repeats the pull of one image while it fails. Each try is a new pod, because the kubelet's own back-off starts at
/// ten seconds.
pub async fn until_routed(
    patience: impl Fn(&PullError) -> Duration,
    pull: impl AsyncFn() -> Result<(Vec<Pull>, Option<String>)>,
) -> Result<(Pull, String)> {
    let (started, mut has_stalled) = (Instant::now(), false);
    loop {
        let (mut pulls, node) = pull().await.map_err(|failure| match failure.fault {
            Fault::Refused(_) => failure.hint("or skip the proof with --no-probe"),
            _ => failure,
        })?;
        let pull = pulls.pop().ok_or(Problem::new("the pod has no container"))?;
        match &pull {
            // kube-proxy writes its rule that drops outsiders before the one that routes the node's own connections. A
            // connection that starts between the two is dropped for good, and uses up all our patience.
            Pull::Failed(error) if error.obstacle == Some(Obstacle::Stalled) && !has_stalled => has_stalled = true,
            Pull::Failed(error) if started.elapsed() < patience(error) => {}
            _ => return Ok((pull, node.unwrap_or("a node".into()))),
        }
    }
}
