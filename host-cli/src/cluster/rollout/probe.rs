//! Proves a route the only way there is: a node pulls the probe image through it.

use super::attempt::Setback;
use super::{Request, Rollout};
use crate::cluster::diagnose::{pull_cause, refusal_in};
use crate::cluster::options::Probe;
use crate::cluster::preflight::facts::plain_http_advice;
use crate::cluster::pull::{self, Pull};
use crate::cluster::record::{Record, Route, registry_address};
use crate::cluster::seed::unique_suffix;
use crate::cluster::survey::{Health, Node};
use crate::injectors::Arch;
use crate::problem::{Problem, count};
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use std::time::Duration;
use tokio::time::Instant;

/// How long pulls may fail, since kube-proxy needs a moment to route. The last route gets longer.
pub const ROUTING_PATIENCE: Duration = Duration::from_secs(6);
const LAST_ROUTING_PATIENCE: Duration = Duration::from_secs(20);
/// For one pull. Under IPVS, one through a loopback NodePort hangs.
pub const PULL_PATIENCE: Duration = Duration::from_secs(20);
/// If a node does not get as far as pulling, this many others are asked.
const MAX_WITNESSES: usize = 3;
pub const NODES_AT_ONCE: usize = 32;

impl Rollout<'_> {
    pub(super) fn probe_image(&self) -> String {
        format!("{}/{}", registry_address(self.planner.port), ociseed_registry::probe::IMAGE)
    }

    /// Gives the nodes that pulled.
    pub(super) async fn prove(
        &mut self,
        record: &Record,
        seed_node: Option<&str>,
        is_last: bool,
    ) -> Result<Vec<String>, Setback> {
        let Request { options, events, .. } = *self.request;
        let has_network = |node: &&Node| record.route == Route::Pinned || node.health == Health::Ready;
        let can_run_probe = |node: &&Node| node.is_alive_linux() && Arch::from_name(&node.arch).is_some();
        let (mut witnesses, cut_off): (Vec<&Node>, Vec<&Node>) =
            self.planner.nodes.iter().filter(can_run_probe).partition(has_network);
        witnesses.sort_by_key(|node| {
            (
                self.attempts.excluded.nodes.contains_key(&node.name),
                !self.is_meant(node),
                Some(node.name.as_str()) == seed_node,
                node.is_cordoned,
            )
        });
        let patience = if is_last { LAST_ROUTING_PATIENCE } else { ROUTING_PATIENCE }.min(options.timeout);
        let image = self.probe_image();

        let mut pulls = Vec::new();
        match options.probe {
            Probe::None => return Ok(Vec::new()),
            Probe::All if self.facts.nodes.is_some() => {
                events.step(format!("Proving {} with a pull by {}", record.route, count(witnesses.len(), "node")));
                let all =
                    witnesses.iter().map(|node| self.pull_until_routed(record, &image, Some(&node.name), patience));
                pulls = stream::iter(all).buffered(NODES_AT_ONCE).try_collect().await?;
                pulls.extend(
                    cut_off.iter().map(|node| (Pull::Failed("it has no pod network".into()), node.name.clone())),
                );
                for node in self.planner.nodes.iter().filter(|node| !can_run_probe(node)) {
                    events.warning(format!("{} is not proved: it is down, or not Linux on amd64 or arm64", node.name));
                }
            }
            _ => {
                let mut names: Vec<Option<&str>> =
                    witnesses.iter().take(MAX_WITNESSES).map(|node| Some(node.name.as_str())).collect();
                // Where nodes cannot be listed, the scheduler finds another one, or else the seed's own will do.
                names.extend(names.is_empty().then_some([None, seed_node]).into_iter().flatten());
                for name in names {
                    events.step(format!("Proving {} with a pull by {}", record.route, name.unwrap_or("a node")));
                    pulls = vec![self.pull_until_routed(record, &image, name, patience).await?];
                    let [(Pull::NotTried(why), node)] = &pulls[..] else { break };
                    events.failed();
                    events.note(format!("{node} cannot tell: {why}"));
                    self.attempts.excluded.nodes.insert(node.clone(), why.clone());
                }
                if options.probe == Probe::All {
                    events.warning("you may not list nodes, so only one is proved");
                }
            }
        }

        let failure = |(pull, node): &(Pull, String)| match pull {
            Pull::Done(_) => None,
            Pull::Failed(why) | Pull::NotTried(why) => {
                Some(format!("{node} cannot pull from {}: {}", record.registry(), pull_cause(why)))
            }
        };
        let mut failures = pulls.iter().filter_map(failure);
        let Some(first) = failures.next() else { return Ok(pulls.into_iter().map(|(_, node)| node).collect()) };
        let problem = plain_http_advice(self.planner.nodes, record.port)
            .into_iter()
            .fold(Problem::new(first).details(failures), Problem::hint);
        match pulls.iter().any(|(pull, _)| matches!(pull, Pull::Failed(_))) {
            true => Err(Setback::Route(problem)),
            false => Err(problem.hint("mend those nodes, or skip the proof with --no-probe").into()),
        }
    }

    async fn pull_until_routed(
        &self,
        record: &Record,
        image: &str,
        node: Option<&str>,
        patience: Duration,
    ) -> Result<(Pull, String)> {
        let Request { api, options, .. } = *self.request;
        let pull = async || {
            let pod = self.planner.probe_pod(&unique_suffix("probe"), image, node, record.route == Route::Pinned);
            pull::run(api, &self.changes, &pod, PULL_PATIENCE.min(options.timeout)).await
        };
        until_routed(patience, pull).await
    }
}

/// Repeats the pull of one image while it fails. Each try is a new pod, because the kubelet's own back-off starts at ten seconds.
pub async fn until_routed(
    patience: Duration,
    pull: impl AsyncFn() -> Result<(Vec<Pull>, Option<String>)>,
) -> Result<(Pull, String)> {
    let deadline = Instant::now() + patience;
    loop {
        let (mut pulls, node) = pull().await.map_err(|error| match refusal_in(&error) {
            Some(problem) => problem.hint("or skip the proof with --no-probe").into(),
            None => error,
        })?;
        let pull = pulls.pop().context("the pod has no container")?;
        if !matches!(pull, Pull::Failed(_)) || Instant::now() >= deadline {
            return Ok((pull, node.unwrap_or("a node".into())));
        }
    }
}
