//! Proves a seed the only way there is: a node pulls the probe image from it.

use super::routes::Routes;
use crate::model::{Failure, Fault, Health, Node, Observed, Probe, Result, Route, SeedSpec};
use crate::placement::Tried;
use crate::pods::{Obstacle, Pull, PullError, Target, pulls, short_lived};
use crate::run::{Queue, ROUTING_PATIENCE, Session, pull};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::{Problem, count};
use std::collections::VecDeque;
use std::time::Duration;
use tokio::time::Instant;

/// For a route that has worked before, or that has no other after it.
const LONG_ROUTING_PATIENCE: Duration = Duration::from_secs(20);
/// For a pull that went to another registry, which a site's mirror also makes of a route that is not there yet.
const DIVERTED_PATIENCE: Duration = Duration::from_secs(3);
/// For one pull. Under IPVS, one through a loopback NodePort hangs.
pub const PULL_PATIENCE: Duration = Duration::from_secs(20);
/// If a node does not get as far as pulling, this many are asked in all.
const MAX_WITNESSES: usize = 3;
pub const NODES_AT_ONCE: usize = 32;

/// How one node's pull went, and the node's name.
type NodePull = (Pull, String);

/// containerd gives the same error for a site's broken mirror as for a route that fails. This says how to read it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Diversion {
    /// The caller can put the runtime's settings right, so it wants to hear of any suspicion of them.
    BlameTheRuntime,
    /// Another route settles it, if there is one.
    TryAnotherRoute,
}

pub struct Prover<'a> {
    pub session: &'a Session,
    pub spec: &'a SeedSpec,
    pub observed: &'a Observed,
    pub tried: &'a Tried,
    /// Only the pods of this revision have the probe image under that tag.
    pub revision: &'a str,
    /// The node of one replica. A pull from another proves more.
    pub seed_node: Option<&'a str>,
}

impl Prover<'_> {
    /// Gives the nodes that pulled.
    pub async fn prove(&self, diversion: Diversion) -> Result<Vec<String>> {
        let pulls = match self.session.request.probe {
            Probe::None => Vec::new(),
            Probe::One => self.pull_on_each_kind().await?,
            Probe::All if self.observed.nodes.is_some() => self.pull_on_every_node().await?,
            Probe::All => {
                let pull = self.pull_on_one_of(&[]).await?;
                self.session.events.warning("you may not list nodes, so only one is proved");
                vec![pull]
            }
        };
        match self.explain_failures(&pulls) {
            Some(problem) => Err(self.classify(problem, &pulls, diversion)),
            None => Ok(pulls.into_iter().map(|(_, node)| node).collect()),
        }
    }

    async fn pull_on_every_node(&self) -> Result<Vec<NodePull>> {
        let events = &self.session.events;
        let witnesses = self.witnesses();
        events.step(format!("Proving {} with a pull by {}", self.spec.route(), count(witnesses.len(), "node")));
        let pulls = witnesses.iter().map(|node| self.pull_on(Some(&node.name), Queue::Wait));
        let mut pulls: Vec<NodePull> = stream::iter(pulls).buffered(NODES_AT_ONCE).try_collect().await?;
        for node in self.observed.known_nodes() {
            if !node.can_run_the_probe() {
                events.warning(format!("{} is not proved: it is down, or not Linux on amd64 or arm64", node.name));
            } else if !self.can_pull(node) {
                pulls.push((Pull::Failed(PullError::of("it has no pod network")), node.name.clone()));
            }
        }
        Ok(pulls)
    }

    /// A kind whose nodes cannot tell stays unproved, unless none can.
    async fn pull_on_each_kind(&self) -> Result<Vec<NodePull>> {
        let witnesses = self.witnesses();
        let mut kinds: Vec<String> = Vec::new();
        for node in &witnesses {
            let is_meant = kinds.is_empty() || self.is_expected_to_pull(node);
            if is_meant && !kinds.contains(&node.kind()) {
                kinds.push(node.kind());
            }
        }
        if kinds.is_empty() {
            return Ok(vec![self.pull_on_one_of(&[]).await?]);
        }
        let mut pulls = Vec::new();
        for kind in kinds {
            let alike: Vec<&Node> = witnesses.iter().copied().filter(|node| node.kind() == kind).collect();
            pulls.push(self.pull_on_one_of(&alike).await?);
        }
        let has_tried = |(pull, _): &NodePull| !matches!(pull, Pull::NotTried(_));
        if pulls.iter().any(has_tried) {
            pulls.retain(has_tried);
        }
        Ok(pulls)
    }

    fn is_expected_to_pull(&self, node: &Node) -> bool {
        let has_a_way = self.spec.route() == Route::NodePort || self.spec.has_relay_group_for(node);
        has_a_way && self.session.request.command.is_for(node) && !self.session.is_dead(&node.name)
    }

    /// Asks one node after another, until one gets as far as pulling.
    async fn pull_on_one_of(&self, witnesses: &[&Node]) -> Result<NodePull> {
        let events = &self.session.events;
        let mut names: VecDeque<Option<&str>> =
            witnesses.iter().take(MAX_WITNESSES).map(|node| Some(node.name.as_str())).collect();
        // Where nodes cannot be listed, the scheduler finds another one, or else the seed's own will do.
        if names.is_empty() {
            names.extend([None, self.seed_node]);
        }
        loop {
            let name = names.pop_front().flatten();
            events.step(format!("Proving {} with a pull by {}", self.spec.route(), name.unwrap_or("a node")));
            let queue = if names.is_empty() { Queue::Wait } else { Queue::Leave };
            let (pull, node) = self.pull_on(name, queue).await?;
            let Pull::NotTried(why) = &pull else { return Ok((pull, node)) };
            events.failed();
            events.note(format!("{node} cannot tell: {why}"));
            if names.is_empty() {
                return Ok((pull, node));
            }
        }
    }

    async fn pull_on(&self, node: Option<&str>, queue: Queue) -> Result<NodePull> {
        let target = node.map(|name| Target::among(self.observed.known_nodes(), name));
        let pull_once = async || {
            let pod = short_lived::probe(self.spec, self.revision, target);
            pull::probe(self.session, &pod, PULL_PATIENCE.min(self.session.timeout), queue).await
        };
        until_routed(|error| self.patience_with(error), pull_once).await
    }

    /// For how long pulls may fail with `error` before the route is given up.
    fn patience_with(&self, error: &PullError) -> Duration {
        let old = self.observed.running.finished_spec();
        let has_worked = old.is_some_and(|old| old.route() == self.spec.route());
        let usual = if has_worked || self.other_routes().is_empty() { LONG_ROUTING_PATIENCE } else { ROUTING_PATIENCE };
        let patience = match error.obstacle {
            Some(Obstacle::WantsTls) => Duration::ZERO,
            Some(Obstacle::Unauthorized) if self.spec.admits_nodes_by_address() => DIVERTED_PATIENCE,
            // While pulls move from an old pod to a new one, the old one answers as another registry would.
            Some(Obstacle::Diverted) if old.is_none() => DIVERTED_PATIENCE,
            _ => usual,
        };
        patience.min(self.session.timeout)
    }

    fn other_routes(&self) -> Vec<Route> {
        let mut routes = Routes::new(&self.session.request, &self.spec.settings, self.observed, self.tried).open();
        routes.retain(|route| *route != self.spec.route());
        routes
    }

    fn can_pull(&self, node: &Node) -> bool {
        node.can_run_the_probe() && (self.spec.is_pinned() || node.health == Health::Ready)
    }

    /// The nodes that can prove the seed, the best first.
    fn witnesses(&self) -> Vec<&Node> {
        let mut nodes: Vec<&Node> = self.observed.known_nodes().iter().filter(|node| self.can_pull(node)).collect();
        nodes.sort_by_key(|node| {
            let is_doubtful = self.session.is_dead(&node.name) || self.tried.nodes.contains_key(&node.name);
            let has_the_seed = self.seed_node == Some(&node.name);
            (is_doubtful, !self.session.request.command.is_for(node), has_the_seed, node.is_cordoned)
        });
        nodes
    }

    /// `None` if every node has pulled.
    fn explain_failures(&self, pulls: &[NodePull]) -> Option<Problem> {
        let mut problems = Vec::new();
        for (pull, node) in pulls {
            let why = match pull {
                Pull::Done(_) => continue,
                Pull::Failed(error) => pulls::explain(error, self.observed.node(node), self.spec.port),
                Pull::NotTried(why) => Problem::new(why),
            };
            let message = format!("{node} cannot pull from {}: {}", self.spec.registry(), why.message);
            problems.push(Problem { message, ..why });
        }
        problems.into_iter().reduce(Problem::including)
    }

    fn classify(&self, problem: Problem, pulls: &[NodePull], diversion: Diversion) -> Failure {
        let mut obstacles = Vec::new();
        for (pull, _) in pulls {
            if let Pull::Failed(error) = pull {
                obstacles.push(error.obstacle);
            }
        }
        if obstacles.is_empty() {
            return problem.hint("fix those nodes, or skip the proof with --no-probe").into();
        }
        if self.spec.admits_nodes_by_address() && obstacles.contains(&Some(Obstacle::Unauthorized)) {
            return Failure::new(Fault::Unadmitted, problem);
        }
        let has_another_route = self.other_routes().iter().any(|route| *route != Route::Pinned);
        let blames_the_runtime = diversion == Diversion::BlameTheRuntime || !has_another_route;
        if obstacles.contains(&Some(Obstacle::WantsTls))
            || (blames_the_runtime && obstacles.contains(&Some(Obstacle::Diverted)))
        {
            return Failure::new(Fault::Runtime, problem);
        }
        Failure::new(Fault::Exposure(None), problem)
    }
}

/// Repeats the pull of one image while it fails. Each try is a new pod, because the kubelet's own back-off starts at
/// ten seconds.
pub async fn until_routed(
    patience: impl Fn(&PullError) -> Duration,
    pull_once: impl AsyncFn() -> Result<(Vec<Pull>, Option<String>)>,
) -> Result<NodePull> {
    let started = Instant::now();
    let mut has_stalled = false;
    loop {
        let (mut pulls, node) = pull_once().await.map_err(|failure| match failure.fault {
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
