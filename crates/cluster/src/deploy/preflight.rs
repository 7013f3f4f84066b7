//! A server-side dry run of a seed's objects: Pod Security, admission policies, quotas and limit ranges.

use super::claim;
use super::converge::Converge;
use crate::access::{self, port_trial};
use crate::features::Features;
use crate::model::{Content, Failure, Fault, Observed, OwnPod, Probe, Result, SeedSpec, node_port};
use crate::placement::limits;
use crate::plan::{self, Objects, checks};
use crate::pods::{FORCED_PULL, ObjectSettings, admission, short_lived};
use crate::quota;
use crate::run::{Rehearsal, Session, Verdict};
use crate::safeguards::port;
use crate::storage::{Forecast, Role};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::{Kind, Object, Refusal};
use serde::de::IgnoredAny;

pub struct Preflight<'a> {
    session: &'a Session,
    content: &'a Content,
    observed: &'a Observed,
    spec: &'a SeedSpec,
    features: &'a Features,
    objects: Objects,
    rehearsal: Rehearsal<'a>,
}

impl<'a> Preflight<'a> {
    pub fn new(converge: Converge<'a>, spec: &'a SeedSpec) -> Self {
        let Converge { session, content, observed, features, .. } = converge;
        Self {
            features,
            session,
            content,
            observed,
            spec,
            objects: plan::objects(spec),
            rehearsal: Rehearsal { session, observed, spec },
        }
    }

    /// What is in the way whichever the route.
    pub async fn obstacles(&self) -> Result<Vec<Problem>> {
        let (clash, refusals, of_probe, taken_port, imposed, of_features) = tokio::try_join!(
            self.clash(),
            self.rehearsal.refusals(self.samples()),
            self.probe_refusal(),
            self.taken_node_port(),
            self.imposed(),
            self.obstacles_of_features()
        )?;
        let mut problems = limits::problems(self.spec, &self.content.blob_sizes);
        problems.extend(clash);
        problems.extend(refusals.into_iter().chain(of_probe).map(|failure| *failure.problem));
        problems.extend(self.over_quota());
        problems.extend(taken_port);
        problems.extend(imposed);
        problems.extend(self.unknowable());
        problems.extend(of_features);
        Ok(problems)
    }

    /// Only a run that has the lock can write its claim.
    pub async fn clash(&self) -> Result<Option<Problem>> {
        if !self.session.log.has_begun() {
            return Ok(None);
        }
        claim::claim(self.session, self.spec, self.features).await
    }

    pub async fn obstacles_of_features(&self) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        for feature in self.features.all() {
            problems.extend(feature.obstacles(&self.rehearsal).await?);
        }
        Ok(problems)
    }

    fn new_files(&self) -> impl Iterator<Item = &Object> {
        self.objects.files().map(|file| &file.object).filter(|file| !self.rehearsal.exists(&file.key()))
    }

    /// One or two objects of each kind that every seed has.
    fn samples(&self) -> Vec<Object> {
        let settings = ObjectSettings::of(self.spec);
        let mut samples: Vec<Object> = self.new_files().take(2).cloned().collect();
        samples.push(Object::from(&settings.account()));
        samples.push(self.objects.record.clone());
        samples.extend(self.objects.secrets.clone());
        if !self.rehearsal.has_namespace() {
            samples.push(Object::from(&settings.namespace()));
        }
        samples
    }

    fn over_quota(&self) -> Vec<Problem> {
        let quotas = self.observed.quotas.as_deref().unwrap_or_default();
        let mut new_objects: Vec<&Object> = self.new_files().collect();
        if !self.rehearsal.exists(&self.objects.record.key()) {
            new_objects.push(&self.objects.record);
        }
        new_objects.extend(self.objects.secrets.iter().filter(|secret| !self.rehearsal.exists(&secret.key())));
        let mut problems = Vec::new();
        for kind in [Kind::ConfigMap, Kind::Secret] {
            let needed = new_objects.iter().filter(|object| object.kind == kind).count();
            problems.extend(quota::too_many_objects(quotas, kind, needed));
        }
        problems
    }

    async fn probe_refusal(&self) -> Result<Option<Failure>> {
        let request = &self.session.request;
        if request.probe == Probe::None && request.command.load().is_none() {
            return Ok(None);
        }
        let probe = self.rehearsal.pod(short_lived::probe(self.spec, "1", None));
        Ok(match self.rehearsal.judge(probe).await? {
            Verdict::Admitted(pod) => admission::redirected(&self.spec.seed, &pod),
            Verdict::Refused(failure) => Some(failure),
            Verdict::Unknown => None,
        })
    }

    /// What a dry run cannot show, since the seed's namespace does not exist yet.
    fn unknowable(&self) -> Option<Problem> {
        let stand_in = &self.observed.stand_in;
        if stand_in.unlike.is_none() && self.session.request.dry_run && !self.rehearsal.has_namespace() {
            self.session.events.warning(format!(
                "you may not list webhooks and policies, so this shows only those that apply to the namespace {}",
                stand_in.namespace
            ));
        }
        admission::unknowable(&self.spec.seed, stand_in.unlike.as_ref()?)
    }

    /// Admission may change the seed's pod instead of refusing it: give it a disk limit, other images or more
    /// containers, or force a pull of its carrier.
    async fn imposed(&self) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        let Some(template) = self.objects.template() else { return Ok(problems) };
        let running = &self.observed.running;
        let old_template = running.finished_spec().and_then(|old| plan::objects(old).template());
        let is_new = !running.has_pod_of(&self.objects.revision) || old_template.as_ref() != Some(&template);
        let pod: Pod = match self.rehearsal.judge(self.rehearsal.pod_of(&template)).await? {
            Verdict::Admitted(pod) => pod,
            // No route has a plainer pod than this one.
            Verdict::Refused(failure)
                if is_new && !self.spec.is_pinned() && failure.refusal() == Some(Refusal::Policy) =>
            {
                return Ok(vec![*failure.problem]);
            }
            Verdict::Refused(_) | Verdict::Unknown => return Ok(problems),
        };
        if pod.container().is_some_and(|container| container.image_pull_policy.as_deref() == Some("Always")) {
            self.session
                .events
                .warning(format!("the node will have to pull the carrier {}. {FORCED_PULL}", pod.carrier()));
        }
        // A new namespace will not have its stand-in's LimitRange, and the user's own limit is already checked.
        if self.rehearsal.has_namespace()
            && !self.spec.storage.has_volumes()
            && !self.spec.settings.policy.limits.contains_key(limits::DISK)
            && let Some(limit) = pod.limit(limits::DISK)
        {
            problems.extend(limits::disk_problem(limit, self.content.blob_sizes.clone()));
        }
        if self.session.request.dry_run && is_new {
            problems.extend(admission::absent_images(&self.spec.seed, &pod, self.observed.known_nodes()));
        }
        Ok(problems)
    }

    /// A NodePort captures loopback traffic, so somebody else's rules out relays on that port too.
    async fn taken_node_port(&self) -> Result<Option<Problem>> {
        let port = self.spec.port;
        let running = &self.observed.running;
        let is_ours = running.service.as_ref().and_then(node_port) == Some(port)
            || port::reserved(&self.spec.seed, running) == Some(port);
        if is_ours || checks::port_clash(&self.observed.other_seeds, port).is_some() {
            return Ok(None);
        }
        let trial = Object::from(&port_trial(ObjectSettings::of(self.spec), port));
        let refusals = self.rehearsal.refusals(vec![trial]).await?;
        if !refusals.iter().any(|failure| failure.fault == Fault::Refused(Refusal::PortTaken)) {
            return Ok(None);
        }
        Ok(Some(Problem::new(format!("port {port} is already allocated to another Service")).hint(checks::OTHER_PORT)))
    }

    /// A disk that is known to be too small, or why admission rules out the spec's volumes.
    pub async fn storage_obstacle(&self) -> Result<Option<Failure>> {
        let Self { session, content, observed, spec, objects, .. } = self;
        let is_in_place = observed.running.finished().is_some_and(|old| old.revision == objects.revision);
        let forecast = Forecast { spec, content, observed, is_in_place, is_dry_run: session.request.dry_run };
        if let Some(shortage) = forecast.shortage() {
            return Ok(Some(shortage));
        }
        let mut samples = Vec::new();
        if observed.running.volumes.is_empty() {
            samples.extend(objects.volumes.iter().take(Role::BOTH.len()).cloned());
        }
        samples.extend(objects.claims.first().cloned());
        let refusals = self.rehearsal.refusals(samples).await?;
        Ok(refusals.into_iter().next().map(|failure| Failure { fault: Fault::Storage, ..failure }))
    }

    /// Whether relays that are not critical yet may become so. Some clusters keep that class for `kube-system`.
    pub async fn admits_critical_relays(&self) -> Result<bool> {
        let Some(template) = access::sample_of_a_critical_relay(self.spec) else { return Ok(false) };
        let verdict = self.rehearsal.judge::<IgnoredAny>(self.rehearsal.pod_of(&template)).await?;
        Ok(matches!(verdict, Verdict::Admitted(_)))
    }

    /// Why admission rules out the spec's route, if it does.
    pub async fn route_refusal(&self) -> Result<Option<Failure>> {
        let objects = &self.objects;
        let relay = objects.relays.first().map(|relay| Object::from(&relay.daemon_set));
        let new_relay = relay.filter(|relay| !self.rehearsal.exists(&relay.key()));
        if new_relay.is_some()
            && let Some(refusal) = self.rehearsal.new_namespace_refusal()
        {
            return Ok(Some(refusal.of_exposure()));
        }
        // Pod Security and quotas judge only pods, not what makes them.
        let is_started = !self.spec.is_pinned()
            && objects.workloads.iter().all(|workload| self.session.log.is_checked(&workload.key()));
        let mut templates = Vec::new();
        if !is_started && !self.observed.running.has_pod_of(&objects.revision) {
            templates.extend(objects.template());
        }
        templates.extend(new_relay.as_ref().and_then(Object::template));
        let mut samples: Vec<Object> = templates.iter().map(|template| self.rehearsal.pod_of(template)).collect();
        samples.extend(objects.workloads.first().cloned());
        samples.extend(objects.service.clone());
        samples.extend(objects.network_policy.clone());
        samples.extend(new_relay);

        let mut refusals = self.rehearsal.refusals(samples).await?;
        refusals.retain(|failure| failure.fault != Fault::Refused(Refusal::PortTaken));
        refusals.sort_by_key(|failure| failure.fault != Fault::Refused(Refusal::PodSecurity));
        let joined = refusals
            .into_iter()
            .reduce(|first, other| Failure::new(first.fault, first.problem.including(*other.problem)));
        Ok(joined.map(Failure::of_exposure))
    }
}
