//! One try of one spec. Every seed takes the same steps: run the pods, stage the images, prove, commit, switch.

use super::converge::{Converge, Phase};
use super::proof::{Proof, Proving};
use super::start::{self, Started};
use super::verify;
use crate::gate::{Confirmed, Gate};
use crate::health::advice;
use crate::model::{Failure, Fault, OwnPod, Result, Seed, SeedSpec, Storage, StoredSettings};
use crate::placement::Tried;
use crate::stream::{Allowance, Delivery, Fill, Goal};
use crate::{plan, recovery, storage};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::PodState;

/// A seed as a run has left it, with what has been seen to work.
pub struct Seeded {
    pub spec: SeedSpec,
    /// The nodes that have pulled from the seed.
    pub proved: Vec<String>,

    /// How many replicas are full, and why the others are not.
    pub full: u32,
    pub obstacle: Option<Failure>,
    /// Lets the run erase the copies that the new seed does not keep. `None` while some image is damaged, since one of
    /// those may be its last good copy.
    pub erasure: Option<Confirmed>,
}

impl Seeded {
    /// Nothing of it has been seen to work, as in a dry run.
    pub fn planned(spec: SeedSpec) -> Self {
        Self { spec, proved: Vec::new(), full: 0, obstacle: None, erasure: None }
    }
}

pub struct Attempt<'a> {
    pub converge: Converge<'a>,
    pub gate: &'a Gate,
    pub tried: &'a Tried,
    pub allowance: &'a Allowance,
}

/// The replicas of one attempt.
struct Replicas<'a> {
    /// Those of a seed in etcd, which have unpacked their chunks.
    unpacked: Vec<Pod>,
    /// Those of a stream.
    fill: Fill<'a>,
    /// Why they are fewer than the spec says.
    obstacle: Option<Failure>,
}

impl Replicas<'_> {
    fn pods(&self) -> Vec<Pod> {
        [self.unpacked.clone(), self.fill.pods()].concat()
    }
}

impl Attempt<'_> {
    pub async fn run(&self, spec: &SeedSpec) -> Result<Seeded> {
        let verified = Box::pin(self.check_the_old_replicas(spec)).await?;
        let spec = self.converge.apply_all(spec, &Phase::UP_TO_THE_REPLICAS).await?;
        let delivery = self.delivery(&spec)?;
        let mut replicas = Box::pin(self.await_replicas(&spec, &delivery, &verified)).await?;
        let answering = Box::pin(self.await_one_that_answers(&spec, &mut replicas)).await?;
        let spec = self.converge.apply_all(&spec, &[Phase::TakeOver, Phase::PortReservation]).await?;
        let seed_node = answering.first().and_then(|pod| pod.node());
        let proof = Box::pin(self.prove_while_staging(&spec, seed_node, &mut replicas)).await?;
        let spec = self.with_what_could_be_had(proof.as_ref().map_or(&spec, |proof| &proof.spec), &replicas);
        let confirmed = self.pass_the_gate(&spec, &replicas)?;

        // The point of no return.
        self.converge.apply(&spec, Phase::Record(&confirmed)).await?;
        let full = Box::pin(self.switch(&spec, &mut replicas)).await?;
        let proof = match proof {
            Some(proof) => Proof { spec, ..proof },
            None => Box::pin(self.proving(&spec, seed_node).once_the_old_pods_are_gone()).await?,
        };
        Ok(Seeded {
            full: proof.spec.replicas.min(full.len() as u32),
            spec: proof.spec,
            proved: proof.nodes,

            obstacle: replicas.obstacle,
            erasure: replicas.fill.is_whole().then_some(confirmed),
        })
    }

    /// Gives the names of the pods that have hashed their blobs.
    async fn check_the_old_replicas(&self, spec: &SeedSpec) -> Result<Vec<String>> {
        let Converge { session, observed, .. } = self.converge;
        let (command, running) = (&session.request.command, &observed.running);
        if !command.has_sources() && spec.storage == Storage::Temporary && running.serving().next().is_none() {
            return Err(Failure::new(Fault::NoCopy, Problem::new("no replica is full")));
        }
        // Any other run changes nothing by the record's word before the replicas have greeted it.
        let revision = plan::revision(spec);
        if command.restores() || running.finished().is_some_and(|old| old.is_reconstructed || old.revision != revision)
        {
            recovery::ask_the_running(session, running, spec).await?;
        }
        verify::check_and_fix(session, observed, spec).await
    }

    fn delivery(&self, spec: &SeedSpec) -> Result<Delivery<'_>> {
        let Converge { session, payload, content, .. } = self.converge;
        Ok(Delivery {
            images: session.request.command.has_sources().then_some(&*payload.images),
            index_bytes: content.index_bytes.clone(),
            settings: Some(StoredSettings::of(spec).encode()),
            ..Delivery::new(session, spec, self.allowance)?
        })
    }

    /// Waits for the pods, and learns what they hold. The `verified` ones need not hash their blobs again.
    async fn await_replicas<'a>(
        &self,
        spec: &SeedSpec,
        delivery: &'a Delivery<'a>,
        verified: &[String],
    ) -> Result<Replicas<'a>> {
        let Converge { session, content, observed, .. } = self.converge;
        let running = &observed.running;
        let Started { pods, obstacle } =
            Box::pin(start::replicas(session, spec, content, observed, self.tried)).await?;
        if spec.storage.claims().is_some() {
            storage::await_growth(session, &pods).await?;
        }
        let (streamed, unpacked) = if spec.is_stream() { (pods, Vec::new()) } else { (Vec::new(), pods) };
        let mut streams = Box::pin(Fill::greet(delivery, streamed)).await?;
        Box::pin(recovery::check_greetings(session, running, spec, &plan::revision(spec), &mut streams)).await?;
        Box::pin(recovery::check_chunks(session, running, spec, &unpacked)).await?;
        let mut fill = Box::pin(Fill::open(delivery, spec, observed, streams)).await?;
        if verify::must_verify_first(observed, spec) {
            fill.check_all_but(verified);
        }
        Ok(Replicas { unpacked, fill, obstacle })
    }

    /// A first run's replicas take pulls while they are empty, so that a wrong node or route costs little upload.
    fn answers_while_empty(&self, spec: &SeedSpec) -> bool {
        self.converge.observed.running.record.is_none() && !spec.is_pinned()
    }

    /// Gives the replicas that take pulls, and are ready. There is at least one.
    async fn await_one_that_answers(&self, spec: &SeedSpec, replicas: &mut Replicas<'_>) -> Result<Vec<Pod>> {
        let old_index = self.converge.observed.running.finished_spec().and_then(|old| old.catalog.index.as_ref());
        let mut answering = if !spec.is_stream() || self.answers_while_empty(spec) {
            replicas.pods()
        } else {
            replicas.fill.serving(old_index)
        };
        if answering.is_empty() {
            // No pull can prove replicas that serve nothing, and no pull can be disturbed there either.
            self.allowance.lift();
            replicas.fill.spread(Goal::Served).await?;
            answering = replicas.pods();
        }
        start::ready(self.converge.session, &answering).await?;
        Ok(answering)
    }

    fn proving<'a>(&'a self, spec: &'a SeedSpec, seed_node: Option<&'a str>) -> Proving<'a> {
        Proving { converge: self.converge, tried: self.tried, spec, seed_node }
    }

    /// Gives `None` if the proof must wait until after the commit.
    async fn prove_while_staging(
        &self,
        spec: &SeedSpec,
        seed_node: Option<&str>,
        replicas: &mut Replicas<'_>,
    ) -> Result<Option<Proof>> {
        let prove = async {
            let proof = self.proving(spec, seed_node).before_the_commit().await?;
            self.allowance.lift();
            Ok(proof)
        };
        let (proof, ()) = tokio::try_join!(Box::pin(prove), Box::pin(replicas.fill.spread(Goal::Staged)))?;
        Ok(proof)
    }

    /// Lowers the number of replicas to those that have started, but not below what the seed had before.
    fn with_what_could_be_had(&self, spec: &SeedSpec, replicas: &Replicas) -> SeedSpec {
        let Converge { session, observed, .. } = self.converge;
        let Some(obstacle) = &replicas.obstacle else { return spec.clone() };
        let full = replicas.pods();
        let had_before = observed.running.finished_spec().map_or(1, |old| old.replicas);
        let fewer = had_before.max(full.len() as u32);
        // A StatefulSet that shrinks keeps its first pods, whichever are full.
        let slots = storage::slots(spec);
        let would_drop_a_full_one =
            slots.iter().skip(fewer as usize).any(|slot| full.iter().any(|pod| pod.name() == slot.pod_name()));
        if fewer >= spec.replicas || would_drop_a_full_one || spec.storage.folders().is_some() {
            return spec.clone();
        }
        session.events.failed();
        session.events.warning(advice::too_few(spec, fewer, Some(obstacle)).to_string());
        SeedSpec { replicas: fewer, ..spec.clone() }
    }

    /// Compares the running seed with the one that is really about to be committed.
    fn pass_the_gate(&self, spec: &SeedSpec, replicas: &Replicas) -> Result<Confirmed> {
        let observed = self.converge.observed;
        if !replicas.fill.is_whole() {
            verify::refuse_to_erase(observed, spec)?;
        }
        let (before, mut after) = self.converge.holdings(spec);
        // On other volumes, only the replicas that this run has filled have the images.
        if spec.storage.has_volumes()
            && observed.running.finished().is_some_and(|old| old.revision != plan::revision(spec))
        {
            after.copies = Some(replicas.pods().len() as u32);
        }
        match (self.gate.check(&before, &after), &replicas.obstacle) {
            (Ok(confirmed), _) => Ok(confirmed),
            (Err(loss), Some(obstacle)) => {
                Err(obstacle.clone().about("a replica cannot start").problem.including(loss).into())
            }
            (Err(loss), None) => Err(loss.into()),
        }
    }

    /// Has the replicas serve the new images. Gives those that were seen to.
    ///
    /// After the commit, each switches by itself within a minute or so. Telling it is only quicker, so the run fails only if it has
    /// seen none of them switch.
    async fn switch(&self, spec: &SeedSpec, replicas: &mut Replicas<'_>) -> Result<Vec<Pod>> {
        let session = self.converge.session;
        let unswitched = replicas.fill.switch().await;
        let mut full = replicas.pods();
        full.retain(|pod| unswitched.iter().all(|(other, _)| other.name() != pod.name()));
        if !unswitched.is_empty() {
            let problem = explain_unswitched(&session.seed, unswitched);
            if full.is_empty() {
                return Err(Failure::new(Fault::Unswitched, problem));
            }
            session.events.warning(problem.to_string());
        }
        if spec.is_stream() && self.answers_while_empty(spec) {
            start::replace_the_empty(session, &plan::revision(spec), &full).await?;
        }
        start::ready(session, &full).await?;
        Ok(full)
    }
}

fn explain_unswitched(seed: &Seed, unswitched: Vec<(Pod, Failure)>) -> Problem {
    let reasons =
        unswitched.into_iter().map(|(pod, failure)| (pod.node().unwrap_or(pod.name()).to_owned(), *failure.problem));
    Problem::new("the replicas on these nodes have the new images, but were not seen to switch to them")
        .including_each(reasons)
        .hint(format!(
            "a replica that runs does that by itself within a minute or two; {} shows it",
            seed.command("status")
        ))
}
