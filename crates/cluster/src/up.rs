//! `up`: makes the seed serve exactly these images, or leaves it as it was.

use crate::chunks::Payload;
use crate::gate::Gate;
use crate::mirror::{self, Instructions, manual};
use crate::model::{Fault, Inputs, Ledger, Options, Result, SeedSpec, Via};
use crate::run::{Phase, Session};
use crate::safeguards;
use crate::seed::{Changes, Converge, Proof, Started, State, Status, bring_up, changes, finish, objects, open, start};
use ociseed_base::{Interrupted, count};
use ociseed_images::{Images, Summary};
use ociseed_kube::{PodState, Refusal};
use ociseed_node::Injectors;

pub struct Outcome {
    pub spec: SeedSpec,
    /// The nodes that have pulled from it.
    pub proved: Vec<String>,
    /// The replicas that were seen to be full.
    pub full: u32,
    /// There was a seed before.
    pub has_replaced: bool,
    pub changes: Changes,
    /// How many bytes of images the run needs to send.
    pub bytes: u64,
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
    /// What the operator is to apply, for a manual mirror.
    pub instructions: Vec<Instructions>,
}

impl Outcome {
    /// For a run that has found nothing to do.
    pub(super) fn unchanged(status: Status) -> Self {
        Self {
            proved: Vec::new(),
            full: status.replicas.iter().filter(|replica| replica.state == State::Full).count() as u32,
            has_replaced: true,
            changes: Changes::default(),
            bytes: 0,
            spec: status.spec,
            images: status.images,
            mirror: status.mirror,
            instructions: Vec::new(),
        }
    }
}

/// The running seed, as it was when the images were compared with its own.
pub struct Base<'a> {
    pub spec: &'a SeedSpec,
    /// The size of the blobs that it lacks.
    pub unheld: u64,
}

pub async fn up(
    session: &Session,
    options: &Options,
    images: Images,
    injectors: Injectors,
    base: Option<Base<'_>>,
) -> Result<Outcome> {
    let (mut inputs, payload) = session.guard(Box::pin(open::survey(session, options, images, injectors))).await?;
    if let Some(base) = base.filter(|base| inputs.running.spec() == Some(base.spec)) {
        inputs.content.unheld = base.unheld;
    }
    Box::pin(run(session, &Gate::default(), inputs, payload)).await
}

/// Makes the seed what `inputs` say, or leaves it as it was.
pub(super) async fn run(session: &Session, gate: &Gate, mut inputs: Inputs, mut payload: Payload) -> Result<Outcome> {
    let attempted = session.guard(Box::pin(bring_up(session, gate, &mut inputs, &mut payload))).await;
    Box::pin(conclude(Converge { session, inputs: &inputs, payload: &payload }, attempted)).await
}

/// Ends a run that is to leave a seed: it completes the new one, or goes back to the old.
pub(super) async fn conclude(converge: Converge<'_>, attempted: Result<(SeedSpec, Proof)>) -> Result<Outcome> {
    let Converge { session, inputs, payload } = converge;
    let (events, status) = (&session.events, session.seed.command("status"));
    if attempted.is_err() {
        events.failed();
    }
    let (outcome, failures) = match (attempted, session.phase()) {
        (Ok((spec, proof)), Phase::Reversible) => (Ok(outcome(inputs, payload, spec, proof)), Vec::new()),
        (Ok((mut spec, mut proof)), _) => {
            let failures =
                Box::pin(finish::tidy(converge, &spec, proof.mirrored.unrestored.clone(), proof.erasure.as_ref()))
                    .await;
            let completed = session.unless_interrupted(Box::pin(complete(converge, &mut spec, &mut proof))).await;
            let completed = completed.unwrap_or(Err(Interrupted::ByUser.into()));
            if completed.is_err() {
                events.failed();
                events.warning(format!(
                    "the new seed serves, but is not complete; run {}",
                    session.seed.command("repair")
                ));
            }
            (completed.map(|()| outcome(inputs, payload, spec, proof)), failures)
        }
        (Err(failure), Phase::Reversible) => (Err(failure), Box::pin(finish::undo(converge, true)).await),
        (Err(failure), phase) => {
            events.warning(match phase {
                Phase::Committed if failure.fault == Fault::Unswitched => {
                    format!("the new seed has replaced the old one; {status} shows when it serves the new images")
                }
                Phase::Committed => format!("the new seed has replaced the old one, but is not proved; {status} shows it"),
                _ => format!("the deciding request got no answer, so the seed is either the old or the new one; {status} shows which"),
            });
            (Err(failure), finish::drop_claim(session).await)
        }
    };
    finish::close(session, failures, session.phase() != Phase::Reversible || inputs.running.finished().is_some()).await;
    outcome
}

async fn complete(converge: Converge<'_>, spec: &mut SeedSpec, proof: &mut Proof) -> Result<()> {
    let (session, had_a_seed) = (converge.session, converge.inputs.running.finished().is_some());
    converge.rest(spec, proof.mirrored.ledger.as_ref()).await?;
    for risk in safeguards::of_safeguards(spec) {
        session.events.warning(risk.message);
    }
    // The old pods have gone by now, and may have made room in a quota.
    if had_a_seed
        && proof.full < spec.replicas
        && proof.obstacle.as_ref().is_some_and(|own| own.refusal() == Some(Refusal::OverQuota))
    {
        session.events.step(format!("Filling {}", count((spec.replicas - proof.full) as usize, "more replica")));
        let Started { pods, obstacle } =
            start::several(session, &objects(spec), spec.replicas, |_| true, |pod| pod.is_ready()).await?;
        (proof.full, proof.obstacle) = (pods.len() as u32, obstacle);
    }
    if proof.full < spec.replicas {
        session.events.warning(finish::too_few(spec, proof.full, proof.obstacle.as_ref()).to_string());
    }
    Ok(())
}

/// New replicas of a stream copy from the old ones where the run goes on from those.
fn bytes_to_send(inputs: &Inputs, payload: &Payload, spec: &SeedSpec) -> u64 {
    let old = inputs.running.finished().filter(|_| inputs.running.serving().next().is_some());
    match old {
        _ if spec.via != Via::Stream => payload.lacking_bytes(spec, inputs),
        Some(old)
            if inputs.options.continues() || old.spec.index == spec.index || old.revision == objects(spec).revision =>
        {
            inputs.content.unheld
        }
        _ => payload.images.size(),
    }
}

fn outcome(inputs: &Inputs, payload: &Payload, spec: SeedSpec, proof: Proof) -> Outcome {
    // A dry run has no ledger.
    let planned = spec.mirror.as_ref().map(|asked| mirror::ledger(&spec, asked, inputs, |_| true).0);
    Outcome {
        instructions: manual::instructions(&spec, planned.as_ref(), inputs.facts.known_nodes()),
        has_replaced: inputs.running.finished().is_some(),
        changes: changes(inputs, &spec),
        bytes: bytes_to_send(inputs, payload, &spec),
        spec,
        proved: proof.nodes,
        full: proof.full,
        images: inputs.content.images.clone(),
        mirror: proof.mirrored.ledger,
    }
}
