//! Brings a seed up, for `up` and `load`: preflight, and then one spec after another until a node has pulled.

use super::k8s::{Kind, PodState, Refusal};
use super::model::options::Via;
use super::model::{Component, Failure, Fault, Inputs, OwnPod, Result, SeedSpec, record};
use super::objects::{Settings, objects, relay_prefix, sendable};
use super::plan::{self, Tried, checks, limits};
use super::session::{Phase, Session};
use super::steps::mirror::Mirrored;
use super::steps::preflight::Preflight;
use super::steps::relays::Wanted;
use super::steps::stream::{Allowance, Stream};
use super::steps::{Payload, claim, expose, mirror, open, prove, relays, start, upload, wait};
use super::survey;
use crate::problem::{Problem, refuse_for};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;

const ANSWER_PATIENCE: Duration = Duration::from_secs(15);

/// What has been seen to work. A dry run has seen nothing.
#[derive(Default)]
pub struct Proof {
    /// The nodes that have pulled from the seed.
    pub nodes: Vec<String>,
    pub mirrored: Mirrored,
}

/// Only an `up` passes the point of no return. A `load` leaves its seed unfinished, to be undone.
pub async fn bring_up(session: &Session, inputs: &mut Inputs, payload: &mut Payload) -> Result<(SeedSpec, Proof)> {
    let (events, mut tried) = (&session.events, Tried::default());
    let problems = open::open(session, inputs, &mut tried).await?;
    checks::warnings(inputs).into_iter().for_each(|warning| events.warning(warning));
    let mut spec = preflight(session, inputs, payload, &mut tried, problems).await?;
    if inputs.options.dry_run {
        return Ok((spec, Proof::default()));
    }
    mirror::refuse_a_node_port(session, &spec, inputs.running.ledger.as_ref()).await?;

    let (allowance, mut admitted) = (Allowance::new(&payload.images), spec.exposure);
    loop {
        let refusal = if spec.exposure == admitted {
            None
        } else {
            Preflight { session, inputs, spec: &spec }.exposure().await?
        };
        let failure = match refusal {
            Some(refusal) => refusal,
            None => {
                admitted = spec.exposure;
                let attempt = Attempt { session, inputs, payload, tried: &tried, allowance: &allowance };
                match Box::pin(attempt.run(&mut spec)).await {
                    Ok(proof) => return Ok((spec, proof)),
                    Err(failure) if session.phase() != Phase::Reversible => return Err(failure),
                    Err(failure) => failure,
                }
            }
        };
        events.failed();
        let remark = plan::remark(&spec, &failure).filter(|_| spec.exposure == admitted);
        let next = plan::next(&spec, failure, inputs, &mut tried)?;
        remark.into_iter().for_each(|remark| events.note(remark));
        spec = payload.attach(next, inputs, &tried, events).await?;
    }
}

/// Fails with `problems` and all others that it can find, or gives the first spec that admission allows.
async fn preflight(
    session: &Session,
    inputs: &Inputs,
    payload: &mut Payload,
    tried: &mut Tried,
    mut problems: Vec<Problem>,
) -> Result<SeedSpec> {
    let first = async { payload.attach(plan::resolve(inputs, tried)?, inputs, tried, &session.events).await };
    let first = match first.await {
        Ok(spec) => spec,
        Err(failure) => return Err(Problem::all(problems, *failure.problem).into()),
    };
    problems.extend(limits::problems(&first, &inputs.content.blob_sizes));
    let claimed = async { if session.log.has_begun() { claim::claim(session, &first).await } else { Ok(None) } };
    let admitted = async {
        let mut spec = first.clone();
        while let Some(refusal) = (Preflight { session, inputs, spec: &spec }).exposure().await? {
            match plan::next(&spec, refusal, inputs, tried) {
                Ok(next) => spec = SeedSpec { chunks: spec.chunks, ..next },
                Err(none_left) => return Ok(Err(*none_left.problem)),
            }
        }
        Ok(Ok(spec))
    };
    let checks = Preflight { session, inputs, spec: &first };
    let (clash, common, of_mirror, admitted) = tokio::try_join!(claimed, checks.common(), checks.mirror(), admitted)?;
    problems.extend(clash.into_iter().chain(common).chain(of_mirror));
    let spec = admitted.map_err(|none_left| Problem::all(problems.clone(), none_left))?;
    refuse_for(problems)?;
    Ok(spec)
}

/// What one try of one spec works with.
struct Attempt<'a> {
    session: &'a Session,
    inputs: &'a Inputs,
    payload: &'a Payload,
    tried: &'a Tried,
    allowance: &'a Allowance,
}

impl Attempt<'_> {
    async fn run(&self, spec: &mut SeedSpec) -> Result<Proof> {
        let Self { session, inputs, payload, allowance, .. } = *self;
        let (planned, running, rights) = (objects(spec), &inputs.running, &inputs.facts.rights);
        let is_same_pod = running.finished().is_some_and(|old| old.revision == planned.revision());
        let serves =
            running.pod().is_some_and(|pod| pod.is_ready() && !pod.node().is_some_and(|node| session.is_dead(node)));
        // Pulls stay with this one until the new pod has all that it needs.
        let predecessor = running.finished().filter(|_| serves && !is_same_pod);

        self.discard_pulls().await?;
        match predecessor {
            Some(old) => expose::keep_on_old(session, old).await?,
            None => expose::switch(session, spec, rights).await?,
        }
        upload::injectors(session, payload, Settings::of(spec), [spec.placement.arch]).await?;
        upload::chunks(session, payload, &planned.payload).await?;
        let pod = start::start(session, spec, &planned, running).await?;
        let mut stream = (spec.via == Via::Stream).then(|| Stream::new(session, &pod, &payload.images, allowance));

        // A pinned pod listens only once it is full.
        let needs_content = predecessor.is_some() || (spec.is_pinned() && !pod.is_ready());
        if let Some(stream) = stream.as_mut().filter(|_| needs_content) {
            allowance.lift();
            stream.fill().await?;
            if is_same_pod {
                return self.commit_and_verify(spec, &pod, Some(stream), true).await;
            }
            stream.commit().await?;
        }
        if predecessor.is_some() {
            start::ready(session, &pod).await?;
            expose::switch(session, spec, rights).await?;
        }

        let fill = async { if let Some(stream) = &mut stream { stream.fill().await } else { Ok(()) } };
        match tokio::try_join!(Box::pin(self.verify(spec, &pod)), fill) {
            Ok((proof, ())) => self.commit(spec, &pod, stream.as_mut(), is_same_pod).await.map(|()| proof),
            Err(failure) if predecessor.is_some() && failure.refusal() == Some(Refusal::OverQuota) => {
                session.events.failed();
                session.events.note("The quota has no room for the proof beside the old pod, so that goes first");
                self.commit_and_verify(spec, &pod, stream.as_mut(), false).await
            }
            Err(failure) => Err(failure),
        }
    }

    /// Those of a killed run, or of an attempt that was cut short, would count against a quota.
    async fn discard_pulls(&self) -> Result<()> {
        let (log, writers) = (&self.session.log, format!("{}-writer-", self.session.seed.name));
        for key in log.existing(Kind::Pod).iter().filter(|key| !key.name.starts_with(&writers)) {
            log.discard(key, None).await?;
        }
        Ok(())
    }

    /// Starts what leads from the nodes to the pod, and has a node pull through it.
    async fn verify(&self, spec: &SeedSpec, pod: &Pod) -> Result<Proof> {
        let Self { session, inputs, payload, tried, allowance } = *self;
        let objects = objects(spec);
        if !pod.is_ready() {
            start::ready(session, pod).await?;
        }
        let wanted = Wanted { relays: &objects.relays, prefix: relay_prefix(&spec.seed), title: "relays" };
        relays::start(session, payload, spec, inputs.facts.nodes.as_deref(), wanted).await?;
        let nodes = prove::prove(session, spec, inputs, tried, objects.revision(), pod.node()).await?;
        let mirrored = mirror::start(session, payload, spec, inputs).await?;
        allowance.lift();
        Ok(Proof { nodes, mirrored })
    }

    /// Makes the new seed the seed.
    async fn commit(
        &self,
        spec: &SeedSpec,
        pod: &Pod,
        stream: Option<&mut Stream<'_>>,
        is_same_pod: bool,
    ) -> Result<()> {
        let (session, deployment) = (self.session, objects(spec).deployment);
        let record = async { session.log.apply(&sendable(spec, &deployment)).await.map(drop) };
        if let Some(stream) = stream {
            // The pod that serves drops its old images at the stream's commit, so that is the point of no return.
            if is_same_pod {
                record.await?;
                let answer = async { survey::ask(&session.api, pod, spec, ANSWER_PATIENCE).await.ok() };
                return session.commit(stream.commit(), async { Some(Some(answer.await?.index) == spec.index) }).await;
            }
            stream.commit().await?;
            start::ready(session, pod).await?;
        }
        if self.inputs.options.load.is_some() {
            return Ok(());
        }
        let live = async { session.api.get::<Deployment>(&spec.seed.name).await.ok() };
        session
            .commit(record, async { Some(live.await?.is_some_and(|live| record::is_same(&live, &deployment))) })
            .await
    }

    /// For where the proof cannot come first. If it then fails, the new seed stays.
    async fn commit_and_verify(
        &self,
        spec: &SeedSpec,
        pod: &Pod,
        stream: Option<&mut Stream<'_>>,
        is_same_pod: bool,
    ) -> Result<Proof> {
        self.commit(spec, pod, stream, is_same_pod).await?;
        let is_old = |other: &Pod| Component::Registry.includes(&other.metadata) && other.revision() != pod.revision();
        let verify = async {
            wait::gone(self.session, is_old, false).await?;
            self.verify(spec, pod).await
        };
        let interrupted = || Err(Failure::new(Fault::Interrupted, Problem::new("interrupted")));
        self.session.unless_interrupted(Box::pin(verify)).await.unwrap_or_else(interrupted)
    }
}
