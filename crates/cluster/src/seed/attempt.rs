//! One try of one spec. Every seed takes the same steps: run the pods, stage the images, prove, commit, switch.

use super::converge::Converge;
use super::objects;
use super::objects::Objects;
use super::start::{self, Started};
use super::{finish, mend};
use crate::access::{admission, learn, prove};
use crate::gate::{Confirmed, Gate, Holding};
use crate::mirror::{self, Mirrored};
use crate::model::{
    Component, Failure, Fault, Medium, NodeAddresses, OwnPod, Probe, REVISION, Record, Result, Safeguard, SeedSpec,
    StoredSettings, Via,
};
use crate::placement::{Tried, replicas};
use crate::run::Session;
use crate::safeguards::port;
use crate::stream::{Allowance, Delivery, Fill, Goal};
use crate::survey::Doing;
use crate::{recovery, storage};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::{Interrupted, Problem};
use ociseed_kube::{Filter, PodState, Refusal};

/// What has been seen to work. A dry run has seen nothing.
#[derive(Default)]
pub struct Proof {
    /// The nodes that have pulled from the seed.
    pub nodes: Vec<String>,
    pub mirrored: Mirrored,
    /// Where nodes' pulls come from, if that had to be found out.
    pub learned: NodeAddresses,
    /// What has become of the port's reservation, if the proof has made the seed do without.
    pub reservation: Option<Safeguard>,
    /// How many replicas are full, and why the others are not.
    pub full: u32,
    pub obstacle: Option<Failure>,
    /// Lets the run erase the copies that the new seed does not keep. `None` while some image is damaged, since one of
    /// those may be its last good copy.
    pub erasure: Option<Confirmed>,
}

impl Proof {
    /// Has `spec` say what the proof has shown.
    fn enter_in(&self, spec: &mut SeedSpec) {
        admission::add_learned(spec, self.learned.clone());
        if let Some(reservation) = &self.reservation {
            spec.port_reservation = reservation.clone();
        }
    }
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub converge: Converge<'a>,
    pub gate: &'a Gate,
    pub tried: &'a Tried,
    pub allowance: &'a Allowance,
}

impl Attempt<'_> {
    pub async fn run(&self, spec: &mut SeedSpec) -> Result<Proof> {
        let Self { converge, gate, tried, allowance } = *self;
        let (Converge { session, inputs, payload }, objects) = (converge, objects(spec));
        let (old, has_sources) = (inputs.running.finished(), inputs.options.has_sources());
        if !has_sources && spec.medium() == Medium::Temporary && inputs.running.serving().next().is_none() {
            return Err(Failure::new(Fault::NoCopy, Problem::new("no replica is full")));
        }

        // Any other run changes nothing by the record's word before the replicas have greeted it.
        let is_repair = !has_sources && inputs.options.is_lasting();
        if is_repair || old.is_some_and(|old| old.is_reconstructed || old.revision != objects.revision) {
            Box::pin(recovery::ask_the_running(session, inputs, spec)).await?;
        }
        let checked = Box::pin(mend::mend(session, inputs, spec, &objects.revision)).await?;
        Box::pin(converge.pods(spec)).await?;
        let Started { mut pods, obstacle } = Box::pin(start::replicas(session, spec, inputs, tried, &objects)).await?;
        if spec.claims().is_some() {
            storage::await_growth(session, &pods).await?;
        }

        let delivery = Delivery {
            images: has_sources.then_some(&*payload.images),
            index_bytes: inputs.content.index_bytes.clone(),
            settings: Some(StoredSettings::of(spec).encode()),
            ..Delivery::new(session, spec, allowance)?
        };
        let streamed = if spec.via == Via::Stream { std::mem::take(&mut pods) } else { Vec::new() };
        let mut streams = Box::pin(Fill::greet(&delivery, streamed)).await?;
        Box::pin(recovery::check_greetings(session, inputs, spec, &objects.revision, &mut streams)).await?;
        Box::pin(recovery::check_chunks(session, inputs, spec, &pods)).await?;
        let mut fill = Box::pin(Fill::open(&delivery, spec, inputs, streams)).await?;
        if mend::must_verify_first(inputs, spec, &objects.revision) {
            fill.check_all_but(&checked);
        }
        // A first run's replicas take pulls while they are empty, so that a wrong node or exposure costs little upload.
        let is_blank = inputs.running.record.is_none() && !spec.is_pinned();
        pods.extend(if is_blank { fill.pods() } else { fill.serving(old.and_then(|old| old.spec.index.as_ref())) });
        let is_filled_first = pods.is_empty();
        if is_filled_first {
            // No pull can prove replicas that serve nothing, and no pull can be disturbed there either.
            allowance.lift();
            Box::pin(fill.spread(Goal::Served)).await?;
            pods = fill.pods();
        }

        start::ready(session, &pods).await?;
        let predecessor = converge.predecessor(&objects.revision);
        if let Some(old) = predecessor {
            Box::pin(converge.take_over(spec, &objects.revision, &old.spec)).await?;
        }
        port::reserve_for_the_proof(session, spec, inputs).await?;
        let node = pods.first().and_then(|pod| pod.node());
        let stage = async { if is_filled_first { Ok(()) } else { fill.spread(Goal::Staged).await } };
        let (proof, ()) = tokio::try_join!(
            Box::pin(self.prove(spec, &objects.revision, node, predecessor.is_some())),
            Box::pin(stage)
        )?;

        let mut full = if spec.via == Via::Stream { fill.pods() } else { pods.clone() };
        lower_the_count(session, spec, old, &full, obstacle.as_ref());
        if let Some(proof) = &proof {
            proof.enter_in(spec);
        }
        let is_whole = fill.is_whole();
        if !is_whole {
            mend::refuse_to_erase(inputs, spec, &objects.revision)?;
        }
        let (before, mut after) = Holding::before_and_after(inputs, spec);
        // On other volumes, only the replicas that this run has filled have the images.
        if spec.has_volumes() && old.is_some_and(|old| old.revision != objects.revision) {
            after.copies = Some(full.len() as u32);
        }
        let confirmed = gate.check(&before, &after).map_err(|loss| match &obstacle {
            Some(obstacle) => obstacle.clone().about("a replica cannot start").problem.including(loss),
            None => loss,
        })?;
        converge.record(spec, &confirmed).await?;
        let unswitched = Box::pin(fill.switch()).await;
        full.retain(|pod| unswitched.iter().all(|(other, _)| other.name() != pod.name()));
        report_the_unswitched(session, unswitched, full.is_empty())?;
        if is_blank && spec.via == Via::Stream {
            self.replace_the_empty(&objects.revision, &full).await?;
        }
        start::ready(session, &full).await?;

        let proof = if let Some(proof) = proof { proof } else { self.prove_alone(spec, &objects, node).await? };
        proof.enter_in(spec);
        Ok(Proof {
            full: spec.replicas.min(full.len() as u32),
            obstacle,
            erasure: is_whole.then_some(confirmed),
            ..proof
        })
    }

    /// A pod that has missed a first run's stream counts as ready until its kubelet shows it the new record. Its successor
    /// is ready only once it has filled itself.
    async fn replace_the_empty(&self, revision: &str, full: &[Pod]) -> Result<()> {
        let session = self.converge.session;
        let filter = Filter::labels(format!("{},{REVISION}={revision}", session.seed.selector_of(Component::Registry)));
        for pod in session.api.list::<Pod>(&filter).await.doing("list the seed's pods")? {
            if pod.is_acknowledged() && full.iter().all(|own| own.metadata.uid != pod.metadata.uid) {
                session.discard(&pod).await?;
            }
        }
        Ok(())
    }

    /// Starts what leads from the nodes to the replicas, and has a node pull through it. `node` is that of one replica.
    /// Gives `None` if a quota has no room for that while there are `old_pods`.
    async fn prove(
        &self,
        spec: &SeedSpec,
        revision: &str,
        node: Option<&str>,
        old_pods: bool,
    ) -> Result<Option<Proof>> {
        let events = &self.converge.session.events;
        let options = &self.converge.inputs.options;
        let has_fewest = spec.replicas <= replicas::fewest(self.converge.inputs);
        let is_optional = has_fewest && options.probe == Probe::One && options.load().is_none();
        let outcome = match self.have_a_node_pull(spec, revision, node, is_optional && !old_pods).await {
            Err(failure) if old_pods && failure.refusal() == Some(Refusal::OverQuota) => {
                events.failed();
                events.note("The quota has no room for the proof beside the old pod, so that goes first");
                None
            }
            outcome => Some(outcome?),
        };
        self.allowance.lift();
        Ok(outcome)
    }

    /// Where a quota has no room for the pull beside the replicas that it must have, the seed `may_go_unproved`.
    async fn have_a_node_pull(
        &self,
        spec: &SeedSpec,
        revision: &str,
        node: Option<&str>,
        may_go_unproved: bool,
    ) -> Result<Proof> {
        let Converge { session, inputs, payload } = self.converge;
        self.converge.relays(spec).await?;
        let prove =
            async |may_mend| Box::pin(prove::prove(session, spec, inputs, self.tried, revision, node, may_mend)).await;
        let start_mirror = async || Box::pin(mirror::start(session, &payload.injectors, spec, inputs)).await;
        let learn = async || Box::pin(learn::admit_all(session, spec, inputs)).await;
        let mut learned = if learn::is_due(spec, inputs) { learn().await? } else { NodeAddresses::new() };
        let (mut mirrored, mut proved) = (None, prove(spec.mirror.is_some()).await);
        if learned.is_empty() && proved.as_ref().is_err_and(|failure| failure.fault == Fault::Unadmitted) {
            session.events.failed();
            learned = learn().await?;
            proved = prove(spec.mirror.is_some()).await;
        }
        let mut reservation = None;
        let is_unreached = proved.as_ref().is_err_and(|failure| failure.fault == Fault::Exposure(None));
        if is_unreached && spec.port_reservation.is_held() {
            session.events.failed();
            session
                .events
                .note("Trying without the reservation of the port, which this cluster's proxy may not leave alone");
            port::release(session).await?;
            reservation = Some(Safeguard::Harmful);
            proved = prove(spec.mirror.is_some()).await;
        }
        // A mirror's settings also let the runtime reach the seed's own address.
        if spec.mirror.is_some() && proved.as_ref().is_err_and(|failure| failure.fault == Fault::Runtime) {
            session.events.failed();
            let started = mirrored.insert(start_mirror().await?);
            proved = if started.ledger.as_ref().is_some_and(|ledger| !ledger.unproved.is_empty()) {
                session
                    .events
                    .warning("no node has pulled from the seed yet, since its runtime needs the new settings first");
                Ok(Vec::new())
            } else {
                prove(false).await
            };
        }
        let nodes = match proved {
            Err(failure) if may_go_unproved && failure.refusal() == Some(Refusal::OverQuota) => {
                session.events.failed();
                let why = failure.problem.message;
                session
                    .events
                    .warning(format!("no node has pulled from the seed, since there is no room for the proof: {why}"));
                Vec::new()
            }
            outcome => outcome?,
        };
        if nodes.is_empty() && reservation.is_none() {
            reservation = port::release_if_unproved(session, spec, inputs).await?;
        }
        let mirrored = if let Some(own) = mirrored { own } else { start_mirror().await? };
        Ok(Proof { nodes, mirrored, learned, reservation, ..Default::default() })
    }

    /// For where the proof cannot come before the commit. If it fails, the new seed stays.
    async fn prove_alone(&self, spec: &SeedSpec, objects: &Objects, node: Option<&str>) -> Result<Proof> {
        let session = self.converge.session;
        let prove = async {
            finish::retire_workloads(session, objects).await?;
            self.prove(spec, &objects.revision, node, false).await?.ok_or(Problem::new("the seed is not proved").into())
        };
        session.unless_interrupted(Box::pin(prove)).await.unwrap_or(Err(Interrupted::ByUser.into()))
    }
}

/// After the commit, each replica switches by itself within a minute or so. Telling it is only quicker, so the run fails
/// only if it has seen none of them switch.
fn report_the_unswitched(session: &Session, unswitched: Vec<(Pod, Failure)>, are_all: bool) -> Result<()> {
    if unswitched.is_empty() {
        return Ok(());
    }
    let reasons =
        unswitched.into_iter().map(|(pod, failure)| (pod.node().unwrap_or(pod.name()).to_owned(), *failure.problem));
    let problem = Problem::new("the replicas on these nodes have the new images, but were not seen to switch to them")
        .including_each(reasons)
        .hint(format!(
            "a replica that runs does that by itself within a minute or two; {} shows it",
            session.seed.command("status")
        ));
    if are_all {
        return Err(Failure::new(Fault::Unswitched, problem));
    }
    session.events.warning(problem.to_string());
    Ok(())
}

/// Lowers the number of replicas in `spec` to what could be had, but not below what the seed had before.
fn lower_the_count(
    session: &Session,
    spec: &mut SeedSpec,
    old: Option<&Record>,
    full: &[Pod],
    obstacle: Option<&Failure>,
) {
    let least = (full.len() as u32).max(old.map_or(1, |old| old.spec.replicas));
    // A StatefulSet that shrinks keeps its first pods, whichever are full.
    let has_a_full_one_after = storage::slots(spec)
        .iter()
        .skip(least as usize)
        .any(|slot| full.iter().any(|pod| pod.name() == slot.pod_name()));
    if let Some(obstacle) =
        obstacle.filter(|_| least < spec.replicas && !has_a_full_one_after && spec.folders().is_none())
    {
        session.events.failed();
        session.events.warning(finish::too_few(spec, least, Some(obstacle)).to_string());
        spec.replicas = least;
    }
}
