//! Where the mirror joins a run.

use super::plan::Failures;
use super::setup::Mirrored;
use super::{ending, health, joiners, objects, preflight, setup};
use crate::feature::{Feature, Readiness, Remains, Scene, UndoTo};
use crate::model::{Ledger, MirrorConfig, Node, Record, Result, Running, SeedSpec};
use crate::run::{Rehearsal, Session};
use async_trait::async_trait;
use ociseed_base::Problem;
use ociseed_kube::{Key, Object};
use std::cell::RefCell;

#[derive(Default)]
pub struct Mirroring {
    /// What `start` has done.
    started: RefCell<Mirrored>,
}

impl Mirroring {
    /// As this run has stored it. `None` without a mirror, and in a dry run.
    pub fn ledger(&self) -> Option<Ledger> {
        self.started.borrow().ledger.clone()
    }

    /// The nodes on which the original names do not work.
    pub fn left_out(&self) -> Failures {
        self.started.borrow().left_out.clone()
    }
}

#[async_trait(?Send)]
impl Feature for Mirroring {
    fn objects(&self, spec: &SeedSpec) -> Vec<Object> {
        objects::relays(spec).iter().map(|relay| Object::from(&relay.daemon_set)).collect()
    }

    /// The ledger lists what was done to the nodes, so a spec cannot give its content.
    fn other_keys(&self, spec: &SeedSpec) -> Vec<Key> {
        if spec.mirror.is_some() { vec![Ledger::key(&spec.seed)] } else { Vec::new() }
    }

    fn pods_on(&self, spec: &SeedSpec, node: &Node) -> usize {
        let Some(mirror) = &spec.mirror else { return 0 };
        if !spec.has_relay_group_for(node) || !mirror.nodes.includes(node) {
            return 0;
        }
        // A relay, and a joiner unless the operator applies the settings.
        if mirror.is_manual { 1 } else { 2 }
    }

    fn flags(&self, spec: &SeedSpec, running: &Running) -> Vec<(&'static str, String)> {
        let mut flags = Vec::new();
        let Some(asked) = &spec.settings.mirror else { return flags };
        let on_the_nodes = running.ledger.as_ref().map(|ledger| (&ledger.hosts, ledger.port));
        let planned = spec.mirror.as_ref().map(|mirror| (&mirror.hosts, mirror.port));
        if let Some((hosts, port)) = on_the_nodes.or(planned) {
            flags.push(("--mirror", hosts.iter().cloned().collect::<Vec<_>>().join(",")));
            flags.push(("--mirror-port", port.to_string()));
        }
        if asked.config == Some(MirrorConfig::Manual) {
            flags.push(("--mirror-config", "manual".into()));
        }
        if let Some(folder) = &asked.folder {
            flags.push(("--mirror-dir", folder.clone()));
        }
        flags
    }

    fn claims(&self, spec: &SeedSpec) -> Vec<String> {
        match &spec.mirror {
            Some(mirror) => vec![format!("port {}", mirror.port), "the mirror".into()],
            None => Vec::new(),
        }
    }

    /// Its block also lets the runtime reach the seed's own address.
    fn sets_up_runtimes(&self, spec: &SeedSpec) -> bool {
        spec.mirror.is_some()
    }

    fn problems(&self, record: &Record, running: &Running, nodes: &[Node]) -> Vec<Problem> {
        health::problems(&record.spec, running, nodes)
    }

    async fn obstacles(&self, rehearsal: &Rehearsal<'_>) -> Result<Vec<Problem>> {
        preflight::obstacles(rehearsal).await
    }

    async fn prepare(&self, scene: Scene<'_>, spec: &SeedSpec) -> Result<()> {
        // A run that has ended since the preflight has no claim any more, but it has its mirror.
        if let Some(problem) = preflight::other_mirror(scene.session, spec).await? {
            return Err(problem.into());
        }
        preflight::refuse_a_node_port(scene.session, spec, &scene.observed.running).await
    }

    async fn replace_relays(&self, scene: Scene<'_>, spec: &SeedSpec) -> Result<()> {
        if let (Some(old), Some(new)) = (&scene.observed.running.ledger, &spec.mirror)
            && old.port == new.port
        {
            setup::start_relays(scene.session, spec, scene.observed.nodes.as_deref()).await?;
        }
        Ok(())
    }

    async fn start(&self, scene: Scene<'_>, spec: &SeedSpec) -> Result<Readiness> {
        let started = setup::start(scene.session, spec, scene.observed).await?;
        let has_unproved_nodes = started.ledger.as_ref().is_some_and(|ledger| !ledger.unproved.is_empty());
        self.started.replace(started);
        Ok(if has_unproved_nodes { Readiness::AwaitsTheOperator } else { Readiness::Ready })
    }

    async fn retire(&self, scene: Scene<'_>, spec: &SeedSpec) -> Vec<Key> {
        let unrestored = self.started.borrow().unrestored.clone();
        ending::retire_the_old(scene.session, spec, scene.observed, unrestored).await
    }

    async fn complete(&self, scene: Scene<'_>, spec: &SeedSpec) -> Result<()> {
        let Some(ledger) = self.ledger() else { return Ok(()) };
        for joiner in joiners::joiners(spec, &ledger, scene.observed.known_nodes()) {
            let outcome = scene.session.log.apply(&Object::from(&joiner)).await;
            outcome.map_err(|failure| failure.about("nodes that join later will not get the mirror"))?;
        }
        Ok(())
    }

    async fn undo(&self, scene: Scene<'_>, goal: UndoTo) -> Result<(), Remains> {
        ending::go_back(scene.session, scene.observed, goal).await
    }

    async fn remove(&self, session: &Session, running: &Running, nodes: Option<&[Node]>) -> Result<Option<Problem>> {
        super::removal::remove(session, running, nodes).await
    }
}
