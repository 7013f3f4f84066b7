//! Brings a seed up: owns the attempts, the replacement of an old seed, and the undoing of a failure.

mod attempt;
mod checks;
mod delivery;
mod probe;
mod relays;
mod stream;
mod undo;

use super::api::{Api, Key, Kind};
use super::apply::{Changes, Lock, namespace};
use super::options::{DEFAULT_PORT, Options, Probe};
use super::plan::Planner;
use super::plan::placement::{Exclusions, Ranker};
use super::preflight::permissions::Missing;
use super::record::{Placement, Record, Route};
use super::seed::Component;
use super::survey::{self, Facts, Inventory, NamespaceState};
use crate::events::Events;
use crate::images::Images;
use crate::injectors::Injectors;
use crate::interrupt::Interrupt;
use crate::problem::Problem;
use anyhow::{Result, bail};
use delivery::Delivery;
use k8s_openapi::api::core::v1::Pod;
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
    /// Whether a seed that is already there may be replaced.
    pub may_replace: bool,
}

pub struct Outcome {
    pub record: Record,
    /// The nodes that have pulled from it.
    pub proved: Vec<String>,
    /// What the seed served before, and no longer does.
    pub removed: Vec<String>,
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
    /// The seed as we found it, and its pods.
    old: Option<Record>,
    old_pods: Vec<Pod>,
    excluded: Exclusions,
    /// A placement that is known to work, and is kept so that the pod stays where it is.
    settled: Option<(Route, Placement)>,
    /// The routes that admission has allowed.
    allowed: Vec<Route>,
    /// What the finished seed consists of.
    wanted: BTreeSet<Key>,
    has_claimed: bool,
    makes_namespace: bool,
}

pub async fn up(request: &Request<'_>) -> Result<Outcome> {
    let Request { api, options, injectors, images, events, interrupt, .. } = *request;
    let seed = &options.seed;
    let survey = async { tokio::try_join!(survey::facts(api, seed), Missing::read(api), Inventory::read(api, seed)) };
    let prepare = async { tokio::try_join!(survey, Delivery::prepare(images, options.via, events)) };
    let ((facts, missing, inventory), delivery) = interrupt.unless(prepare).await?;

    let planner = Planner { options, injectors, port: DEFAULT_PORT, leaves_uid_open: facts.is_openshift };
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
        old: None,
        old_pods: Vec::new(),
        excluded: Exclusions::default(),
        settled: None,
        allowed: Vec::new(),
        wanted: BTreeSet::new(),
        has_claimed: false,
        makes_namespace: false,
    };
    let work = async {
        let outcome = interrupt.unless(rollout.run()).await;
        let failures = match &outcome {
            Ok(_) if request.dry_run => Vec::new(),
            Ok(_) => rollout.changes.sweep(|key| rollout.wanted.contains(key)).await,
            Err(_) => rollout.undo().await,
        };
        (outcome, failures)
    };
    let (outcome, failures) = tokio::select! {
        finished = work => finished,
        lost = lock.lost() => return Err(lost),
    };
    rollout.leave(outcome.is_ok(), failures).await;
    outcome
}

impl Rollout<'_> {
    async fn run(&mut self) -> Result<Outcome> {
        let Request { options, events, images, .. } = *self.request;
        events.step("Checking the cluster");
        self.take_stock().await?;
        let mut problems = self.known_problems();
        if problems.is_empty() && !self.request.dry_run {
            problems.extend(self.claim().await?);
        }
        let routes = self.preflight(problems).await?;

        let (record, proved) = if self.request.dry_run {
            (self.record(routes.first, self.place(routes.first)?).holding(images), Vec::new())
        } else if options.probe != Probe::None && self.old.as_ref().is_none_or(|old| old.index.is_none()) {
            let (scouted, _) = self.establish(routes, true).await?;
            self.establish(checks::Routes::only(scouted.route), false).await?
        } else {
            self.establish(routes, false).await?
        };
        let names: BTreeSet<String> = images.named.iter().map(|image| image.name.to_string()).collect();
        let old_names = self.old.iter().flat_map(|old| old.names.iter().flatten());
        Ok(Outcome { record, proved, removed: old_names.filter(|name| !names.contains(*name)).cloned().collect() })
    }

    /// Reads what the seed is now, and adopts what the options leave open.
    async fn take_stock(&mut self) -> Result<()> {
        let Request { api, options, .. } = *self.request;
        self.old = self.changes.before.record(&options.seed);
        if self.changes.exists(&Key::new(Kind::Deployment, &options.seed.name)) {
            if !self.request.may_replace {
                let load = options.seed.command("load");
                bail!(
                    Problem::new(format!(
                        "the seed {} is already running, and `load` never replaces one",
                        options.seed
                    ))
                    .hint(format!("load its images with {load}, or use a second seed with --name and --port"))
                );
            }
            self.old_pods = api.list(Kind::Pod, &options.seed.selector_of(Component::Registry)).await?;
        }
        self.planner.port = options.port.or(self.old.as_ref().map(|old| old.port)).unwrap_or(DEFAULT_PORT);
        self.settled = self.old.as_ref().filter(|old| self.may_stay(old)).map(|old| (old.route, old.placement.clone()));
        self.adapt_delivery().await
    }

    /// Makes the namespace, takes the lock and makes the account. A refusal joins the others that preflight finds.
    async fn claim(&mut self) -> Result<Option<Problem>> {
        let Request { api, options, events, .. } = *self.request;
        let state = &self.facts.namespace;
        let claim = async {
            if matches!(state, NamespaceState::Absent) || namespace::is_terminating(state) {
                self.makes_namespace = true;
                namespace::create(api, &self.planner.namespace(), state, options.timeout, events).await?;
            }
            self.has_claimed = true;
            self.lock.acquire(options.timeout, events).await?;
            // Another run may have changed the seed until now.
            self.changes = Changes::new(api, &options.seed, Inventory::read(api, &options.seed).await?);
            self.take_stock().await?;
            self.keep(&self.planner.service_account()).await
        };
        claim.await.map(|_| None).or_else(|error| checks::refusal(&error).map(Some).ok_or(error))
    }

    /// Sends an object that the finished seed will have. Gives false if it was there already.
    async fn keep(&mut self, object: &super::api::Object) -> Result<bool> {
        self.wanted.insert(object.key.clone());
        self.changes.ensure(object).await
    }

    fn record(&self, route: Route, placement: Placement) -> Record {
        let record = Record::new(self.delivery.via, route, self.planner.port, placement);
        Record { has_small_chunks: self.has_small_chunks(), ..record }
    }
}
