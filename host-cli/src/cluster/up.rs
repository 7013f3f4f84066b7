//! `up`: makes the seed serve exactly these images, or leaves it as it was.

use super::attempts::{Proof, bring_up};
use super::model::{Inputs, Ledger, Options, Result, SeedSpec};
use super::session::{Phase, Session};
use super::steps::{Payload, complete, finish, keep, open};
use crate::images::{Images, Summary};
use crate::injectors::Injectors;
use crate::interrupt::Interrupted;
use std::collections::BTreeSet;

pub struct Outcome {
    pub spec: SeedSpec,
    /// The nodes that have pulled from it.
    pub proved: Vec<String>,
    /// The replicas that were seen to be full.
    pub full: u32,
    /// What the seed served before, and no longer does.
    pub removed: Vec<String>,
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
}

pub async fn up(session: &Session, options: &Options, images: Images, injectors: Injectors) -> Result<Outcome> {
    let (mut inputs, mut payload) = session.guard(Box::pin(open::survey(session, options, images, injectors))).await?;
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
        (Ok((spec, proof)), Phase::Reversible) => (Ok(outcome(inputs, spec, proof)), Vec::new()),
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
            (completed.map(|()| outcome(inputs, spec, proof)), failures)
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

fn outcome(inputs: &Inputs, spec: SeedSpec, proof: Proof) -> Outcome {
    let names = BTreeSet::from_iter(inputs.content.images.iter().map(|image| &image.name));
    let old = inputs.running.finished().filter(|_| !inputs.options.is_repair);
    let removed = old.into_iter().flat_map(|old| old.spec.names.iter().flatten()).filter(|name| !names.contains(name));
    Outcome {
        spec,
        proved: proof.nodes,
        full: proof.replicas.full,
        removed: removed.cloned().collect(),
        images: inputs.content.images.clone(),
        mirror: proof.mirrored.ledger,
    }
}
