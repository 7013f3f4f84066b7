//! `up`: makes the seed serve exactly these images, or leaves it as it was.

use super::attempts::{Proof, bring_up};
use super::model::{Inputs, Ledger, Options, Result, SeedSpec};
use super::plan::changes::{Changes, changes};
use super::plan::manual::{self, Instructions};
use super::plan::mirror;
use super::session::{Phase, Session};
use super::steps::{Payload, complete, finish, keep, open};
use crate::images::{Images, Summary};
use crate::injectors::Injectors;
use crate::interrupt::Interrupted;

pub struct Outcome {
    pub spec: SeedSpec,
    /// The nodes that have pulled from it.
    pub proved: Vec<String>,
    /// The replicas that were seen to be full.
    pub full: u32,
    /// There was a seed before.
    pub has_replaced: bool,
    pub changes: Changes,
    /// As [`Payload::bytes_for`] gives them.
    pub bytes: Option<u64>,
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
    /// What the operator is to apply, for a manual mirror.
    pub instructions: Vec<Instructions>,
}

pub async fn up(session: &Session, options: &Options, images: Images, injectors: Injectors) -> Result<Outcome> {
    let (mut inputs, mut payload) = session.guard(Box::pin(open::survey(session, options, images, injectors))).await?;
    let attempted = session.guard(Box::pin(bring_up(session, &mut inputs, &mut payload))).await;
    Box::pin(conclude(session, &inputs, &payload, attempted)).await
}

/// An `up` whose `images` and `options` were made from the seed `base`, which must therefore still be the running one.
pub async fn change(
    session: &Session,
    options: &Options,
    base: &SeedSpec,
    images: Images,
    injectors: Injectors,
) -> Result<Outcome> {
    let (mut inputs, mut payload) = session.guard(Box::pin(open::survey(session, options, images, injectors))).await?;
    if inputs.running.spec() != Some(base) {
        return Err(open::changed_meanwhile().into());
    }
    let attempted = session.guard(Box::pin(bring_up(session, &mut inputs, &mut payload))).await;
    Box::pin(conclude(session, &inputs, &payload, attempted)).await
}

/// Ends a run that is to leave a seed: it completes the new one, or goes back to the old.
pub(super) async fn conclude(
    session: &Session,
    inputs: &Inputs,
    payload: &Payload,
    attempted: Result<(SeedSpec, Proof)>,
) -> Result<Outcome> {
    let (events, status) = (&session.events, session.seed.command("status"));
    if attempted.is_err() {
        events.failed();
    }
    let (outcome, failures) = match (attempted, session.phase()) {
        (Ok((spec, proof)), Phase::Reversible) => (Ok(outcome(inputs, payload, spec, proof)), Vec::new()),
        (Ok((mut spec, mut proof)), _) => {
            let failures = finish::tidy(session, payload, &spec, inputs, proof.mirrored.unrestored.clone()).await;
            let completed =
                session.unless_interrupted(Box::pin(complete(session, inputs, payload, &mut spec, &mut proof))).await;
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
        (Err(failure), Phase::Reversible) => (Err(failure), finish::undo(session, payload, inputs, true).await),
        (Err(failure), phase) => {
            events.warning(match phase {
                Phase::Committed => format!("the new seed has replaced the old one, but is not proved; {status} shows it"),
                _ => format!("the deciding request got no answer, so the seed is either the old or the new one; {status} shows which"),
            });
            (Err(failure), finish::drop_claim(session).await)
        }
    };
    finish::close(session, failures, session.phase() != Phase::Reversible || inputs.running.finished().is_some()).await;
    outcome
}

async fn complete(
    session: &Session,
    inputs: &Inputs,
    payload: &Payload,
    spec: &mut SeedSpec,
    proof: &mut Proof,
) -> Result<()> {
    proof.replicas.full = complete::replicas(session, spec, inputs, std::mem::take(&mut proof.replicas)).await?;
    complete::guards(session, spec, inputs, proof.mirrored.ledger.as_ref()).await?;
    keep::start(session, payload, spec, inputs).await
}

fn outcome(inputs: &Inputs, payload: &Payload, spec: SeedSpec, proof: Proof) -> Outcome {
    // A dry run has no ledger.
    let planned = spec.mirror.as_ref().map(|asked| mirror::ledger(&spec, asked, inputs, |_| true).0);
    Outcome {
        instructions: manual::instructions(&spec, planned.as_ref(), inputs.facts.known_nodes()),
        has_replaced: inputs.running.finished().is_some(),
        changes: changes(inputs, &spec),
        bytes: payload.bytes_for(&spec, inputs),
        spec,
        proved: proof.nodes,
        full: proof.replicas.full,
        images: inputs.content.images.clone(),
        mirror: proof.mirrored.ledger,
    }
}
