//! Starts the relays that a route needs, and removes those that it does not.

use super::Rollout;
use super::attempt::{Setback, on, unless_refused};
use crate::cluster::api::{Key, Kind, Object};
use crate::cluster::apply::wait::{self, Failure};
use crate::cluster::diagnose::Blame;
use crate::cluster::plan::registry::POD_PORT;
use crate::cluster::plan::relays::{Door, Upstream};
use crate::cluster::record::{Record, Route};
use crate::cluster::survey::pods::PodFacts;
use crate::injectors::Arch;
use crate::problem::{Problem, count};
use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Pod, Service};
use std::collections::{BTreeMap, BTreeSet};

impl Rollout<'_> {
    /// Gives the nodes on which one listens, each with its architecture and carrier.
    pub(super) async fn start_relays(
        &mut self,
        record: &Record,
        door: Door,
    ) -> Result<BTreeMap<String, (Arch, String)>, Setback> {
        let upstream = match record.route {
            Route::NodePort if door == Door::Seed => return Ok(BTreeMap::new()),
            Route::NodePort | Route::Relayed => self.cluster_address().await?,
            Route::Pinned => self.planner.pinned_address(record)?,
        };
        let (events, upstream) = (self.request.events, Upstream::Address(upstream));
        let can_start =
            |name: &&String| self.planner.nodes.iter().any(|node| node.name == **name && node.is_alive_linux());
        let live: BTreeSet<String> =
            self.planner.nodes.iter().map(|node| &node.name).filter(can_start).cloned().collect();
        let mut passed_over = BTreeSet::new();
        'replan: loop {
            let (groups, uncovered) = self.ranker.groups(&record.placement, &self.attempts.excluded);
            let relays =
                groups.iter().map(|group| self.planner.relay(group, &record.placement.pull_secrets, door, &upstream));
            let relays: Vec<Object> = relays.collect::<Result<_>>()?;
            self.remove_relays(door, &relays.iter().map(|relay| relay.key.clone()).collect()).await?;
            let mut is_news = false;
            for (group, relay) in groups.iter().zip(&relays) {
                self.upload_injector(group.arch).await?;
                is_news |= unless_refused(self.keep(relay).await)?;
            }
            if is_news {
                let covered = groups.iter().map(|group| group.nodes.len()).sum();
                let whose = if door == Door::Seed { "" } else { "the mirror's " };
                let place = if covered == 0 { String::new() } else { format!(" on {}", count(covered, "node")) };
                events.step(format!("Starting {whose}relays{place}"));
            }
            for (group, relay) in groups.iter().zip(&relays) {
                let expected: BTreeSet<&str> = group
                    .nodes
                    .iter()
                    .filter(|node| live.contains(*node) && !passed_over.contains(*node))
                    .map(String::as_str)
                    .collect();
                let is_done = |pods: &[&Pod]| match self.facts.nodes {
                    Some(_) => pods.iter().filter(|pod| pod.is_ready()).count() >= expected.len(),
                    None => pods.iter().any(|pod| pod.is_ready()),
                };
                let matters =
                    |pod: &Pod| self.facts.nodes.is_none() || pod.node().is_some_and(|node| expected.contains(node));
                let Err(Failure { stuck, node }) =
                    self.waiter().pods_of(relay, |pods| is_done(pods).then_some(()), matters).await?
                else {
                    continue;
                };
                match (stuck.blame, node.filter(|_| self.facts.nodes.is_some())) {
                    (Blame::Carrier, Some(node)) => drop(
                        self.attempts.excluded.carriers.insert((node, group.carrier.clone()), stuck.problem.message),
                    ),
                    (Blame::Node, Some(node)) => {
                        events.warning(format!("{node} has no relay, and cannot pull: {}", stuck.problem.message));
                        passed_over.insert(node);
                    }
                    (_, node) => {
                        let message =
                            format!("the relay{} cannot start: {}", on(node.as_deref()), stuck.problem.message);
                        return Err(Setback::Route(Problem { message, ..stuck.problem }));
                    }
                }
                continue 'replan;
            }
            uncovered
                .iter()
                .for_each(|(node, reason)| events.warning(format!("{node} gets no relay, and cannot pull: {reason}")));
            let members = groups
                .iter()
                .flat_map(|group| group.nodes.iter().map(|node| (node.clone(), (group.arch, group.carrier.clone()))));
            return Ok(members.filter(|(node, _)| live.contains(node) && !passed_over.contains(node)).collect());
        }
    }

    pub(super) async fn remove_relays(&mut self, door: Door, except: &BTreeSet<Key>) -> Result<()> {
        let prefix = format!("{}{}", self.request.options.seed.name, door.infix());
        let stale: Vec<Key> = self
            .changes
            .existing(Kind::DaemonSet)
            .into_iter()
            .filter(|key| key.name.starts_with(&prefix) && !except.contains(key))
            .collect();
        for key in &stale {
            self.changes.remove(key).await?;
            let is_its = |pod: &Pod| pod.metadata.owner_references.iter().flatten().any(|owner| owner.name == key.name);
            wait::until_gone(self.request.api, &self.request.options.seed.selector(), is_its, &self.dead_nodes())
                .await?;
        }
        Ok(())
    }

    async fn cluster_address(&self) -> Result<std::net::SocketAddr> {
        let service: Option<Service> =
            self.request.api.get(&Key::new(Kind::Service, &self.request.options.seed.name)).await?;
        let Some(address) = service.and_then(|service| service.spec?.cluster_ip?.parse::<std::net::IpAddr>().ok())
        else {
            bail!("the seed's Service has no cluster IP");
        };
        Ok((address, POD_PORT).into())
    }
}
