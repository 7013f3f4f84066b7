//! A server-side dry run of a seed's objects: Pod Security, admission policies, quotas and limit ranges.

use super::checks;
use super::objects::{Objects, objects};
use crate::access::{self, port_trial};
use crate::model::{Failure, Fault, Inputs, OwnPod, Probe, Result, SeedSpec, node_port};
use crate::placement::limits;
use crate::pods::{FORCED_PULL, ObjectSettings, admission, short_lived};
use crate::run::{Rehearsal, Session, Verdict};
use crate::safeguards::port;
use crate::storage::Role;
use crate::survey::Doing;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use ociseed_base::Problem;
use ociseed_kube::{Filter, Key, Kind, Object, Refusal, unless_forbidden};

pub struct Preflight<'a> {
    session: &'a Session,
    inputs: &'a Inputs,
    spec: &'a SeedSpec,
    rehearsal: Rehearsal<'a>,
}

impl<'a> Preflight<'a> {
    pub fn new(session: &'a Session, inputs: &'a Inputs, spec: &'a SeedSpec) -> Self {
        Self { session, inputs, spec, rehearsal: Rehearsal { session, inputs, spec } }
    }

    /// What is in the way whichever the exposure.
    pub async fn common(&self) -> Result<Vec<Problem>> {
        let (objects, settings) = (objects(self.spec), ObjectSettings::of(self.spec));
        let files = objects.injectors.iter().chain(&objects.payload).map(|file| &file.object);
        let files = Vec::from_iter(files.filter(|file| !self.rehearsal.exists(&file.key())));
        let mut samples = Vec::from_iter(files.iter().take(2).copied().cloned());
        samples.extend([Object::from(&settings.account()), objects.record.clone()]);
        samples.extend(objects.secret.clone());
        samples.extend((!self.rehearsal.has_namespace()).then(|| Object::from(&settings.namespace())));
        let quotas = async {
            unless_forbidden(self.session.api.list::<ResourceQuota>(&Filter::default()).await).doing("list the quotas")
        };
        let (refusals, quotas, taken, imposed, of_probe) = tokio::try_join!(
            self.rehearsal.refusals(samples),
            quotas,
            self.taken_node_port(),
            self.imposed(&objects),
            self.probe()
        )?;

        let record = Some(&objects.record).filter(|own| !self.rehearsal.exists(&own.key()));
        let over_quota = [Kind::ConfigMap, Kind::Secret].into_iter().filter_map(|kind| {
            checks::object_quota(
                quotas.as_deref()?,
                kind,
                files.iter().copied().chain(record).filter(|file| file.kind == kind).count(),
            )
        });
        let refusals = refusals.into_iter().chain(of_probe).map(|failure| *failure.problem);
        Ok(refusals.chain(over_quota).chain(taken).chain(imposed).chain(self.unknowable()).collect())
    }

    async fn probe(&self) -> Result<Option<Failure>> {
        if self.inputs.options.probe == Probe::None && self.inputs.options.load().is_none() {
            return Ok(None);
        }
        Ok(match self.rehearsal.judge(self.rehearsal.pod(short_lived::probe(self.spec, "1", None))).await? {
            Verdict::Admitted(pod) => admission::redirected(&self.spec.seed, &pod),
            Verdict::Refused(failure) => Some(failure),
            Verdict::Unknown => None,
        })
    }

    fn unknowable(&self) -> Option<Problem> {
        let (seed, stand_in) = (&self.spec.seed, &self.inputs.facts.stand_in);
        if stand_in.unlike.is_none() && self.inputs.options.dry_run && !self.rehearsal.has_namespace() {
            self.session.events.warning(format!(
                "you may not list webhooks and policies, so this shows only those that apply to the namespace {}",
                stand_in.namespace
            ));
        }
        admission::unknowable(seed, stand_in.unlike.as_ref()?)
    }

    /// Admission may change the seed's pod instead of refusing it: give it a disk limit, other images or more
    /// containers, or force a pull of its carrier.
    async fn imposed(&self, objects: &Objects) -> Result<Vec<Problem>> {
        let Some(template) = &objects.template() else { return Ok(Vec::new()) };
        let old = self.inputs.running.finished().and_then(|old| super::objects(&old.spec).template());
        let is_new = !self.inputs.running.has_pod_of(&objects.revision) || old.as_ref() != Some(template);
        let pod: Pod = match self.rehearsal.judge(self.rehearsal.pod_of(template)).await? {
            Verdict::Admitted(pod) => pod,
            // No exposure has a plainer pod than this one.
            Verdict::Refused(failure)
                if is_new && !self.spec.is_pinned() && failure.refusal() == Some(Refusal::Policy) =>
            {
                return Ok(vec![*failure.problem]);
            }
            _ => return Ok(Vec::new()),
        };
        if pod.container().is_some_and(|container| container.image_pull_policy.as_deref() == Some("Always")) {
            self.session
                .events
                .warning(format!("the node will have to pull the carrier {}. {FORCED_PULL}", pod.carrier()));
        }
        // A new namespace will not have its stand-in's LimitRange, and the user's own limit is already checked.
        let is_imposed = self.rehearsal.has_namespace()
            && !self.spec.has_volumes()
            && !self.spec.settings.policy.limits.contains_key(limits::DISK);
        let limit = pod.limit(limits::DISK).filter(|_| is_imposed);
        let mut problems =
            Vec::from_iter(limit.and_then(|limit| limits::disk_problem(limit, self.inputs.content.blob_sizes.clone())));
        if self.inputs.options.dry_run && is_new {
            problems.extend(admission::absent_images(&self.spec.seed, &pod, self.inputs.facts.known_nodes()));
        }
        Ok(problems)
    }

    /// A NodePort captures loopback traffic, so somebody else's rules out relays on that port too.
    async fn taken_node_port(&self) -> Result<Option<Problem>> {
        let (port, Inputs { running, facts, .. }) = (self.spec.port, self.inputs);
        if running.service.as_ref().and_then(node_port) == Some(port)
            || port::reserved(&self.spec.seed, running) == Some(port)
            || checks::port_clash(&facts.other_seeds, port).is_some()
        {
            return Ok(None);
        }
        let refusals =
            self.rehearsal.refusals(vec![Object::from(&port_trial(ObjectSettings::of(self.spec), port))]).await?;
        let problem =
            Problem::new(format!("port {port} is already allocated to another Service")).hint(checks::OTHER_PORT);
        Ok(refusals.iter().any(|failure| failure.fault == Fault::Refused(Refusal::PortTaken)).then_some(problem))
    }

    /// Why admission rules out the spec's volumes, if it does.
    pub async fn storage(&self) -> Result<Option<Failure>> {
        let Objects { volumes, claims, .. } = objects(self.spec);
        let volumes = volumes.into_iter().take(Role::BOTH.len()).filter(|_| self.inputs.running.volumes.is_empty());
        let refusals = self.rehearsal.refusals(volumes.chain(claims.into_iter().take(1)).collect()).await?;
        Ok(refusals.into_iter().next().map(|failure| Failure { fault: Fault::Storage, ..failure }))
    }

    /// Why admission rules out the spec's exposure, if it does.
    pub async fn exposure(&self) -> Result<Option<Failure>> {
        let objects = objects(self.spec);
        let relay = objects
            .relays
            .first()
            .map(|relay| &relay.daemon_set)
            .filter(|relay| !self.rehearsal.exists(&Key::of(*relay)));
        if let Some(refusal) = relay.and(self.new_namespace_refusal()) {
            return Ok(Some(refusal.of_exposure()));
        }
        // Pod Security and quotas judge only pods, not what makes them.
        let is_started =
            objects.workloads.iter().all(|own| self.session.log.is_checked(&own.key())) && !self.spec.is_pinned();
        let own = objects.template().filter(|_| !self.inputs.running.has_pod_of(&objects.revision) && !is_started);
        let templates = own.iter().chain(relay.and_then(|relay| Some(&relay.spec.as_ref()?.template)));
        let mut samples = Vec::from_iter(templates.map(|template| self.rehearsal.pod_of(template)));
        samples
            .extend(objects.workloads.iter().take(1).chain(&objects.service).chain(&objects.network_policy).cloned());
        samples.extend(relay.map(Object::from));

        let mut refusals = self.rehearsal.refusals(samples).await?;
        refusals.retain(|failure| failure.fault != Fault::Refused(Refusal::PortTaken));
        refusals.sort_by_key(|failure| failure.fault != Fault::Refused(Refusal::PodSecurity));
        let all = refusals
            .into_iter()
            .reduce(|first, other| Failure::new(first.fault, first.problem.including(*other.problem)));
        Ok(all.map(Failure::of_exposure))
    }

    fn new_namespace_refusal(&self) -> Option<Failure> {
        access::new_namespace_refusal(&self.inputs.options).filter(|_| !self.rehearsal.has_namespace())
    }
}
