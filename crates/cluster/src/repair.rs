//! `repair`: makes the cluster match the stored spec again, with no sources. It is an `up` whose flags and images are
//! those of the running seed.

use crate::chunks::Payload;
use crate::gate::Gate;
use crate::model::{Content, Failure, Fault, Inputs, Options, Result, SeedSpec};
use crate::run::Session;
use crate::seed::{Converge, Proof, bring_up, health, inspect, objects, open};
use crate::up;
use ociseed_base::Problem;
use ociseed_images::Images;
use ociseed_kube::Key;
use ociseed_node::Injectors;
use ociseed_registry::digest::Digest;

pub async fn repair(session: &Session, given: &Options, injectors: Injectors) -> Result<up::Outcome> {
    let (mut inputs, mut payload) = session.guard(Box::pin(survey(session, given, injectors))).await?;
    let attempted = session.guard(Box::pin(restore(session, &mut inputs, &mut payload))).await;
    Box::pin(up::conclude(Converge { session, inputs: &inputs, payload: &payload }, attempted)).await
}

/// Gives the inputs that would make the running seed again. It changes nothing.
pub(super) async fn survey(session: &Session, given: &Options, injectors: Injectors) -> Result<(Inputs, Payload)> {
    let (seed, status) = (&session.seed, inspect::status(&session.api, &session.seed).await?);
    let (old, options) = (&status.spec, given.continuing(&status.spec.settings));
    let (mut inputs, payload) = open::survey(session, &options, Images::default(), injectors).await?;
    let again = format!("run {}", seed.command("up SOURCE…"));
    let unfinished = Problem::new("no run has finished this seed, so there is nothing to repair").hint(again);
    if !inputs.running.finished().is_some_and(|record| record.spec == *old) {
        return Err(unfinished.into());
    }
    let is_recorded = old.index == Some(Digest::of(&status.index_bytes));
    let index_bytes = if is_recorded { Some(status.index_bytes) } else { inputs.running.index_copy() };
    inputs.content = Content::of_the_running(old, index_bytes.unwrap_or_default());
    Ok((inputs, payload))
}

pub(super) async fn restore(
    session: &Session,
    inputs: &mut Inputs,
    payload: &mut Payload,
) -> Result<(SeedSpec, Proof)> {
    let (running, seed) = (&inputs.running, &session.seed);
    let chunks = running.spec().map(|old| objects(old).payload).unwrap_or_default();
    let gone = chunks.iter().map(|file| file.object.key()).filter(|key| !running.inventory.objects.contains_key(key));
    let gone = Vec::from_iter(gone.take(5).map(|key: Key| format!("{key} is gone")));
    if !gone.is_empty() {
        return Err(health::no_copy(seed, inputs).details(gone).into());
    }
    match bring_up(session, &Gate::default(), inputs, payload).await {
        Err(Failure { fault: Fault::NoCopy, .. }) => Err(health::no_copy(seed, inputs).into()),
        outcome => outcome,
    }
}
