//! One try of one spec: the order of its steps, and where among them the point of no return lies.

use crate::cluster::k8s::{Kind, PodState, Refusal};
use crate::cluster::model::options::{Probe, Via};
use crate::cluster::model::{Component, Failure, Fault, Inputs, OwnPod, Record, Result, SeedSpec, record};
use crate::cluster::objects::{Settings, objects, relay_prefix, sendable, wanted};
use crate::cluster::plan::{Tried, replicas};
use crate::cluster::session::Session;
use crate::cluster::steps::allowance::Allowance;
use crate::cluster::steps::complete::Replicas;
use crate::cluster::steps::mirror::Mirrored;
use crate::cluster::steps::relays::Wanted;
use crate::cluster::steps::stream::{Delivery, Stream};
use crate::cluster::steps::{Payload, expose, mirror, prove, relays, spread, start, upload, wait};
use crate::problem::Problem;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use std::net::SocketAddr;

/// What has been seen to work. A dry run has seen nothing.
#[derive(Default)]
pub struct Proof {
    /// The nodes that have pulled from the seed.
    pub nodes: Vec<String>,
    pub mirrored: Mirrored,
    pub replicas: Replicas,
}

pub struct Attempt<'a> {
    pub session: &'a Session,
    pub inputs: &'a Inputs,
    pub payload: &'a Payload,
    pub tried: &'a Tried,
    pub allowance: &'a Allowance,
}

impl Attempt<'_> {
    pub async fn run(&self, spec: &mut SeedSpec) -> Result<Proof> {
        let Self { session, inputs, payload, tried, .. } = *self;
        let (planned, running) = (objects(spec), &inputs.running);
        let (revision, scale) = (planned.revision(), replicas::scale(spec, planned.revision(), inputs, tried));
        let is_same_pods = running.finished().is_some_and(|old| old.revision == revision && old.scale.is_some());
        let serving = running.pod().filter(|pod| pod.is_ready() && !session.is_stranded(pod));
        // Pulls stay with this one until the new pods have all that they need.
        let predecessor = running.finished().zip(serving).filter(|_| !is_same_pods);

        if inputs.options.is_repair && spec.via == Via::Stream && serving.is_none() {
            return Err(Failure::new(Fault::NoCopy, Problem::new("no replica is full")));
        }
        self.discard_pulls().await?;
        match predecessor {
            Some((old, _)) => expose::keep_on_old(session, old).await?,
            None => expose::switch(session, spec, &inputs.facts.rights).await?,
        }
        upload::injectors(session, payload, Settings::of(spec), [spec.placement.arch]).await?;
        upload::chunks(session, payload, &planned.payload).await?;
        // A pinned pod listens only once it is full.
        let is_blank = predecessor.is_none() && !spec.is_pinned();
        if spec.via == Via::Stream && !is_same_pods {
            session.log.apply(&wanted(spec, revision, is_blank)).await?;
        }
        let pod = start::start(session, spec, &planned, running, scale).await?;
        match predecessor {
            _ if spec.via == Via::Stream && is_same_pods => Box::pin(self.change_in_place(spec, pod, scale)).await,
            None if is_blank || spec.via != Via::Stream => Box::pin(self.prove_and_fill(spec, pod, scale)).await,
            _ => Box::pin(self.fill_and_prove(spec, pod, scale, predecessor)).await,
        }
    }

    /// Where no seed serves. A stream is proved while it travels.
    async fn prove_and_fill(&self, spec: &SeedSpec, pod: Pod, scale: u32) -> Result<Proof> {
        let mut stream = self.stream(spec, &pod, None);
        let stage = async { if let Some(stream) = &mut stream { stream.stage().await } else { Ok(()) } };
        let (proof, ()) = tokio::try_join!(Box::pin(self.verify(spec, &pod)), stage)?;
        // From here on, a replica that is still empty must stop taking pulls, even if this run is killed.
        self.tell_replicas(spec).await?;
        let replicas = self.fill(spec, &pod, stream, scale).await?;
        self.commit(spec, scale).await.map(|()| Proof { replicas, ..proof })
    }

    /// Where new pods must be full before any pull reaches them.
    async fn fill_and_prove(
        &self,
        spec: &mut SeedSpec,
        pod: Pod,
        scale: u32,
        old: Option<(&Record, &Pod)>,
    ) -> Result<Proof> {
        let peer =
            old.filter(|(old, _)| old.spec.index == spec.index).and_then(|(old, pod)| pod.address(old.spec.pod_port()));
        self.allowance.lift();
        let replicas = self.fill(spec, &pod, self.stream(spec, &pod, peer), scale).await?;
        if old.is_some() {
            expose::switch(self.session, spec, &self.inputs.facts.rights).await?;
        }
        let proof = match self.verify_or_refuse(spec, &pod, old.is_none()).await {
            Ok(proof) => self.commit(spec, scale).await.map(|()| proof)?,
            Err(failure) if old.is_some() && failure.refusal() == Some(Refusal::OverQuota) => {
                self.session.events.failed();
                self.session.events.note("The quota has no room for the proof beside the old pod, so that goes first");
                self.commit(spec, scale).await?;
                self.verify_committed(spec, &pod).await?
            }
            Err(failure) => return Err(failure),
        };
        Ok(Proof { replicas, ..proof })
    }

    /// Where the pods that serve get the stream. All have the new blobs before the commit, and switch over after it.
    async fn change_in_place(&self, spec: &SeedSpec, pod: Pod, scale: u32) -> Result<Proof> {
        let (session, planned) = (self.session, objects(spec));
        let (delivery, told) = (self.delivery(spec)?, wanted(spec, planned.revision(), false));
        let mut first = Stream::new(delivery, pod.clone(), None);
        // A pod that has lost its images is not ready, so nothing can be proved until it serves again.
        let verify = async { if pod.is_ready() { self.verify(spec, &pod).await.map(Some) } else { Ok(None) } };
        if !pod.is_ready() {
            self.allowance.lift();
        }
        let (proof, ()) = tokio::try_join!(Box::pin(verify), first.stage())?;
        let (others, obstacle) = start::others(session, spec, &pod, scale - 1).await?;
        let mut streams = spread::stage(delivery, spec, &pod, others).await?;
        streams.push(first);

        session.log.apply(&sendable(spec, &planned.deployment, scale)).await?;
        // From this request on, each replica switches by itself within a minute or so. Telling it is only quicker.
        let live = async { session.api.get_object(&told.key()).await.ok() };
        let has_happened = async { Some(live.await?.is_some_and(|live| told.is_met_by(&live))) };
        session.commit(async { session.log.apply(&told).await.map(drop) }, has_happened).await?;
        try_join_all(streams.iter_mut().map(Stream::serve)).await?;
        let pods = Vec::from_iter(streams.into_iter().map(|stream| stream.pod));
        start::ready(session, &pods).await?;

        let proof = if let Some(proof) = proof { proof } else { self.verify_committed(spec, &pod).await? };
        Ok(Proof { replicas: Replicas { scale, full: pods.len() as u32, obstacle }, ..proof })
    }

    fn delivery<'b>(&'b self, spec: &'b SeedSpec) -> Result<Delivery<'b>> {
        let index = spec.index.as_ref().ok_or(Problem::new("the seed has no images"))?;
        let images = (!self.inputs.options.is_repair).then_some(&*self.payload.images);
        Ok(Delivery { session: self.session, index, generation: spec.generation, images, allowance: self.allowance })
    }

    fn stream<'b>(&'b self, spec: &'b SeedSpec, pod: &Pod, peer: Option<SocketAddr>) -> Option<Stream<'b>> {
        let delivery = self.delivery(spec).ok().filter(|_| spec.via == Via::Stream)?;
        Some(Stream::new(delivery, pod.clone(), peer))
    }

    /// Returns when the new pods that can be had are full and ready.
    async fn fill(&self, spec: &SeedSpec, first: &Pod, stream: Option<Stream<'_>>, scale: u32) -> Result<Replicas> {
        let (session, is_stream) = (self.session, stream.is_some());
        if let Some(mut stream) = stream {
            stream.serve().await?;
        }
        let (mut pods, obstacle) = start::others(session, spec, first, scale - 1).await?;
        if is_stream {
            pods = spread::serve(self.delivery(spec)?, spec, first, pods).await?;
            pods.push(first.clone());
            start::ready(session, &pods).await?;
        }
        Ok(Replicas { scale, full: pods.len() as u32 + u32::from(!is_stream), obstacle })
    }

    /// Those of a killed run, or of an attempt that was cut short, would count against a quota.
    async fn discard_pulls(&self) -> Result<()> {
        let (log, writers) = (&self.session.log, format!("{}-writer-", self.session.seed.name));
        for key in log.existing(Kind::Pod).iter().filter(|key| !key.name.starts_with(&writers)) {
            log.discard(key, None).await?;
        }
        Ok(())
    }

    async fn verify(&self, spec: &SeedSpec, pod: &Pod) -> Result<Proof> {
        Box::pin(self.verify_or_refuse(spec, pod, true)).await
    }

    /// Starts what leads from the nodes to the pods, and has a node pull through it. Where a quota has no room for
    /// that beside a single pod, it `may_go_unproved`.
    async fn verify_or_refuse(&self, spec: &SeedSpec, pod: &Pod, may_go_unproved: bool) -> Result<Proof> {
        let Self { session, inputs, payload, tried, allowance } = *self;
        let objects = objects(spec);
        if !pod.is_ready() {
            start::ready(session, std::slice::from_ref(pod)).await?;
        }
        let wanted = Wanted { relays: &objects.relays, prefix: relay_prefix(&spec.seed), title: "relays" };
        relays::start(session, payload, spec, inputs.facts.nodes.as_deref(), wanted).await?;
        let is_optional = may_go_unproved
            && spec.replicas == 1
            && inputs.options.probe == Probe::One
            && inputs.options.load.is_none();
        let prove =
            async |may_mend| prove::prove(session, spec, inputs, tried, objects.revision(), pod.node(), may_mend).await;
        let mut mirrored = None;
        let mut proved = prove(spec.mirror.is_some()).await;
        // A mirror's settings also let the runtime reach the seed's own address.
        if spec.mirror.is_some() && proved.as_ref().is_err_and(|failure| failure.fault == Fault::Runtime) {
            session.events.failed();
            let started = mirrored.insert(mirror::start(session, payload, spec, inputs).await?);
            proved = match started.ledger.as_ref().is_some_and(|ledger| !ledger.unproved.is_empty()) {
                true => {
                    session.events.warning(
                        "no node has pulled from the seed yet, since its runtime needs the new settings first",
                    );
                    Ok(Vec::new())
                }
                false => prove(false).await,
            };
        }
        let nodes = match proved {
            Err(failure) if is_optional && failure.refusal() == Some(Refusal::OverQuota) => {
                session.events.failed();
                let why = failure.problem.message;
                session
                    .events
                    .warning(format!("no node has pulled from the seed, since there is no room for the proof: {why}"));
                Vec::new()
            }
            outcome => outcome?,
        };
        let mirrored =
            if let Some(own) = mirrored { own } else { mirror::start(session, payload, spec, inputs).await? };
        allowance.lift();
        Ok(Proof { nodes, mirrored, ..Default::default() })
    }

    /// Tells new streamed pods which index to serve, and where its other copies are.
    async fn tell_replicas(&self, spec: &SeedSpec) -> Result<()> {
        let Some(told) = objects(spec).wanted else { return Ok(()) };
        self.session.log.apply(&told).await.map(drop)
    }

    /// Makes the new pods the seed.
    async fn commit(&self, spec: &SeedSpec, scale: u32) -> Result<()> {
        let (session, planned) = (self.session, objects(spec));
        if !self.inputs.options.is_lasting() {
            return Ok(());
        }
        let record = async { session.log.apply(&sendable(spec, &planned.deployment, scale)).await.map(drop) };
        let live = async { session.api.get::<Deployment>(&spec.seed.name).await.ok() };
        let has_happened = async { Some(live.await?.is_some_and(|live| record::is_same(&live, &planned.deployment))) };
        session.commit(record, has_happened).await
    }

    /// For where the proof cannot come before the commit. If it fails, the new seed stays.
    async fn verify_committed(&self, spec: &SeedSpec, pod: &Pod) -> Result<Proof> {
        let is_old = |other: &Pod| Component::Registry.includes(&other.metadata) && other.revision() != pod.revision();
        let verify = async {
            wait::gone(self.session, is_old, false).await?;
            self.verify(spec, pod).await
        };
        let interrupted = || Err(Failure::new(Fault::Interrupted, Problem::new("interrupted")));
        self.session.unless_interrupted(Box::pin(verify)).await.unwrap_or_else(interrupted)
    }
}
