//! A server-side dry run of a seed's objects: Pod Security, admission policies, quotas and limit ranges.

use super::claim;
use super::rehearsal::{Rehearsal, Verdict};
use crate::cluster::api::{Filter, unless_forbidden};
use crate::cluster::k8s::{Key, Kind, Object, Refusal};
use crate::cluster::model::options::Probe;
use crate::cluster::model::rights::Purpose;
use crate::cluster::model::spec::node_port;
use crate::cluster::model::{Failure, Fault, Inputs, OwnPod, Result, SeedSpec};
use crate::cluster::objects::short_lived::{self, Target};
use crate::cluster::objects::{Objects, Settings, objects, port_trial};
use crate::cluster::plan::diagnose::FORCED_PULL;
use crate::cluster::plan::{self, admission, checks, limits, mirror};
use crate::cluster::session::Session;
use crate::cluster::survey::Doing;
use crate::problem::Problem;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};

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
        let (objects, settings) = (objects(self.spec), Settings::of(self.spec));
        let files = objects.injectors.iter().chain(&objects.payload).map(|file| &file.object);
        let files = Vec::from_iter(files.filter(|file| !self.rehearsal.exists(&file.key())));
        let mut samples = Vec::from_iter(files.iter().take(2).copied().cloned());
        samples.extend([Object::from(&settings.account())].into_iter().chain(objects.wanted.clone()));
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

        let wanted = objects.wanted.as_ref().filter(|own| !self.rehearsal.exists(&own.key()));
        let over_quota = [Kind::ConfigMap, Kind::Secret].into_iter().filter_map(|kind| {
            checks::object_quota(
                quotas.as_deref()?,
                kind,
                files.iter().copied().chain(wanted).filter(|file| file.kind == kind).count(),
            )
        });
        let refusals = refusals.into_iter().chain(of_probe).map(|failure| *failure.problem);
        Ok(refusals.chain(over_quota).chain(taken).chain(imposed).chain(self.unknowable()).collect())
    }

    async fn probe(&self) -> Result<Option<Failure>> {
        if self.inputs.options.probe == Probe::None && self.inputs.options.load.is_none() {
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
        let Some(template) = objects.deployment.spec.as_ref().map(|spec| &spec.template) else { return Ok(Vec::new()) };
        let is_new = !self.inputs.running.has_pod_of(objects.revision());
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
        let is_imposed = self.rehearsal.has_namespace() && !self.spec.policy.limits.contains_key(limits::DISK);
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
            || checks::port_clash(&facts.other_seeds, port).is_some()
        {
            return Ok(None);
        }
        let refusals = self.rehearsal.refusals(vec![Object::from(&port_trial(Settings::of(self.spec), port))]).await?;
        let problem =
            Problem::new(format!("port {port} is already allocated to another Service")).hint(checks::OTHER_PORT);
        Ok(refusals.iter().any(|failure| failure.fault == Fault::Refused(Refusal::PortTaken)).then_some(problem))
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
        let own = objects.deployment.spec.as_ref().filter(|_| !self.inputs.running.has_pod_of(objects.revision()));
        let own = own.filter(|_| !self.session.log.is_checked(&Key::of(&objects.deployment)) || self.spec.is_pinned());
        let templates = own
            .map(|spec| &spec.template)
            .into_iter()
            .chain(relay.and_then(|relay| Some(&relay.spec.as_ref()?.template)));
        let mut samples = Vec::from_iter(templates.map(|template| self.rehearsal.pod_of(template)));
        samples.push(Object::from(&objects.deployment));
        samples.extend(relay.map(Object::from).into_iter().chain(objects.service.iter().map(Object::from)));
        samples.extend(
            objects
                .network_policy
                .iter()
                .map(Object::from)
                .filter(|_| self.inputs.facts.rights.allow(Purpose::NetworkPolicy)),
        );

        let mut refusals = self.rehearsal.refusals(samples).await?;
        refusals.retain(|failure| failure.fault != Fault::Refused(Refusal::PortTaken));
        refusals.sort_by_key(|failure| failure.fault != Fault::Refused(Refusal::PodSecurity));
        let all = refusals
            .into_iter()
            .reduce(|first, other| Failure::new(first.fault, first.problem.including(*other.problem)));
        Ok(all.map(Failure::of_exposure))
    }

    /// What is in the way of `--mirror`.
    pub async fn mirror(&self) -> Result<Vec<Problem>> {
        let (Some(asked), inputs) = (&self.spec.mirror, self.inputs) else { return Ok(Vec::new()) };
        let (ledger, left_out) = mirror::ledger(self.spec, asked, inputs, |_| true);
        let mut problems = mirror::problems(self.spec, &ledger, &left_out, inputs);
        problems.extend(claim::other_mirror(self.session, self.spec).await?);
        // A writer needs all that a relay does, so a relay is tried only where there is no writer.
        let sample = match (ledger.nodes.first_key_value(), objects(self.spec).mirror_relays.first()) {
            (Some((node, entry)), _) => {
                let target = Target::among(inputs.facts.known_nodes(), node);
                Some(self.rehearsal.pod(short_lived::writer(Settings::of(self.spec), &ledger, entry, target, true)))
            }
            (None, relay) => {
                relay.and_then(|relay| Some(self.rehearsal.pod_of(&relay.daemon_set.spec.as_ref()?.template)))
            }
        };
        let refusals = match self.new_namespace_refusal() {
            Some(refusal) => vec![refusal],
            None => self.rehearsal.refusals(Vec::from_iter(sample)).await?,
        };
        let folder = if asked.is_manual { "" } else { " and one folder of the node" };
        problems.extend(refusals.into_iter().map(|Failure { fault, problem, .. }| {
            let all =
                Problem::new(format!("--mirror needs pods that may use the host network{folder}")).including(*problem);
            if fault == Fault::Refused(Refusal::PodSecurity) {
                all.hint(plan::how_to_allow_the_host(inputs))
            } else {
                all
            }
        }));
        Ok(problems)
    }

    fn new_namespace_refusal(&self) -> Option<Failure> {
        plan::new_namespace_refusal(&self.inputs.options).filter(|_| !self.rehearsal.has_namespace())
    }
}
