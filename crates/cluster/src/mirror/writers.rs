//! Puts a seed's block into the nodes' registry files and takes it out again, by a short-lived pod on each.

use super::faults::writers_failure;
use super::objects::{self, Job};
use super::plan::Failures;
use super::release;
use crate::model::{Component, Entry, Failure, Fault, Health, Ledger, Node, OwnPod, Policy, Result};
use crate::pods::{ObjectSettings, Target, last_words};
use crate::run::{self, Change, Overdue, Session, wait};
use crate::survey::{self, Doing};
use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::{Problem, count};
use ociseed_kube::{Filter, Kind, Object, PodState, Watch};
use ociseed_node::runtime::Runtime;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

const NODES_AT_ONCE: usize = 32;
const LEFTOVER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Writers<'a> {
    pub session: &'a Session,
    pub settings: ObjectSettings<'a>,
    /// `None` if we may not list them.
    pub nodes: Option<&'a [Node]>,
}

#[derive(Default)]
pub struct Outcome {
    /// As it is stored now.
    pub ledger: Option<Ledger>,
    pub unwritten: Failures,
    /// These may still point at the mirror's port, and stay in the ledger.
    pub unrestored: Failures,
}

impl Writers<'_> {
    /// Leads from whatever the stored ledger allows for to `wanted`, or to no mirror.
    pub async fn set(&self, wanted: Option<&Ledger>) -> Result<Outcome> {
        let Session { seed, log, .. } = self.session;
        let (stored, unstopped) = self.stop_joiners().await?;
        let mut next = match (wanted, &stored) {
            (Some(wanted), _) => wanted.clone(),
            (None, Some(stored)) => Ledger { nodes: BTreeMap::new(), ..stored.clone() },
            (None, None) => return Ok(Outcome::default()),
        };
        next.restoring.clear();
        let stored = stored.unwrap_or_default();
        self.prepare(&next.policy, stored.nodes.values().chain(next.nodes.values())).await?;
        log.note(Change::WroteNodeFiles);

        let mut stale = Ledger { nodes: BTreeMap::new(), ..stored.clone() };
        let mut unrestored = Failures::new();
        for (node, old) in &stored.nodes {
            // CRI-O must let go of an old port before that is given up.
            let holds_an_old_port = old.runtime == Runtime::Crio && stored.port != next.port;
            if let Some(new) = next.nodes.get_mut(node).filter(|new| new.has_same_files(old) && !holds_an_old_port) {
                new.makes_folder |= old.makes_folder;
                new.needs_capabilities |= old.needs_capabilities;
            } else if let Some(why) = unstopped.get(node) {
                unrestored.insert(node.clone(), why.clone());
            } else {
                stale.nodes.insert(node.clone(), old.clone());
            }
        }
        if !stale.nodes.is_empty() {
            self.store(&Ledger { restoring: stale.nodes.keys().cloned().collect(), ..stored.clone() }).await?;
            unrestored.extend(self.restore(stale).await);
        }

        next.nodes.extend(stored.nodes.into_iter().filter(|(node, _)| unrestored.contains_key(node)));
        if next.nodes.is_empty() && !wanted.is_some_and(|ledger| ledger.is_manual) {
            log.exempt(&Ledger::key(seed));
            log.remove(&Ledger::key(seed)).await?;
            return Ok(Outcome { unrestored, ..Outcome::default() });
        }
        self.write(next, unrestored).await
    }

    /// Writes to each node of `ledger` but the `unrestored`. An entry is stored before it is used, so that `down` knows of it.
    async fn write(&self, mut ledger: Ledger, unrestored: Failures) -> Result<Outcome> {
        let mut pending: Vec<String> =
            ledger.nodes.keys().filter(|node| !unrestored.contains_key(*node)).cloned().collect();
        if !pending.is_empty() {
            self.session.events.step(format!("Writing the registry files of {}", count(pending.len(), "node")));
        }
        let mut unwritten = Failures::new();
        loop {
            self.store(&ledger).await?;
            if pending.is_empty() {
                return Ok(Outcome { ledger: Some(ledger), unwritten, unrestored });
            }
            let failures = self.on_each(&ledger, &pending, Job::Write).await;
            pending.clear();
            for (node, failure) in failures {
                if let Some(entry) = ledger.nodes.get(&node).and_then(|entry| entry.after(&failure.fault)) {
                    ledger.nodes.insert(node.clone(), entry);
                    pending.push(node);
                } else {
                    unwritten.insert(node, *failure.problem);
                }
            }
        }
    }

    async fn store(&self, ledger: &Ledger) -> Result<()> {
        let object = objects::ledger_map(self.settings, ledger);
        // The ledger says what the nodes may have now, so no undo may put an older one back.
        self.session.log.exempt(&object.key());
        self.session.log.apply(&object).await?;
        Ok(())
    }

    /// They would write again after us. Gives the stored ledger, which then has the nodes that they may have written on,
    /// and the nodes on which one has not stopped.
    async fn stop_joiners(&self) -> Result<(Option<Ledger>, Failures)> {
        let Session { api, seed, log, .. } = self.session;
        let mut stored = survey::ledger(api, seed).await?;
        let mut unstopped = Failures::new();
        let mut joiners = log.existing(Kind::DaemonSet);
        joiners.retain(|key| seed.has_suffix(key, &["-joiner-"]));
        if joiners.is_empty() {
            return Ok((stored, unstopped));
        }
        if let Some(ledger) = &mut stored {
            let filter = Filter::labels(seed.selector_of(Component::Joiner));
            let sets = api.list::<DaemonSet>(&filter).await.doing("list the seed's DaemonSets")?;
            let pods = api.list::<Pod>(&filter).await.doing("list the seed's pods")?;
            let known_nodes = ledger.nodes.len();
            ledger.adopt_possible(&sets, &pods, self.nodes.unwrap_or_default());
            if ledger.nodes.len() > known_nodes {
                self.store(ledger).await?;
            }
        }
        for key in &joiners {
            log.remove(key).await?;
        }
        // One whose init container has ended writes no more, so its pod may take its time to go.
        let may_write = |pod: &Pod| Component::Joiner.includes(&pod.metadata) && pod.phase() == Some("Pending");
        for pod in wait::lingering(self.session, may_write, Overdue::Leave).await? {
            if let Some(node) = pod.node() {
                unstopped.insert(node.into(), Problem::new(format!("its pod {} has not stopped in time", pod.name())));
            }
        }
        Ok((stored, unstopped))
    }

    /// Provides what the writers need, and ends those of an earlier run, which could still overtake them.
    async fn prepare(&self, policy: &Policy, entries: impl Iterator<Item = &Entry>) -> Result<()> {
        let session = self.session;
        let settings = ObjectSettings { policy, ..self.settings };
        session.log.apply_if_absent(&Object::from(&settings.account())).await?;
        run::upload_agents(session, settings, entries.map(|entry| entry.arch)).await?;
        let mut leftovers =
            Watch::<Pod>::new(&session.api, &Filter::labels(session.seed.selector_of(Component::Writer)));
        let have_ended = |watch: &Watch<Pod>| watch.objects().all(|pod| last_words(pod).is_some());
        leftovers.until(Instant::now() + LEFTOVER_PATIENCE, have_ended).await.doing("watch the pods")?;
        for pod in leftovers.objects() {
            session.discard(pod).await?;
        }
        Ok(())
    }

    async fn restore(&self, stale: Ledger) -> Failures {
        let events = &self.session.events;
        let mut present = Vec::new();
        for (name, Entry { folder, .. }) in &stale.nodes {
            if self.nodes.is_some_and(|nodes| nodes.iter().all(|node| node.name != *name)) {
                events.warning(format!(
                    "{name} has left the cluster; if its disk is used again, take the blocks marked ociseed out of {folder}"
                ));
            } else {
                present.push(name.clone());
            }
        }
        if !present.is_empty() {
            events.step(format!("Restoring the registry files of {}", count(present.len(), "node")));
        }
        let mut failures = self.on_each(&stale, &present, Job::Restore).await;
        // Where there is no folder, there is no block.
        failures.retain(|(_, failure)| failure.fault != Fault::NoFolder);
        failures.into_iter().map(|(node, failure)| (node, *failure.problem)).collect()
    }

    /// Gives those of `nodes` on which it failed.
    async fn on_each(&self, ledger: &Ledger, nodes: &[String], job: Job) -> Vec<(String, Failure)> {
        let runs = nodes.iter().map(async |node| {
            let mut outcome = self.on_one(ledger, node, job).await;
            let runs_crio = ledger.nodes.get(node).is_some_and(|entry| entry.runtime == Runtime::Crio);
            if outcome.is_ok() && job == Job::Restore && runs_crio {
                let target = Target::among(self.nodes.unwrap_or_default(), node);
                outcome = release::ensure_released(self.session, self.settings, ledger, target).await;
            }
            let failure = outcome.err()?;
            Some((node.clone(), failure))
        });
        let failures: Vec<_> = stream::iter(runs).buffer_unordered(NODES_AT_ONCE).collect().await;
        failures.into_iter().flatten().collect()
    }

    async fn on_one(&self, ledger: &Ledger, node: &str, job: Job) -> Result<()> {
        let Some(entry) = ledger.nodes.get(node) else { return Ok(()) };
        let target = Target::among(self.nodes.unwrap_or_default(), node);
        if let Some(Health::Down(reason)) = target.node.map(|node| &node.health) {
            return Err(Problem::new(format!("it is not ready: {reason}")).into());
        }
        let run_with = async |entry: &Entry| {
            let pod = objects::writer(self.settings, ledger, entry, target, job);
            wait::to_its_end(self.session, &pod).await?.map_err(writers_failure)
        };
        let Err(failure) = run_with(entry).await else { return Ok(()) };
        let second_try = match failure.fault {
            // A write has its new entry stored first, so the caller repeats that.
            Fault::NoAccess if job == Job::Restore => entry.after(&failure.fault),
            // A pull from the seed can spoil the carrier's preloaded name, and then the pulled one works.
            Fault::Carrier => {
                let pulled_name = target.node.and_then(|node| node.seeded_name_of(&entry.carrier));
                pulled_name.map(|name| Entry { carrier: name.clone(), ..entry.clone() })
            }
            _ => None,
        };
        match second_try {
            Some(entry) => run_with(&entry).await,
            None => Err(failure),
        }
    }
}
