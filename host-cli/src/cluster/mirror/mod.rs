//! Puts a seed's block into the nodes' registry files and takes it out again, by a short-lived pod on each.

mod ledger;

pub use ledger::{Entry, Ledger};

use super::api::{Api, Key, Kind};
use super::apply::Changes;
use super::apply::wait::Waiter;
use super::diagnose::{Blame, Stuck, explained};
use super::options::Options;
use super::plan::Planner;
use super::seed::{Component, unique_suffix};
use super::survey::pods::PodFacts;
use super::survey::{Health, Node};
use crate::events::Events;
use crate::problem::{Problem, count};
use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::Instant;

const NODES_AT_ONCE: usize = 32;
const LEFTOVER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Writers<'a> {
    pub api: &'a Api,
    pub changes: &'a Changes,
    pub planner: &'a Planner<'a>,
    pub nodes: Option<&'a [Node]>,
    pub events: &'a Events,
}

/// By node.
pub type Failures = BTreeMap<String, Problem>;

#[derive(Default)]
pub struct Outcome {
    pub unwritten: Failures,
    /// These may still point at the mirror's port, and stay in the ledger.
    pub unrestored: Failures,
}

/// `failures` as the details of `message`.
pub fn by_node(message: &str, failures: &Failures) -> Problem {
    let named =
        failures.iter().map(|(node, why)| Problem { message: format!("{node}: {}", why.message), ..why.clone() });
    named.fold(Problem::new(message), Problem::including)
}

impl Writers<'_> {
    /// Leads from whatever the stored ledger allows for to `wanted`, or to no mirror.
    pub async fn set(&self, wanted: Option<&Ledger>) -> Result<Outcome> {
        let seed = &self.planner.options.seed;
        let stored = Ledger::read(self.api, seed).await?;
        let Some(mut next) = wanted.or(stored.as_ref()).cloned() else { return Ok(Outcome::default()) };
        let stored = stored.unwrap_or_default();
        next.nodes.retain(|_, _| wanted.is_some());
        self.prepare(stored.nodes.values().chain(next.nodes.values())).await?;

        let mut stale = stored.clone();
        stale.nodes.retain(|node, old| match next.nodes.get_mut(node).filter(|new| new.has_same_files(old)) {
            Some(new) => {
                new.makes_folder |= old.makes_folder;
                false
            }
            None => true,
        });
        let mut outcome = Outcome { unrestored: self.restore(stale).await, ..Default::default() };
        next.nodes.extend(stored.nodes.into_iter().filter(|(node, _)| outcome.unrestored.contains_key(node)));
        if next.nodes.is_empty() {
            self.changes.remove(&Ledger::key(seed)).await?;
            return Ok(outcome);
        }

        let mut pending: Vec<String> =
            next.nodes.keys().filter(|node| !outcome.unrestored.contains_key(*node)).cloned().collect();
        self.changes.ensure(&self.planner.ledger(&next)?).await?;
        if !pending.is_empty() {
            self.events.step(format!("Writing the registry files of {}", count(pending.len(), "node")));
        }
        while !pending.is_empty() {
            for (node, stuck) in self.on_each(&next, &std::mem::take(&mut pending), true).await {
                match next.nodes.get_mut(&node).filter(|entry| stuck.blame == Blame::NoFolder && !entry.makes_folder) {
                    Some(entry) => {
                        entry.makes_folder = true;
                        pending.push(node);
                    }
                    None => drop(outcome.unwritten.insert(node, stuck.problem)),
                }
            }
            self.changes.ensure(&self.planner.ledger(&next)?).await?;
        }
        Ok(outcome)
    }

    /// What the writers need, and none of an earlier run that could still overtake them.
    async fn prepare(&self, entries: impl Iterator<Item = &Entry>) -> Result<()> {
        let account = self.planner.service_account();
        if !self.changes.exists(&account.key) {
            self.changes.ensure(&account).await?;
        }
        for arch in entries.map(|entry| entry.arch).collect::<BTreeSet<_>>() {
            self.changes.ensure(&self.planner.injector(arch)?).await?;
        }
        let mut leftovers = self.api.watch::<Pod>(&self.planner.options.seed.selector_of(Component::Writer), "");
        let has_ended = |pod: &Pod| last_words(pod).is_some();
        leftovers
            .until(Instant::now() + LEFTOVER_PATIENCE, |watch| watch.objects().all(has_ended).then_some(()))
            .await?;
        for pod in leftovers.objects() {
            self.changes.discard(&Key::new(Kind::Pod, pod.name())).await?;
        }
        Ok(())
    }

    async fn restore(&self, mut stale: Ledger) -> Failures {
        for (name, entry) in stale.nodes.extract_if(.., |name, _| self.nodes.is_some() && self.node(name).is_none()) {
            self.events.warning(format!(
                "{name} has left the cluster; if its disk is used again, take the blocks marked ociseed out of {}",
                entry.folder
            ));
        }
        if !stale.nodes.is_empty() {
            self.events.step(format!("Restoring the registry files of {}", count(stale.nodes.len(), "node")));
        }
        let failures = self.on_each(&stale, &stale.nodes.keys().cloned().collect::<Vec<_>>(), false).await;
        // Where there is no folder, there is no block.
        failures
            .into_iter()
            .filter(|(_, stuck)| stuck.blame != Blame::NoFolder)
            .map(|(node, stuck)| (node, stuck.problem))
            .collect()
    }

    fn node(&self, name: &str) -> Option<&Node> {
        self.nodes?.iter().find(|node| node.name == name)
    }

    /// Gives the nodes on which it failed.
    async fn on_each(&self, ledger: &Ledger, nodes: &[String], writes: bool) -> Vec<(String, Stuck)> {
        let runs = nodes.iter().map(|node| async move {
            let outcome = self.on(ledger, node, writes).await;
            Some((node.clone(), outcome.unwrap_or_else(|cause| Some(Stuck::on_node(explained(&cause))))?))
        });
        stream::iter(runs).buffer_unordered(NODES_AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    async fn on(&self, ledger: &Ledger, node: &str, writes: bool) -> Result<Option<Stuck>> {
        if let Some(Health::Down(reason)) = self.node(node).map(|node| &node.health) {
            return Ok(Some(Stuck::on_node(Problem::new(format!("it is not ready: {reason}")))));
        }
        let options = Options { policy: ledger.policy.clone(), ..self.planner.options.clone() };
        let pod = Planner { options: &options, ..*self.planner }.writer_pod(
            &unique_suffix("writer"),
            ledger,
            node,
            writes,
        )?;
        let _turn = self.changes.launch(&pod).await?;
        let waiter = Waiter { api: self.api, patience: options.timeout, since: None };
        let ended =
            waiter.pods_of(&pod, |pods| last_words(pods.first()?), |other| other.name() == pod.key.name).await?;
        self.changes.discard(&pod.key).await?;
        Ok(match ended {
            Ok(words) => words.err().map(|words| Stuck::on_node(Problem::new(words))),
            Err(failure) => Some(failure.stuck),
        })
    }
}

/// How the injector itself ended, if it has.
fn last_words(pod: &Pod) -> Option<Result<(), String>> {
    let ended = pod.state()?.terminated.as_ref()?;
    if ended.exit_code == 0 { Some(Ok(())) } else { Some(Err(ended.message.as_ref()?.strip_prefix("error: ")?.into())) }
}
