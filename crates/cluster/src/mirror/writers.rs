//! Puts a seed's block into the nodes' registry files and takes it out again, by a short-lived pod on each.

use super::faults::writers_failure;
use super::objects;
use super::plan::Failures;
use crate::model::{Component, Entry, Failure, Fault, Health, Ledger, Node, OwnPod, Result};
use crate::pods::{ObjectSettings, Target, last_words};
use crate::run::{self, Session, wait};
use crate::survey::{self, Doing};
use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::{Problem, count};
use ociseed_kube::{Filter, Key, Kind, Object, PodState, Watch};
use ociseed_node::Injectors;
use std::time::Duration;
use tokio::time::Instant;

const NODES_AT_ONCE: usize = 32;
const LEFTOVER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Writers<'a> {
    pub session: &'a Session,
    pub injectors: &'a Injectors,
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
        let Session { seed, log, events, .. } = self.session;
        let (stored, unstopped) = self.stop_joiners().await?;
        let Some(mut next) = wanted.or(stored.as_ref()).cloned() else { return Ok(Outcome::default()) };
        let stored = stored.unwrap_or_default();
        next.nodes.retain(|_, _| wanted.is_some());
        next.restoring.clear();
        let policy = next.policy.clone();
        let settings = ObjectSettings { policy: &policy, ..self.settings };
        self.prepare(settings, stored.nodes.values().chain(next.nodes.values())).await?;
        log.note_node_files();

        let mut stale = stored.clone();
        stale.nodes.retain(|node, old| match next.nodes.get_mut(node).filter(|new| new.has_same_files(old)) {
            Some(new) => {
                new.makes_folder |= old.makes_folder;
                new.needs_capabilities |= old.needs_capabilities;
                false
            }
            None => true,
        });
        let blocked = Vec::from_iter(unstopped.into_iter().filter(|(node, _)| stale.nodes.remove(node).is_some()));
        if !stale.nodes.is_empty() {
            let restoring = stale.nodes.keys().cloned().collect();
            log.apply(&objects::ledger_map(settings, &Ledger { restoring, ..stored.clone() })).await?;
        }
        let mut outcome = Outcome { unrestored: self.restore(stale).await, ..Default::default() };
        outcome.unrestored.extend(blocked);
        next.nodes.extend(stored.nodes.into_iter().filter(|(node, _)| outcome.unrestored.contains_key(node)));
        if next.nodes.is_empty() && !wanted.is_some_and(|ledger| ledger.is_manual) {
            return log.remove(&Ledger::key(seed)).await.map(|()| outcome);
        }

        let mut pending =
            Vec::from_iter(next.nodes.keys().filter(|node| !outcome.unrestored.contains_key(*node)).cloned());
        if !pending.is_empty() {
            events.step(format!("Writing the registry files of {}", count(pending.len(), "node")));
        }
        loop {
            log.apply(&objects::ledger_map(settings, &next)).await?;
            if pending.is_empty() {
                return Ok(Outcome { ledger: Some(next), ..outcome });
            }
            let batch = std::mem::take(&mut pending);
            for (node, failure) in self.on_each(&next, |node| batch.contains(node), true).await {
                match next.nodes.get(&node).and_then(|entry| entry.after(&failure.fault)) {
                    Some(entry) => {
                        next.nodes.insert(node.clone(), entry);
                        pending.push(node);
                    }
                    None => drop(outcome.unwritten.insert(node, *failure.problem)),
                }
            }
        }
    }

    /// They would write again after us. Gives the stored ledger, which then has the nodes that they may have written on,
    /// and the nodes on which one has not stopped.
    async fn stop_joiners(&self) -> Result<(Option<Ledger>, Failures)> {
        let Session { api, seed, log, .. } = self.session;
        let (mut stored, prefix) = (survey::ledger(api, seed).await?, format!("{}-joiner-", seed.name));
        let joiners =
            Vec::from_iter(log.existing(Kind::DaemonSet).into_iter().filter(|key| key.name.starts_with(&prefix)));
        if joiners.is_empty() {
            return Ok((stored, Failures::new()));
        }
        if let Some(ledger) = &mut stored {
            let (known, own) = (ledger.nodes.len(), Filter::labels(seed.selector_of(Component::Joiner)));
            let sets = api.list::<DaemonSet>(&own).await.doing("list the seed's DaemonSets")?;
            let pods = api.list::<Pod>(&own).await.doing("list the seed's pods")?;
            ledger.adopt_possible(&sets, &pods, self.nodes.unwrap_or_default());
            if ledger.nodes.len() > known {
                log.apply(&objects::ledger_map(self.settings, ledger)).await?;
            }
        }
        for key in &joiners {
            log.remove(key).await?;
        }
        // One whose init container has ended writes no more, so its pod may take its time to go.
        let may_write = |pod: &Pod| Component::Joiner.includes(&pod.metadata) && pod.phase() == Some("Pending");
        let failure = |pod: &Pod| {
            Some((pod.node()?.into(), Problem::new(format!("its pod {} has not stopped in time", pod.name()))))
        };
        Ok((stored, wait::lingering(self.session, may_write, false).await?.iter().filter_map(failure).collect()))
    }

    /// Provides what the writers need, and ends those of an earlier run, which could still overtake them.
    async fn prepare(&self, settings: ObjectSettings<'_>, entries: impl Iterator<Item = &Entry>) -> Result<()> {
        let (session, account) = (self.session, settings.account());
        if !session.log.exists(&Key::of(&account)) {
            session.log.apply(&Object::from(&account)).await?;
        }
        run::upload_injectors(session, self.injectors, settings, entries.map(|entry| entry.arch)).await?;
        let mut leftovers =
            Watch::<Pod>::new(&session.api, &Filter::labels(session.seed.selector_of(Component::Writer)));
        let have_ended = |watch: &Watch<Pod>| watch.objects().all(|pod| last_words(pod).is_some()).then_some(());
        leftovers.until(Instant::now() + LEFTOVER_PATIENCE, have_ended).await.doing("watch the pods")?;
        for pod in leftovers.objects() {
            session.discard(pod).await?;
        }
        Ok(())
    }

    async fn restore(&self, mut stale: Ledger) -> Failures {
        let events = &self.session.events;
        let has_left = |name: &str| self.nodes.is_some_and(|nodes| Target::among(nodes, name).node.is_none());
        for (name, Entry { folder, .. }) in stale.nodes.extract_if(.., |name, _| has_left(name)) {
            events.warning(format!(
                "{name} has left the cluster; if its disk is used again, take the blocks marked ociseed out of {folder}"
            ));
        }
        if !stale.nodes.is_empty() {
            events.step(format!("Restoring the registry files of {}", count(stale.nodes.len(), "node")));
        }
        // Where there is no folder, there is no block.
        let failures = self
            .on_each(&stale, |_| true, false)
            .await
            .into_iter()
            .filter(|(_, failure)| failure.fault != Fault::NoFolder);
        failures.map(|(node, failure)| (node, *failure.problem)).collect()
    }

    /// Gives the nodes on which it failed.
    async fn on_each(
        &self,
        ledger: &Ledger,
        is_chosen: impl Fn(&String) -> bool,
        writes: bool,
    ) -> Vec<(String, Failure)> {
        let runs = ledger.nodes.iter().filter(|(node, _)| is_chosen(node)).map(|(node, entry)| async move {
            let target = Target::among(self.nodes.unwrap_or_default(), node);
            let mut failure = self.on(ledger, entry, target, writes).await.err()?;
            let other = match failure.fault {
                // A write has its entry stored first, so that `down` knows of it.
                Fault::NoAccess if !writes => entry.after(&failure.fault),
                // A pull from the seed can spoil the carrier's preloaded name, and then the pulled one works.
                Fault::Carrier => target
                    .node
                    .and_then(|node| node.seeded_name_of(&entry.carrier))
                    .map(|name| Entry { carrier: name.clone(), ..entry.clone() }),
                _ => None,
            };
            if let Some(other) = other {
                failure = self.on(ledger, &other, target, writes).await.err()?;
            }
            Some((node.clone(), failure))
        });
        stream::iter(runs).buffer_unordered(NODES_AT_ONCE).filter_map(std::future::ready).collect().await
    }

    async fn on(&self, ledger: &Ledger, entry: &Entry, target: Target<'_>, writes: bool) -> Result<()> {
        if let Some(Health::Down(reason)) = target.node.map(|node| &node.health) {
            return Err(Problem::new(format!("it is not ready: {reason}")).into());
        }
        let pod = objects::writer(self.settings, ledger, entry, target, writes);
        wait::to_its_end(self.session, &pod).await?.map_err(writers_failure)
    }
}
