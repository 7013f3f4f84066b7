//! Brings a seed up: owns the attempts, the replacement of an old seed, and the undoing of a failure.

mod attempt;
mod checks;
mod claim;
mod delivery;
mod load;
mod mirror;
mod probe;
mod readiness;
mod relays;
mod resume;
mod stream;
mod undo;
mod upload;

use super::api::{Api, Key, Kind, Object};
use super::apply::{Changes, Lock};
use super::mirror::Ledger;
use super::options::{DEFAULT_PORT, Options, Probe, Selection, Via};
use super::plan::Planner;
use super::plan::load::NodeLoad;
use super::plan::placement::Ranker;
use super::plan::registry::Cargo;
use super::preflight::permissions::{Missing, Purpose};
use super::record::{Placement, Record, Route};
use super::seed::Component;
use super::survey::{self, Facts, Inventory};
use crate::events::Events;
use crate::images::{Images, Summary};
use crate::injectors::Injectors;
use crate::interrupt::Interrupt;
use crate::problem::{Problem, refuse_for};
use crate::runtime;
use anyhow::{Result, bail};
use attempt::Attempts;
use claim::Claim;
use delivery::Delivery;
use k8s_openapi::api::core::v1::Pod;
use mirror::Mirroring;
use std::collections::BTreeSet;
use std::sync::Arc;

pub use delivery::{OBJECT_LIMIT_BYTES, too_large_for_etcd};

pub struct Request<'a> {
    pub api: &'a Api,
    pub options: &'a Options,
    pub injectors: &'a Injectors,
    pub images: &'a Arc<Images>,
    pub events: &'a Events,
    pub interrupt: &'a Interrupt,
    pub dry_run: bool,
    pub any_platform: bool,
    /// A load is a rollout that has the nodes pull, and is then undone.
    pub load: Option<&'a Load>,
}

pub struct Load {
    pub nodes: Selection,
    pub parallel: usize,
    /// Without any, the images are the running seed's.
    pub has_sources: bool,
}

pub struct Outcome {
    pub record: Record,
    /// The nodes that have pulled from it.
    pub proved: Vec<String>,
    /// What the seed served before, and no longer does.
    pub removed: Vec<String>,
    /// Each with the name to pull.
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
    pub nodes: Vec<NodeLoad>,
    /// False if something that was to go is still there.
    pub is_clean: bool,
}

struct Rollout<'a> {
    request: &'a Request<'a>,
    facts: &'a Facts,
    missing: Missing,
    planner: Planner<'a>,
    ranker: Ranker<'a>,
    lock: &'a Lock,
    changes: Changes,
    delivery: Delivery,
    found: Found,
    attempts: Attempts,
    mirroring: Mirroring,
    claim: Claim,
    /// What the finished seed consists of.
    wanted: BTreeSet<Key>,
}

/// The seed before this run.
#[derive(Default)]
struct Found {
    record: Option<Record>,
    pods: Vec<Pod>,
    mirror: Option<Ledger>,
}

pub async fn up(request: &Request<'_>) -> Result<Outcome> {
    let Request { api, options, injectors, images, events, interrupt, .. } = *request;
    let seed = &options.seed;
    let survey = async { tokio::try_join!(survey::facts(api, seed), Missing::read(api), Inventory::read(api, seed)) };
    let prepare = async { tokio::try_join!(survey, Delivery::prepare(images, options.via, events)) };
    let ((facts, missing, inventory), delivery) = interrupt.unless(prepare).await?;

    let nodes = facts.nodes.as_deref().unwrap_or_default();
    let planner = Planner { options, injectors, port: DEFAULT_PORT, nodes, leaves_uid_open: facts.is_openshift };
    let lock = Lock::new(api, seed, planner.lock());
    let mut rollout = Rollout {
        request,
        facts: &facts,
        missing,
        planner,
        ranker: Ranker { nodes: facts.nodes.as_deref(), options, injectors, disk_bytes: images.size() },
        lock: &lock,
        changes: Changes::new(api, seed, inventory),
        delivery,
        found: Found::default(),
        attempts: Attempts::default(),
        mirroring: Mirroring::default(),
        claim: Claim::default(),
        wanted: BTreeSet::new(),
    };
    let work = async {
        let outcome = interrupt.unless(rollout.run()).await;
        let has_failed = outcome.as_ref().map_or(true, |outcome| outcome.nodes.iter().any(NodeLoad::has_failed));
        if has_failed {
            events.failed();
        }
        let is_wanted = request.load.is_none() && !has_failed;
        let failures = match is_wanted {
            _ if request.dry_run => Vec::new(),
            true => rollout.changes.tidy(|key| rollout.wanted.contains(key)).await,
            false => rollout.undo(has_failed).await,
        };
        (outcome, is_wanted || (has_failed && options.keep_on_failure), failures)
    };
    let (outcome, stays, failures) = tokio::select! {
        finished = work => finished,
        lost = lock.lost() => return Err(lost),
    };
    let is_clean = rollout.leave(stays, failures).await;
    outcome.map(|outcome| Outcome { is_clean, ..outcome })
}

impl Rollout<'_> {
    async fn run(&mut self) -> Result<Outcome> {
        let Request { options, events, load, .. } = *self.request;
        events.step("Checking the cluster");
        self.take_stock().await?;
        let (record, proved, mut images) =
            if load.is_some_and(|load| !load.has_sources) { self.visit().await? } else { self.seed().await? };

        let has_original_names = load.is_some() && options.mirror.is_some();
        for image in &mut images {
            let original = runtime::host_of(image).filter(|_| has_original_names).map(|_| image.name.clone());
            image.pull = original.or(image.clone().pulled_from(&record.registry()).pull);
        }
        let nodes = match load {
            Some(load) => self.load(load, &record, &images).await?,
            None => Vec::new(),
        };
        let names: BTreeSet<&String> = images.iter().map(|image| &image.name).collect();
        let removed = self
            .found
            .record
            .iter()
            .flat_map(|old| old.names.iter().flatten())
            .filter(|name| !names.contains(name))
            .cloned()
            .collect();
        Ok(Outcome { record, proved, removed, images, mirror: self.mirroring.ledger.clone(), nodes, is_clean: true })
    }

    /// Brings up a seed of the request's images. Also gives the nodes that have pulled from it.
    async fn seed(&mut self) -> Result<(Record, Vec<String>, Vec<Summary>)> {
        let Request { options, images, dry_run, .. } = *self.request;
        let mut problems = self.known_problems();
        if problems.is_empty() && !dry_run {
            problems.extend(self.claim().await?);
        }
        let (mut routes, summaries) = (self.preflight(problems).await?, images.summaries());
        if dry_run {
            return Ok((self.record(routes.first, self.place(routes.first)?).holding(images), Vec::new(), summaries));
        }
        let hosts = runtime::hosts_of(&summaries);
        if options.probe != Probe::None && self.found.record.as_ref().is_none_or(|old| old.index.is_none()) {
            let (scouted, _) = self.establish(routes, true).await?;
            self.mirror(&scouted, &hosts).await?;
            routes = checks::Routes::only(scouted.route);
        }
        let (record, proved) = self.establish(routes, false).await?;
        self.mirror(&record, &hosts).await?;
        self.end_old_mirror().await?;
        Ok((record, proved, summaries))
    }

    /// Takes the running seed as it is.
    async fn visit(&mut self) -> Result<(Record, Vec<String>, Vec<Summary>)> {
        let Request { api, options, load, dry_run, .. } = *self.request;
        let mut problems =
            Vec::from_iter(self.missing.problem(&[Purpose::Always, Purpose::Probe], &options.seed.namespace));
        problems.extend(load.and_then(|load| super::plan::load::objection(self.facts.nodes.as_deref(), &load.nodes)));
        if self.found.record.is_some() && problems.is_empty() && !dry_run {
            problems.extend(self.claim().await?);
        }
        problems.extend(self.mirror_objections().await?);
        refuse_for(problems)?;
        let status = super::status::read(api, &options.seed).await?;
        // Trouble on some node is for that node's row of the table.
        if let Some(trouble) = status.trouble.filter(|_| status.images.is_empty()) {
            bail!(trouble);
        }
        self.planner.port = status.record.port;
        if !dry_run {
            self.mirror(&status.record, &runtime::hosts_of(&status.images)).await?;
        }
        Ok((status.record, Vec::new(), status.images))
    }

    /// Reads what the seed is now, and adopts what the options leave open.
    async fn take_stock(&mut self) -> Result<()> {
        let Request { api, options, .. } = *self.request;
        self.found.record = self.changes.before.record(&options.seed);
        if self.changes.exists(&Key::new(Kind::Deployment, &options.seed.name)) {
            if self.request.load.is_some_and(|load| load.has_sources) {
                let [load, down] = ["load", "down"].map(|words| options.seed.command(words));
                bail!(
                    Problem::new(format!(
                        "the seed {} is already running, and `load` never replaces one",
                        options.seed
                    ))
                    .hint(format!("load its images with {load}, remove it with {down}, or use a second seed with --name and --port"))
                );
            }
            self.found.pods = api.list(Kind::Pod, &options.seed.selector_of(Component::Registry)).await?;
        }
        let has_ledger = self.changes.exists(&Ledger::key(&options.seed));
        self.found.mirror = if has_ledger { Ledger::read(api, &options.seed).await? } else { None };
        self.planner.port = options.port.or(self.found.record.as_ref().map(|old| old.port)).unwrap_or(DEFAULT_PORT);
        self.attempts.settled =
            self.found.record.as_ref().filter(|old| self.may_stay(old)).map(|old| (old.route, old.placement.clone()));
        self.adapt_delivery().await
    }

    /// Sends an object that the finished seed will have. Gives false if it was there already.
    async fn keep(&mut self, object: &Object) -> Result<bool> {
        self.wanted.insert(object.key.clone());
        self.changes.ensure(object).await
    }

    fn record(&self, route: Route, placement: Placement) -> Record {
        let record = Record::new(self.delivery.via, route, self.planner.port, placement);
        let old = self.found.record.as_ref();
        let holds_back = old.is_some_and(|old| old.holds_back);
        let record = Record { has_small_chunks: self.delivery.has_small_chunks, holds_back, ..record };
        // Only a new pod that would take over from one with images has to hold back.
        let replaces = || {
            old.is_some_and(|old| old.index.is_some())
                && !self.deployment(&record, Cargo::Stream).is_ok_and(|own| self.had_pod_of(&own))
        };
        Record { holds_back: record.via == Via::Stream && (holds_back || replaces()), ..record }
    }
}
