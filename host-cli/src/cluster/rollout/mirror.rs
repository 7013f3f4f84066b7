//! Makes the original names work: relays on the mirror's port, then the nodes' files, then a pull to prove it.

use super::attempt::Setback;
use super::checks::is_about_a_taken_port;
use super::{Request, Rollout};
use crate::cluster::diagnose::{pull_cause, refusal_in};
use crate::cluster::mirror::{self, Entry, Ledger, Writers};
use crate::cluster::options::{DEFAULT_MIRROR_PORT, Probe};
use crate::cluster::plan::relays::Door;
use crate::cluster::preflight::permissions::Purpose;
use crate::cluster::pull::Pull;
use crate::cluster::record::{Record, Route, registry_address};
use crate::cluster::seed::Component;
use crate::cluster::survey::{self, Node};
use crate::injectors::Arch;
use crate::problem::Problem;
use crate::runtime::Runtime;
use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::BTreeSet;

const OTHER_PORT: &str = "choose another with --mirror-port";
const RELOAD_CRIO: &str = "CRI-O reads its registry files only when it is reloaded, which ociseed leaves to you: \
                           run `systemctl reload crio` on each node after `up --mirror`, and again after `down`";

/// What this run has written to the nodes, and where it could not.
#[derive(Default)]
pub struct Mirroring {
    pub ledger: Option<Ledger>,
    pub unmirrored: mirror::Failures,
    pub has_touched_nodes: bool,
}

impl Rollout<'_> {
    pub(super) fn mirror_port(&self) -> u16 {
        let asked = self.request.options.mirror.as_ref().and_then(|mirror| mirror.port);
        asked.or(self.found.mirror.as_ref().map(|old| old.port)).unwrap_or(DEFAULT_MIRROR_PORT)
    }

    pub(super) fn writers(&self) -> Writers<'_> {
        let Request { api, events, .. } = *self.request;
        Writers { api, changes: &self.changes, planner: &self.planner, nodes: self.facts.nodes.as_deref(), events }
    }

    /// The Linux nodes that are meant.
    fn mirrored_nodes(&self) -> impl Iterator<Item = &Node> {
        self.planner.nodes.iter().filter(|node| node.os == "linux" && self.is_meant(node))
    }

    fn entry(&self, node: &Node, arch: Arch, carrier: &str) -> Option<Entry> {
        let runtime = Runtime::of(&node.runtime)?;
        let folder = self.request.options.mirror.as_ref()?.folder.as_deref().unwrap_or(runtime.usual_folder());
        Some(Entry { runtime, folder: folder.into(), makes_folder: false, arch, carrier: carrier.into() })
    }

    fn empty_ledger(&self, record: &Record) -> Ledger {
        Ledger {
            port: self.mirror_port(),
            pull_secrets: record.placement.pull_secrets.clone(),
            policy: self.request.options.policy.clone(),
            on_host_network: record.route == Route::Pinned,
            ..Default::default()
        }
    }

    /// What is in the way of `--mirror`.
    pub(super) async fn mirror_objections(&self) -> Result<Vec<Problem>> {
        let Request { api, options, .. } = *self.request;
        if options.mirror.is_none() {
            return Ok(Vec::new());
        }
        let port = self.mirror_port();
        let mut problems = Vec::from_iter(
            self.missing.problem(&[Purpose::Relays, Purpose::Probe, Purpose::Mirror], &options.seed.namespace),
        );
        problems.extend(survey::other_mirror(api, &options.seed).await?.map(|other| {
            Problem::new(format!("the seed {other} already mirrors, and one seed mirrors at a time"))
                .hint(format!("remove it with {}", other.command("down")))
        }));
        if port == self.planner.port || self.facts.other_seeds.iter().any(|(_, other)| other.port == port) {
            problems.push(Problem::new(format!("the mirror's port {port} is a seed's")).hint(OTHER_PORT));
        }
        let Ok(placement) = self.place(Route::Pinned) else { return Ok(problems) };
        let sample = self
            .mirrored_nodes()
            .find_map(|node| Some((node.name.clone(), self.entry(node, placement.arch, &placement.carrier)?)));
        let Some((node, entry)) = sample else {
            problems.push(Problem::new(match self.facts.nodes {
                None => "--mirror needs the permission to list nodes",
                Some(_) => "--mirror works with containerd and CRI-O, and no node runs either",
            }));
            return Ok(problems);
        };
        let ledger = Ledger {
            nodes: [(node.clone(), entry)].into(),
            ..self.empty_ledger(&self.record(Route::Pinned, placement))
        };
        let refusals = match self.new_namespace_refusal() {
            Some(refusal) => vec![refusal],
            None => self.rehearse(vec![self.planner.writer_pod("-rehearsal", &ledger, &node, true)?]).await?,
        };
        problems.extend(refusals.into_iter().map(|refusal| {
            let problem = Problem::new("--mirror needs pods that may use the host network and one folder of the node");
            if refusal.message.contains("PodSecurity") {
                problem.including(refusal).hint(self.how_to_allow_the_host())
            } else {
                problem.including(refusal)
            }
        }));
        Ok(problems)
    }

    /// Does nothing without `--mirror`. Called again, it only points the relays at where the seed is now.
    pub(super) async fn mirror(&mut self, record: &Record, hosts: &BTreeSet<String>) -> Result<()> {
        let Request { options, events, load, .. } = *self.request;
        if options.mirror.is_none() {
            return Ok(());
        }
        if !self.mirroring.has_touched_nodes
            && self.found.mirror.as_ref().is_none_or(|old| old.port != self.mirror_port())
        {
            self.refuse_a_node_port().await?;
        }
        let relayed = self.start_relays(record, Door::Mirror(self.mirror_port())).await.map_err(Setback::into_error)?;
        if std::mem::replace(&mut self.mirroring.has_touched_nodes, true) {
            return Ok(());
        }
        let mut ledger = Ledger { hosts: hosts.clone(), ..self.empty_ledger(record) };
        let mut unmirrored = mirror::Failures::new();
        for node in self.mirrored_nodes() {
            // A file must never point at a port that our relay does not hold.
            match relayed.get(&node.name).map(|(arch, carrier)| self.entry(node, *arch, carrier)) {
                Some(Some(entry)) => drop(ledger.nodes.insert(node.name.clone(), entry)),
                Some(None) => drop(
                    unmirrored
                        .insert(node.name.clone(), Problem::new(format!("{} cannot be given a mirror", node.runtime))),
                ),
                None => {
                    drop(unmirrored.insert(node.name.clone(), Problem::new("the mirror's relay does not run there")))
                }
            }
        }
        let mut written: Vec<String> = ledger.nodes.keys().cloned().collect();
        // A load leaves a running seed's mirror on the other nodes as it is.
        for (node, entry) in self.found.mirror.iter().flat_map(|old| &old.nodes).filter(|_| load.is_some()) {
            ledger.nodes.entry(node.clone()).or_insert(entry.clone());
        }

        let outcome = self.writers().set(Some(&ledger)).await?;
        written.retain(|node| !outcome.unwritten.contains_key(node) && !outcome.unrestored.contains_key(node));
        let is_fatal = written.is_empty() || (load.is_none() && !outcome.unwritten.is_empty());
        unmirrored.extend(outcome.unwritten);
        if is_fatal {
            bail!(mirror::by_node("the registry files could not be written", &unmirrored));
        }
        if load.is_none() && !unmirrored.is_empty() {
            events.warning(mirror::by_node("the original names do not work on these nodes", &unmirrored).to_string());
        }
        self.keep_mirror_for(&outcome.unrestored);
        self.wanted.insert(Ledger::key(&options.seed));
        (self.mirroring.unmirrored, self.mirroring.ledger) = (unmirrored, Some(ledger.clone()));
        self.prove_mirror(record, &ledger, written).await
    }

    /// A cluster may have widened its NodePort range. The API does not tell it, and a dry run does not check it.
    async fn refuse_a_node_port(&self) -> Result<()> {
        let port = self.mirror_port();
        let service = self.planner.trial_service(port);
        match self.changes.ensure(&service).await {
            Ok(_) => self.changes.remove(&service.key).await?,
            Err(error) if refusal_in(&error).is_some_and(|problem| is_about_a_taken_port(&problem)) => {}
            Err(error) => return refusal_in(&error).map(drop).ok_or(error),
        }
        let message =
            format!("port {port} lies in this cluster's NodePort range, where any tenant could take the mirror over");
        bail!(Problem::new(message).hint(OTHER_PORT))
    }

    /// For an `up` without `--mirror` of a seed that had one.
    pub(super) async fn end_old_mirror(&mut self) -> Result<()> {
        if self.found.mirror.is_some() && self.request.options.mirror.is_none() {
            self.mirroring.has_touched_nodes = true;
            let outcome = self.writers().set(None).await?;
            self.keep_mirror_for(&outcome.unrestored);
            self.request.events.warning("without --mirror, the original names no longer lead to the seed");
        }
        Ok(())
    }

    /// The port stays ours for as long as a node may point at it.
    fn keep_mirror_for(&mut self, unrestored: &mirror::Failures) {
        if !unrestored.is_empty() {
            let problem = mirror::by_node(
                "these nodes keep their old registry files, so the old mirror's relays stay",
                unrestored,
            );
            self.request.events.warning(problem.to_string());
            let is_needed = |metadata| {
                [Component::Mirror, Component::Injector]
                    .iter()
                    .any(|component| survey::is_component(metadata, *component))
            };
            self.wanted.extend(
                self.changes
                    .before
                    .objects
                    .iter()
                    .filter(|(_, metadata)| is_needed(metadata))
                    .map(|(key, _)| key.clone()),
            );
        }
    }

    async fn prove_mirror(&self, record: &Record, ledger: &Ledger, mut nodes: Vec<String>) -> Result<()> {
        let Request { options, events, .. } = *self.request;
        let is_crio = |node: &String| ledger.nodes.get(node).is_some_and(|entry| entry.runtime == Runtime::Crio);
        if nodes.extract_if(.., |node| is_crio(node)).count() > 0 {
            events.warning(RELOAD_CRIO);
        }
        nodes.sort_by_key(|node| record.placement.preferred.as_ref() == Some(node));
        nodes.truncate(match options.probe {
            Probe::None => 0,
            Probe::One => 1,
            Probe::All => usize::MAX,
        });
        let Some(host) = ledger.hosts.first().filter(|_| !nodes.is_empty()) else { return Ok(()) };
        let image = &format!("{host}/{}", ociseed_registry::probe::IMAGE);
        events.step(format!("Proving the mirror with a pull from {host}"));
        let proofs = nodes.iter().map(|node| async move {
            // Where the mirror is not read, the real host answers, so nothing of the image may run.
            let pull = async || Ok((self.pull_on(node, &[image], record, super::probe::PULL_PATIENCE).await?, None));
            anyhow::Ok(match super::probe::until_routed(super::probe::ROUTING_PATIENCE, pull).await?.0 {
                Pull::Done(_) => None,
                Pull::Failed(why) => Some((node.clone(), self.explain_pull(node, &why))),
                Pull::NotTried(why) => Some((node.clone(), Problem::new(why))),
            })
        });
        let failures: Vec<_> = stream::iter(proofs).buffered(super::probe::NODES_AT_ONCE).try_collect().await?;
        let failures: mirror::Failures = failures.into_iter().flatten().collect();
        if failures.is_empty() { Ok(()) } else { bail!(mirror::by_node("the mirror does not work", &failures)) }
    }

    /// A runtime reports the first host that it tried, so a failure that names none of ours never asked the mirror.
    pub(super) fn explain_pull(&self, node: &str, message: &str) -> Problem {
        let ours = [self.mirror_port(), self.planner.port].map(registry_address);
        let has_asked_elsewhere = message.contains("http") && ours.iter().all(|address| !message.contains(address));
        match self.mirroring.ledger.as_ref().and_then(|ledger| ledger.nodes.get(node)).filter(|_| has_asked_elsewhere) {
            None => Problem::new(pull_cause(message)),
            Some(Entry { runtime: Runtime::Crio, .. }) => Problem::new(format!("CRI-O has not been reloaded ({})", pull_cause(message))).hint(RELOAD_CRIO),
            Some(Entry { folder, .. }) => Problem::new(format!("containerd does not read {folder}: it has no config_path, or another one ({})", pull_cause(message)))
                .hint(format!("set config_path = \"{folder}\" in the registry section of containerd's config.toml, and restart containerd"))
                .hint("or name the folder that it does read with --mirror-dir"),
        }
    }
}
