//! Runs preflight for a rollout, and words what is in the way.

use super::{Request, Rollout};
use crate::cluster::api::{Kind, Object, unless_forbidden};
use crate::cluster::diagnose::FORCED_PULL;
use crate::cluster::options::{Expose, Probe, Via};
use crate::cluster::plan::registry::Cargo;
use crate::cluster::plan::relays::{Door, Upstream};
use crate::cluster::plan::{self, limits, routes};
use crate::cluster::preflight::admission::Rehearsal;
use crate::cluster::preflight::facts;
use crate::cluster::preflight::permissions::Purpose;
use crate::cluster::record::Route;
use crate::cluster::survey::NamespaceState;
use crate::cluster::survey::pods::PodFacts;
use crate::problem::{Problem, refuse_for};
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

/// The routes to try, and why others are out.
pub struct Routes {
    pub first: Route,
    pub later: Vec<Route>,
    pub failed: Vec<(Route, Problem)>,
}

impl Routes {
    pub fn only(first: Route) -> Self {
        Self { first, later: Vec::new(), failed: Vec::new() }
    }
}

impl Rollout<'_> {
    /// What needs no dry run to be known.
    pub(super) fn known_problems(&self) -> Vec<Problem> {
        let Request { options, images, events, .. } = *self.request;
        let nodes = self.planner.nodes;
        let purposes = [
            (Purpose::Always, true),
            (Purpose::NewNamespace, matches!(self.facts.namespace, NamespaceState::Absent)),
            (Purpose::Probe, options.probe != Probe::None || self.request.load.is_some()),
            (Purpose::Secrets, self.delivery.via == Via::Secret),
            (Purpose::Stream, self.delivery.via == Via::Stream),
            (Purpose::Relays, options.expose == Expose::HostNetwork),
        ];
        let purposes: Vec<Purpose> =
            purposes.into_iter().filter_map(|(purpose, is_needed)| is_needed.then_some(purpose)).collect();
        let (wrong_platform, warnings) = facts::platforms(&images.named, nodes);
        warnings
            .into_iter()
            .chain(facts::plain_http_advice(nodes, self.planner.port))
            .for_each(|warning| events.warning(warning));
        if let (Some(level), NamespaceState::Present(existing)) = (&options.policy.pod_security, &self.facts.namespace)
            && existing.labels.as_ref().and_then(|labels| labels.get(ENFORCE)) != Some(level)
        {
            events.warning(format!(
                "the namespace {} exists, so --pod-security is not applied to it",
                options.seed.namespace
            ));
        }
        // The pinned route takes the most nodes, so where it finds none, no route does.
        let has_place = self.attempts.settled.is_some() || self.place(Route::Pinned).is_ok();
        [
            self.missing.problem(&purposes, &options.seed.namespace),
            self.place(Route::NodePort).err().filter(|_| !has_place),
            facts::port_clash(self.facts, self.planner.port),
            wrong_platform.filter(|_| !self.request.any_platform),
            self.request.load.and_then(|load| plan::load::objection(self.facts.nodes.as_deref(), &load.nodes)),
        ]
        .into_iter()
        .flatten()
        .chain(limits::problems(&options.policy, images, self.delivery.packed.as_ref()))
        .collect()
    }

    /// Fails with `problems` and all others that it can find, or gives the routes to try.
    pub(super) async fn preflight(&mut self, mut problems: Vec<Problem>) -> Result<Routes> {
        let options = self.request.options;
        let candidates = routes::candidates(
            options.expose,
            self.facts.nodes.as_deref(),
            self.found.record.as_ref().map(|old| old.route),
        );
        let mut failed: Vec<_> =
            candidates.iter().filter_map(|(route, obstacle)| Some((*route, Problem::new((*obstacle)?)))).collect();
        let mut open = candidates.iter().filter(|(_, obstacle)| obstacle.is_none()).map(|(route, _)| *route);
        let first_allowed = async {
            for route in open.by_ref() {
                match self.objection_to(route).await? {
                    Some(problem) => failed.push((route, problem)),
                    None => return anyhow::Ok(Some(route)),
                }
            }
            Ok(None)
        };
        let (common, of_mirror, first) =
            tokio::try_join!(self.common_objections(), self.mirror_objections(), first_allowed)?;
        problems.extend(common.into_iter().chain(of_mirror));
        // Where the nodes are the trouble, every route repeats it.
        failed.retain(|(_, problem)| first.is_some() || !problems.contains(problem));
        problems.extend((first.is_none() && !failed.is_empty()).then(|| self.no_route(&failed)));
        problems.dedup();

        refuse_for(problems)?;
        let first = first.context("there is no route to try")?;
        self.attempts.allowed.push(first);
        Ok(Routes { first, later: open.collect(), failed })
    }

    async fn common_objections(&self) -> Result<Vec<Problem>> {
        let Request { api, options, .. } = *self.request;
        let payload = self.delivery.objects(&self.planner).map(|payload| payload.objects).unwrap_or_default();
        let mut files: Vec<Object> = self
            .place(Route::Pinned)
            .ok()
            .and_then(|placement| self.planner.injector(placement.arch).ok())
            .into_iter()
            .collect();
        files.extend(payload);
        files.retain(|object| !self.changes.exists(&object.key));

        let mut objects = vec![self.planner.service_account()];
        objects.extend(files.iter().take(2).cloned());
        objects.extend((!self.has_namespace()).then(|| self.planner.namespace()));
        objects.extend(
            (options.probe != Probe::None)
                .then(|| self.planner.probe_pod("-rehearsal", &self.probe_image(), None, false)),
        );
        let quotas = async { Ok(unless_forbidden(api.list(Kind::ResourceQuota, "").await)?.unwrap_or_default()) };
        let (mut problems, quotas, taken, disk) =
            tokio::try_join!(self.rehearse(objects), quotas, self.taken_node_port(), self.imposed_on_the_pod())?;
        for kind in [Kind::ConfigMap, Kind::Secret] {
            problems.extend(facts::object_quota(
                &quotas,
                kind,
                files.iter().filter(|object| object.key.kind == kind).count(),
            ));
        }
        Ok(problems.into_iter().chain(taken).chain(disk).collect())
    }

    /// Admission may change the seed's pod instead of refusing it: give it a disk limit, or force a pull of its carrier.
    async fn imposed_on_the_pod(&self) -> Result<Option<Problem>> {
        let Request { options, images, events, .. } = *self.request;
        let Ok(placement) = self.place(Route::Pinned) else { return Ok(None) };
        let scout = self.deployment(&self.record(Route::NodePort, placement), Cargo::Nothing)?;
        let pod = self.planner.pod("-rehearsal", &scout.body["spec"]["template"]);
        let Some(pod) = self.rehearsal().admitted(&pod).await? else { return Ok(None) };
        if let Some(carrier) = pod.carrier().filter(|_| pod.always_pulls()) {
            events.warning(format!("the node will have to pull the carrier {carrier}. {FORCED_PULL}"));
        }
        // A new namespace will not have its stand-in's LimitRange, and the user's own limit is already checked.
        let is_imposed = self.has_namespace() && !options.policy.limits.contains_key(limits::DISK);
        let limit = pod.limit(limits::DISK).filter(|_| is_imposed);
        Ok(limit.and_then(|limit| limits::disk_problem(limit, images.blob_sizes())))
    }

    /// A NodePort captures loopback traffic, so somebody else's rules out relays on that port too.
    async fn taken_node_port(&self) -> Result<Option<Problem>> {
        // A run that was killed may have left a Service, and no record.
        let key = self.planner.service(Route::NodePort).key;
        let own: Option<Service> = if self.changes.exists(&key) { self.request.api.get(&key).await? } else { None };
        let mut own_ports = own.into_iter().filter_map(|service| service.spec?.ports).flatten();
        if own_ports.any(|port| port.node_port == Some(self.planner.port.into()))
            || facts::port_clash(self.facts, self.planner.port).is_some()
        {
            return Ok(None);
        }
        let is_taken =
            self.rehearse(vec![self.planner.trial_service(self.planner.port)]).await?.iter().any(is_about_a_taken_port);
        let problem = Problem::new(format!("port {} is already allocated to another Service", self.planner.port));
        Ok(is_taken.then(|| problem.hint("image names contain the port, so choose a free one with --port")))
    }

    /// Why `route` cannot work, as far as permissions, placement and admission tell.
    pub(super) async fn objection_to(&self, route: Route) -> Result<Option<Problem>> {
        let options = self.request.options;
        let is_reported = options.expose == Expose::HostNetwork;
        if let Some(problem) = self
            .missing
            .problem(&[Purpose::Relays], &options.seed.namespace)
            .filter(|_| route != Route::NodePort && !is_reported)
        {
            return Ok(Some(problem));
        }
        let record = match self.place(route) {
            Ok(placement) => self.record(route, placement),
            Err(problem) => return Ok(Some(problem)),
        };
        let payload = self.delivery.objects(&self.planner);
        let mut workloads = vec![self.deployment(&record, super::delivery::cargo(payload.as_ref()))?];
        if let Some(group) = self
            .ranker
            .groups(&record.placement, &self.attempts.excluded)
            .0
            .first()
            .filter(|_| route != Route::NodePort)
        {
            if let Some(refusal) = self.new_namespace_refusal() {
                return Ok(Some(refusal));
            }
            workloads.push(self.planner.relay(
                group,
                &record.placement.pull_secrets,
                Door::Seed,
                &Upstream::Service,
            )?);
        }
        // Pod Security and quotas judge only pods, not what makes them.
        let is_running = |workload: &Object| match workload.key.kind {
            Kind::Deployment => self.had_pod_of(workload),
            _ => self.changes.exists(&workload.key),
        };
        let pods = workloads.iter().filter(|workload| !is_running(workload));
        let mut objects: Vec<Object> =
            pods.map(|workload| self.planner.pod("-rehearsal", &workload.body["spec"]["template"])).collect();
        objects.extend(workloads);
        objects.extend((route != Route::Pinned).then(|| self.planner.service(route)));
        objects.extend(
            (route != Route::Pinned && self.missing.allows(Purpose::NetworkPolicy))
                .then(|| self.planner.network_policy()),
        );

        let mut objections = self.rehearse(objects).await?;
        objections.retain(|problem| !is_about_a_taken_port(problem));
        Ok(objections.into_iter().reduce(Problem::including))
    }

    /// What no dry run can show, since the namespace does not exist yet.
    pub(super) fn new_namespace_refusal(&self) -> Option<Problem> {
        let level = self
            .request
            .options
            .policy
            .pod_security
            .as_ref()
            .filter(|level| *level != "privileged" && !self.has_namespace())?;
        Some(Problem::new(format!("PodSecurity \"{level}\" does not allow the host network")))
    }

    pub(super) async fn rehearse(&self, mut objects: Vec<Object>) -> Result<Vec<Problem>> {
        objects.retain(|object| !self.changes.exists(&object.key));
        self.rehearsal().objections(&objects).await
    }

    fn rehearsal(&self) -> Rehearsal<'_> {
        Rehearsal {
            api: self.request.api,
            seed: &self.request.options.seed,
            has_namespace: self.has_namespace(),
            has_account: self.changes.exists(&self.planner.service_account().key),
        }
    }

    fn has_namespace(&self) -> bool {
        self.lock.is_held() || !matches!(self.facts.namespace, NamespaceState::Absent)
    }

    /// Why each route failed, and the one change that would open one.
    pub(super) fn no_route(&self, failed: &[(Route, Problem)]) -> Problem {
        if let [(_, first), others @ ..] = failed
            && !first.message.contains("PodSecurity")
            && !others.is_empty()
            && others.iter().all(|(_, other)| other == first)
        {
            return first.clone();
        }
        let mut problem = Problem::new("the nodes have no way to reach the seed");
        let mut failed = failed.to_vec();
        // Both kinds of host network usually fail alike.
        failed.dedup_by(|(later, _), (earlier, why)| {
            later.exposure() == earlier.exposure() && why.message.contains("PodSecurity")
        });
        for (route, why) in failed {
            problem = problem.including(Problem { message: format!("{route}: {}", why.message), ..why });
        }
        let (options, says) =
            (self.request.options, |words| problem.details.iter().any(|detail| detail.contains(words)));
        let fix = match says("PodSecurity") {
            true => Some(self.how_to_allow_the_host()),
            false => (options.expose == Expose::NodePort).then(|| "try --expose host-network".into()),
        };
        fix.into_iter().fold(problem, Problem::hint)
    }

    pub(super) fn how_to_allow_the_host(&self) -> String {
        match self.facts.namespace {
            NamespaceState::Absent => {
                "allow the host network in the seed's new namespace with --pod-security privileged".into()
            }
            _ => format!(
                "allow the host network with `kubectl label namespace {} {ENFORCE}=privileged --overwrite`",
                self.request.options.seed.namespace
            ),
        }
    }
}

pub fn is_about_a_taken_port(problem: &Problem) -> bool {
    problem.message.contains("already allocated")
}
