//! Tries routes, nodes and carriers until the seed runs and a node has pulled from it.

use super::Rollout;
use super::checks::Routes;
use super::delivery::cargo;
use crate::cluster::api::Object;
use crate::cluster::apply::wait::{self, Failure, Waiter};
use crate::cluster::diagnose::{Blame, refusal_in};
use crate::cluster::options::{Selection, Via};
use crate::cluster::plan::placement::Exclusions;
use crate::cluster::plan::registry::{Cargo, revision};
use crate::cluster::plan::relays::Door;
use crate::cluster::preflight::permissions::Purpose;
use crate::cluster::record::{Placement, Record, Route};
use crate::cluster::seed::Component;
use crate::cluster::survey::pods::PodFacts;
use crate::cluster::survey::{Node, dead_names};
use crate::problem::Problem;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use std::collections::BTreeSet;

/// A fault of the whole cluster should not be tried on every one of its nodes.
const MAX_ATTEMPTS: usize = 8;

/// What a run has learnt from its attempts so far.
#[derive(Default)]
pub struct Attempts {
    pub excluded: Exclusions,
    /// A placement that is known to work, and is kept so that the pod stays where it is.
    pub settled: Option<(Route, Placement)>,
    /// The routes that admission has allowed.
    pub allowed: Vec<Route>,
    /// The pod that was last proved, by which route, and the nodes that pulled.
    proof: Option<(String, Route, Vec<String>)>,
}

/// Why a route was given up.
pub enum Setback {
    /// Another may work.
    Route(Problem),
    Fatal(anyhow::Error),
}

impl Setback {
    /// Where there is no other route to try.
    pub fn into_error(self) -> anyhow::Error {
        match self {
            Self::Route(problem) => problem.into(),
            Self::Fatal(error) => error,
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

/// What admission refuses for one route, it may allow for another.
pub fn unless_refused<T>(outcome: Result<T>) -> Result<T, Setback> {
    outcome.map_err(|error| refusal_in(&error).map_or(Setback::Fatal(error), Setback::Route))
}

impl<'a> Rollout<'a> {
    /// A scout carries no payload. Gives the seed's record, and the nodes that have pulled from it.
    pub(super) async fn establish(&mut self, routes: Routes, is_scout: bool) -> Result<(Record, Vec<String>)> {
        let Routes { first, later, mut failed } = routes;
        let mut routes = [first].into_iter().chain(later).peekable();
        while let Some(route) = routes.next() {
            let objection =
                if self.attempts.allowed.contains(&route) { None } else { self.objection_to(route).await? };
            self.attempts.allowed.extend(objection.is_none().then_some(route));
            let outcome = match objection {
                Some(problem) => Err(Setback::Route(problem)),
                None => self.attempt(route, is_scout, routes.peek().is_none()).await,
            };
            match outcome {
                Ok(established) => return Ok(established),
                Err(Setback::Fatal(error)) => return Err(error),
                Err(Setback::Route(problem)) => {
                    self.request.events.failed();
                    if routes.peek().is_some() && self.attempts.allowed.contains(&route) {
                        self.request.events.note(format!("Giving up {route}: {}", problem.message));
                    }
                    failed.push((route, problem));
                }
            }
        }
        Err(self.no_route(&failed).into())
    }

    async fn attempt(&mut self, route: Route, is_scout: bool, is_last: bool) -> Result<(Record, Vec<String>), Setback> {
        self.clear_the_way(route).await?;
        let (mut record, mut deployment, mut pod) = self.start(route, is_scout).await?;
        self.start_relays(&record, Door::Seed).await?;
        let is_stream = !is_scout && record.via == Via::Stream;
        // A commit cannot be undone, so a pod that already serves is proved before it gets the new images.
        if is_stream && pod.is_ready() {
            self.prove_once(&record, &pod, is_last).await?;
        }
        if is_stream && self.stream_to(&pod).await? {
            pod = self.ready_pod(&deployment, true).await?.map_err(|failure| cannot_start(&failure))?;
        } else if is_stream {
            (record, deployment, pod) = self.start(route, false).await?;
        }
        let (api, seed) = (self.request.api, &self.request.options.seed);
        let is_old = |other: &Pod| other.revision() != Some(revision(&deployment));
        wait::until_gone(api, &seed.selector_of(Component::Registry), is_old, &self.dead_nodes()).await?;
        let proved = self.prove_once(&record, &pod, is_last).await?;
        Ok((record, proved))
    }

    async fn prove_once(&mut self, record: &Record, pod: &Pod, is_last: bool) -> Result<Vec<String>, Setback> {
        let proved =
            match self.attempts.proof.take().filter(|(name, route, _)| name == pod.name() && *route == record.route) {
                Some((_, _, proved)) => proved,
                None => self.prove(record, pod.node(), is_last).await?,
            };
        self.attempts.proof = Some((pod.name().into(), record.route, proved.clone()));
        Ok(proved)
    }

    /// A NodePort would capture the relays' traffic, and relays would answer a probe that is meant for the NodePort.
    async fn clear_the_way(&mut self, route: Route) -> Result<(), Setback> {
        let (service, policy) = (self.planner.service(route), self.planner.network_policy());
        if route == Route::NodePort {
            self.remove_relays(Door::Seed, &BTreeSet::new()).await?;
        }
        if route == Route::Pinned {
            self.wanted.remove(&policy.key);
            return Ok(self.changes.remove(&service.key).await?);
        }
        self.wanted.insert(service.key.clone());
        let needs_policy = self.missing.allows(Purpose::NetworkPolicy);
        if self.wanted.insert(policy.key.clone()) && !needs_policy {
            self.request
                .events
                .warning("you may not manage NetworkPolicies, so one that denies by default would block pulls");
        }
        let policy = async { if needs_policy { self.changes.ensure(&policy).await } else { Ok(false) } };
        unless_refused(tokio::try_join!(self.changes.ensure(&service), policy)).map(drop)
    }

    /// Gets a pod of the seed running, on one node and carrier after another.
    async fn start(&mut self, route: Route, is_scout: bool) -> Result<(Record, Object, Pod), Setback> {
        let events = self.request.events;
        let mut last: Option<Problem> = None;
        for _ in 0..MAX_ATTEMPTS {
            let placement = self.place(route).map_err(|problem| match &last {
                Some(last) => Setback::from(last.hints.iter().fold(problem, Problem::hint)),
                None => Setback::Route(problem),
            })?;
            self.upload_injector(placement.arch).await?;
            let (record, deployment, is_sent) = self.supply(route, &placement, is_scout).await?;
            let (place, is_stream) = (on(placement.preferred.as_deref()), record.via == Via::Stream);
            let is_scouts_pod = self.attempts.proof.is_some() && is_stream;
            if !is_scouts_pod && !self.had_pod_of(&deployment) {
                events.step(format!(
                    "Starting {}{place} in {}",
                    if is_scout && !is_stream { "a scout" } else { "the seed" },
                    placement.carrier
                ));
            }
            self.wanted.insert(deployment.key.clone());
            if !is_sent {
                unless_refused(self.changes.ensure(&deployment).await)?;
            }

            let failure = match self.ready_pod(&deployment, is_scout || !is_stream).await? {
                Ok(pod) => {
                    self.attempts.settled = Some((route, placement));
                    return Ok((record, deployment, pod));
                }
                Err(failure) => failure,
            };
            events.failed();
            let problem = cannot_start(&failure);
            self.exclude(&placement, failure)?;
            events.note(format!("{}; looking further", problem.message));
            last = Some(problem);
        }
        Err(last.context("the seed cannot start")?.into())
    }

    /// Plans the seed's Deployment, and uploads the chunks that it mounts. Also gives whether it went with them.
    async fn supply(&mut self, route: Route, placement: &Placement, is_scout: bool) -> Result<(Record, Object, bool)> {
        loop {
            let payload = if is_scout { None } else { self.delivery.objects(&self.planner) };
            let (record, cargo) = match self.record(route, placement.clone()) {
                // A streamed seed is its own scout.
                record if is_scout && record.via == Via::Stream => (record, Cargo::Stream),
                record if is_scout => (record, Cargo::Nothing),
                record => (record.holding(self.request.images), cargo(payload.as_ref())),
            };
            let deployment = self.deployment(&record, cargo)?;
            let chunks = payload.map(|payload| payload.objects).unwrap_or_default();
            match self.upload_chunks(&chunks, &deployment).await {
                Ok(is_sent) => {
                    self.wanted.extend(chunks.into_iter().map(|chunk| chunk.key));
                    return Ok((record, deployment, is_sent));
                }
                Err(error) => self.shrink_requests(error)?,
            }
        }
    }

    fn exclude(&mut self, placement: &Placement, failure: Failure) -> Result<(), Setback> {
        let (problem, reason) = (cannot_start(&failure), failure.stuck.problem.message);
        let was_settled = self.attempts.settled.take().is_some();
        match (failure.stuck.blame, failure.node.or(placement.preferred.clone())) {
            (Blame::Carrier, Some(node)) => {
                drop(self.attempts.excluded.carriers.insert((node, placement.carrier.clone()), reason))
            }
            (Blame::Scheduling, _) if was_settled => {}
            (Blame::Node | Blame::Scheduling, Some(node)) => drop(self.attempts.excluded.nodes.insert(node, reason)),
            (Blame::Scheduling, None) => {
                self.attempts.excluded.arches.insert(placement.arch);
                self.attempts.excluded.remarks.push(format!("{}: {reason}", placement.arch));
            }
            (Blame::PodNetwork, _) => return Err(Setback::Route(problem)),
            _ => return Err(problem.into()),
        }
        Ok(())
    }

    pub(super) fn place(&self, route: Route) -> Result<Placement, Problem> {
        match &self.attempts.settled {
            Some((own, placement)) if (*own == Route::Pinned) == (route == Route::Pinned) => Ok(placement.clone()),
            _ => self.ranker.best(route, &self.attempts.excluded),
        }
    }

    /// Whether the running seed is where these options allow it to be.
    pub(super) fn may_stay(&self, old: &Record) -> bool {
        let (options, placement) = (self.request.options, &old.placement);
        let (wanted, allowed) = (&options.nodes, &placement.allowed);
        let has_only_wanted_names =
            !allowed.names.is_empty() && allowed.names.iter().all(|name| wanted.names.contains(name));
        let dead = self.dead_nodes();
        self.found.pods.iter().any(|pod| pod.is_running() && !dead.iter().any(|dead| pod.node() == Some(dead)))
            && self.request.injectors.0.contains_key(&placement.arch)
            && options.carrier.as_ref().is_none_or(|carrier| *carrier == placement.carrier)
            && options.arch.is_none_or(|arch| arch == placement.arch)
            && (options.pull_secrets.is_empty() || options.pull_secrets == placement.pull_secrets)
            && (*wanted == Selection::default()
                || (wanted.labels == allowed.labels && (wanted.names.is_empty() || has_only_wanted_names)))
    }

    /// Whether the seed as we found it has a pod of this template.
    pub(super) fn had_pod_of(&self, deployment: &Object) -> bool {
        self.found.pods.iter().any(|pod| pod.revision() == Some(revision(deployment)))
    }

    pub(super) fn waiter(&self) -> Waiter<'a> {
        Waiter { api: self.request.api, patience: self.request.options.timeout, since: self.lock.since() }
    }

    /// Whether the images are for this node.
    pub(super) fn is_meant(&self, node: &Node) -> bool {
        self.request.load.is_none_or(|load| load.nodes.includes(&node.name, &node.labels))
    }

    pub(super) fn dead_nodes(&self) -> Vec<String> {
        dead_names(self.planner.nodes)
    }
}

pub fn on(node: Option<&str>) -> String {
    node.map(|node| format!(" on {node}")).unwrap_or_default()
}

fn cannot_start(Failure { stuck, node }: &Failure) -> Problem {
    Problem {
        message: format!("the seed cannot start{}: {}", on(node.as_deref()), stuck.problem.message),
        ..stuck.problem.clone()
    }
}
