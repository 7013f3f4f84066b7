//! A server-side dry run of a seed's objects: Pod Security, admission policies, quotas and limit ranges.

use super::claim;
use crate::cluster::api::{Cause, Filter, unless_forbidden};
use crate::cluster::k8s::{Key, Kind, Object, Refusal};
use crate::cluster::model::options::Probe;
use crate::cluster::model::rights::Purpose;
use crate::cluster::model::spec::node_port;
use crate::cluster::model::{Failure, Fault, Inputs, OwnPod, Result, SeedSpec};
use crate::cluster::objects::short_lived::{self, Target};
use crate::cluster::objects::{Objects, Settings, objects, port_trial};
use crate::cluster::plan::diagnose::FORCED_PULL;
use crate::cluster::plan::{self, checks, limits, mirror};
use crate::cluster::session::Session;
use crate::cluster::survey::Doing;
use crate::problem::Problem;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, ResourceQuota};
use serde::de::{DeserializeOwned, IgnoredAny};

/// Where objects are tried while their own namespace does not exist.
const STAND_IN: &str = "default";

pub struct Preflight<'a> {
    pub session: &'a Session,
    pub inputs: &'a Inputs,
    pub spec: &'a SeedSpec,
}

enum Verdict<T> {
    /// As admission would change it.
    Admitted(T),
    Refused(Failure),
    /// The object exists, or the objection is only to the dry run.
    Unknown,
}

impl Preflight<'_> {
    /// What is in the way whichever the exposure.
    pub async fn common(&self) -> Result<Vec<Problem>> {
        let (objects, settings) = (objects(self.spec), Settings::of(self.spec));
        let files = objects.injectors.iter().chain(&objects.payload).map(|file| &file.object);
        let files = Vec::from_iter(files.filter(|file| !self.exists(&file.key())));
        let mut samples = Vec::from_iter(files.iter().take(2).copied().cloned());
        samples.extend([Object::from(&settings.account())].into_iter().chain(objects.wanted.clone()));
        samples.extend((!self.has_namespace()).then(|| Object::from(&settings.namespace())));
        samples.extend(
            (self.inputs.options.probe != Probe::None).then(|| self.pod(short_lived::probe(self.spec, "1", None))),
        );
        let quotas = async {
            unless_forbidden(self.session.api.list::<ResourceQuota>(&Filter::default()).await).doing("list the quotas")
        };
        let (refusals, quotas, taken, imposed) =
            tokio::try_join!(self.refusals(samples), quotas, self.taken_node_port(), self.imposed(&objects))?;

        let wanted = objects.wanted.as_ref().filter(|own| !self.exists(&own.key()));
        let over_quota = [Kind::ConfigMap, Kind::Secret].into_iter().filter_map(|kind| {
            checks::object_quota(
                quotas.as_deref()?,
                kind,
                files.iter().copied().chain(wanted).filter(|file| file.kind == kind).count(),
            )
        });
        Ok(refusals.into_iter().map(|failure| *failure.problem).chain(over_quota).chain(taken).chain(imposed).collect())
    }

    /// Admission may change the seed's pod instead of refusing it: give it a disk limit, or force a pull of its carrier.
    async fn imposed(&self, objects: &Objects) -> Result<Option<Problem>> {
        let Some(template) = objects.deployment.spec.as_ref().map(|spec| &spec.template) else { return Ok(None) };
        let Verdict::Admitted::<Pod>(pod) = self.judge(self.pod_of(template)).await? else { return Ok(None) };
        if pod.container().is_some_and(|container| container.image_pull_policy.as_deref() == Some("Always")) {
            self.session
                .events
                .warning(format!("the node will have to pull the carrier {}. {FORCED_PULL}", pod.carrier()));
        }
        // A new namespace will not have its stand-in's LimitRange, and the user's own limit is already checked.
        let is_imposed = self.has_namespace() && !self.spec.policy.limits.contains_key(limits::DISK);
        let limit = pod.limit(limits::DISK).filter(|_| is_imposed);
        Ok(limit.and_then(|limit| limits::disk_problem(limit, self.inputs.content.blob_sizes.clone())))
    }

    /// A NodePort captures loopback traffic, so somebody else's rules out relays on that port too.
    async fn taken_node_port(&self) -> Result<Option<Problem>> {
        let (port, Inputs { running, facts, .. }) = (self.spec.port, self.inputs);
        if running.service.as_ref().and_then(node_port) == Some(port)
            || checks::port_clash(&facts.other_seeds, port).is_some()
        {
            return Ok(None);
        }
        let refusals = self.refusals(vec![Object::from(&port_trial(Settings::of(self.spec), port))]).await?;
        let problem =
            Problem::new(format!("port {port} is already allocated to another Service")).hint(checks::OTHER_PORT);
        Ok(refusals.iter().any(|failure| failure.fault == Fault::Refused(Refusal::PortTaken)).then_some(problem))
    }

    /// Why admission rules out the spec's exposure, if it does.
    pub async fn exposure(&self) -> Result<Option<Failure>> {
        let objects = objects(self.spec);
        let relay =
            objects.relays.first().map(|relay| &relay.daemon_set).filter(|relay| !self.exists(&Key::of(*relay)));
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
        let mut samples = Vec::from_iter(templates.map(|template| self.pod_of(template)));
        samples.push(Object::from(&objects.deployment));
        samples.extend(relay.map(Object::from).into_iter().chain(objects.service.iter().map(Object::from)));
        samples.extend(
            objects
                .network_policy
                .iter()
                .map(Object::from)
                .filter(|_| self.inputs.facts.rights.allow(Purpose::NetworkPolicy)),
        );

        let mut refusals = self.refusals(samples).await?;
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
        let (ledger, _) = mirror::ledger(self.spec, asked, inputs, |_| true);
        let mut problems = mirror::problems(self.spec, &ledger, inputs);
        problems.extend(claim::other_mirror(self.session, self.spec).await?);
        let Some((node, entry)) = ledger.nodes.first_key_value() else { return Ok(problems) };
        let writer = short_lived::writer(
            Settings::of(self.spec),
            &ledger,
            entry,
            Target::among(inputs.facts.known_nodes(), node),
            true,
        );
        let refusals = match self.new_namespace_refusal() {
            Some(refusal) => vec![refusal],
            None => self.refusals(vec![self.pod(writer)]).await?,
        };
        problems.extend(refusals.into_iter().map(|Failure { fault, problem, .. }| {
            let all = Problem::new("--mirror needs pods that may use the host network and one folder of the node")
                .including(*problem);
            if fault == Fault::Refused(Refusal::PodSecurity) {
                all.hint(plan::how_to_allow_the_host(inputs))
            } else {
                all
            }
        }));
        Ok(problems)
    }

    /// Each distinct one once.
    async fn refusals(&self, samples: Vec<Object>) -> Result<Vec<Failure>> {
        let mut refusals = Vec::new();
        for verdict in try_join_all(samples.into_iter().map(|sample| self.judge::<IgnoredAny>(sample))).await? {
            if let Verdict::Refused(failure) = verdict
                && !refusals.contains(&failure)
            {
                refusals.push(failure);
            }
        }
        Ok(refusals)
    }

    async fn judge<T: DeserializeOwned>(&self, sample: Object) -> Result<Verdict<T>> {
        use Refusal::*;
        let (key, api) = (sample.key(), &self.session.api);
        if self.exists(&key) {
            return Ok(Verdict::Unknown);
        }
        let is_stand_in = !self.has_namespace();
        let api = if is_stand_in { &api.in_namespace(STAND_IN) } else { api };
        let error = match api.dry_run(sample).await {
            Ok(admitted) => return Ok(Verdict::Admitted(admitted)),
            Err(error) => error,
        };
        match error.cause {
            // The check of permissions has already told of these.
            Cause::Refused(Permission | NoServiceAccount) => Ok(Verdict::Unknown),
            Cause::Conflict | Cause::Refused(OverQuota | UnstatedAmounts | LimitRange | PodSecurity) if is_stand_in => {
                Ok(Verdict::Unknown)
            }
            Cause::Conflict => {
                Ok(Verdict::Refused(Failure::new(Fault::Refused(Other), self.spec.seed.name_clash(&key))))
            }
            Cause::Refused(_) => Ok(Verdict::Refused(error.into())),
            _ => Err(error).doing(format!("try out {key}")),
        }
    }

    fn pod_of(&self, template: &PodTemplateSpec) -> Object {
        self.pod(short_lived::pod(Settings::of(self.spec), "rehearsal", template.clone()))
    }

    /// Refusals quote the name, so one name lets equal refusals be told once.
    fn pod(&self, mut pod: Pod) -> Object {
        pod.metadata.name = Some(format!("{}-rehearsal", self.spec.seed.name));
        if !self.exists(&Key::new(Kind::ServiceAccount, &self.spec.seed.name)) {
            pod.spec.get_or_insert_default().service_account_name = Some("default".into());
        }
        Object::from(&pod)
    }

    fn exists(&self, key: &Key) -> bool {
        self.inputs.running.inventory.objects.contains_key(key) || self.session.log.exists(key)
    }

    fn has_namespace(&self) -> bool {
        self.session.log.has_begun() || !self.inputs.facts.lacks_namespace()
    }

    fn new_namespace_refusal(&self) -> Option<Failure> {
        plan::new_namespace_refusal(&self.inputs.options).filter(|_| !self.has_namespace())
    }
}
