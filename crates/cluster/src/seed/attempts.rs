//! Brings a seed up, for `up`, `repair` and `load`: preflight, and then one spec after another until a node has pulled.

use super::attempt::{Attempt, Proof};
use super::converge::Converge;
use super::preflight::Preflight;
use super::{checks, claim, next, open, resolve, workloads};
use crate::chunks::{Payload, transport};
use crate::gate::{Gate, Holding};
use crate::model::{Fault, Found, Inputs, Record, Result, SeedSpec};
use crate::placement::{Tried, hazards, limits, replicas};
use crate::run::{Phase, Rehearsal, Session};
use crate::stream::Allowance;
use crate::{mirror, recovery, storage};
use ociseed_base::{Problem, refuse_for};

/// A plain `load` does not pass the point of no return. It leaves its seed unfinished, to be undone.
pub async fn bring_up(
    session: &Session,
    gate: &Gate,
    inputs: &mut Inputs,
    payload: &mut Payload,
) -> Result<(SeedSpec, Proof)> {
    let events = &session.events;
    let mut tried = Tried::default();
    let problems = Box::pin(open::open(session, inputs, &mut tried)).await?;
    for warning in checks::warnings(inputs) {
        events.warning(warning);
    }
    let mut spec = Box::pin(preflight(session, inputs, payload, &mut tried, problems)).await?;
    if let Some(note) = transport::outgrowth(&spec, inputs) {
        events.note(note);
    }
    for warning in hazards::warnings(&spec, inputs) {
        events.warning(warning);
    }
    let (before, after) = Holding::before_and_after(inputs, &spec);
    gate.confirm(session, &inputs.options, &before, Some(&after)).await?;

    let mut proof = Proof::default();
    if !inputs.options.dry_run {
        mirror::refuse_a_node_port(session, &spec, inputs.running.ledger.as_ref()).await?;
        proof = Box::pin(try_each_spec(session, gate, inputs, payload, &mut spec, &mut tried)).await?;
    }
    if let Some(shortfall) = replicas::shortfall(&spec, inputs, &tried) {
        events.warning(shortfall);
    }
    Ok((spec, proof))
}

/// Begins with `spec`, and leaves there the one that has worked.
async fn try_each_spec(
    session: &Session,
    gate: &Gate,
    inputs: &mut Inputs,
    payload: &mut Payload,
    spec: &mut SeedSpec,
    tried: &mut Tried,
) -> Result<Proof> {
    let events = &session.events;
    let allowance = Allowance::new(&payload.images);
    let mut admitted = spec.exposure;
    loop {
        let refusal =
            if spec.exposure == admitted { None } else { Preflight::new(session, inputs, spec).exposure().await? };
        let failure = match refusal {
            Some(refusal) => refusal,
            None => {
                admitted = spec.exposure;
                let converge = Converge { session, inputs, payload };
                match Box::pin(Attempt { converge, gate, tried, allowance: &allowance }.run(spec)).await {
                    Err(failure) if session.phase() == Phase::Reversible => failure,
                    outcome => return outcome,
                }
            }
        };
        if let Fault::Outdated(found) = failure.fault {
            *spec = Box::pin(take_up(session, gate, inputs, payload, tried, spec, *found)).await?;
            continue;
        }
        events.failed();
        let remark = if spec.exposure == admitted { next::remark(spec, &failure) } else { None };
        let cause = *failure.problem.clone();
        let next = next::next(spec, failure, inputs, tried)?;
        let (before, after) = Holding::before_and_after(inputs, &next);
        gate.check(&before, &after).map_err(|loss| cause.including(loss))?;
        if let Some(remark) = remark {
            events.note(remark);
        }
        *spec = resolve::with_deployment_name(payload.attach(next, inputs, tried, events).await?, inputs);
    }
}

/// Goes on from what the replicas have, in place of what the record says. Gives the spec to try next.
async fn take_up(
    session: &Session,
    gate: &Gate,
    inputs: &mut Inputs,
    payload: &mut Payload,
    tried: &mut Tried,
    last: &SeedSpec,
    found: Found,
) -> Result<SeedSpec> {
    let has_images = found.index.is_some();
    recovery::adopt(inputs, found, Record::finished(last, &workloads::revision(last)))?;
    if has_images {
        session.events.note("The replicas have what no record tells of, so the run goes on from that");
    }
    refuse_for(checks::problems(inputs))?;
    tried.kept = None;
    let next = payload.attach(resolve::resolve(inputs, tried)?, inputs, tried, &session.events).await?;
    let next = resolve::with_deployment_name(next, inputs);
    let (before, after) = Holding::before_and_after(inputs, &next);
    gate.confirm(session, &inputs.options, &before, Some(&after)).await?;
    Ok(next)
}

/// Fails with `problems` and all others that it can find, or gives the first spec that admission allows.
async fn preflight(
    session: &Session,
    inputs: &Inputs,
    payload: &mut Payload,
    tried: &mut Tried,
    mut problems: Vec<Problem>,
) -> Result<SeedSpec> {
    let first = match first_spec(session, inputs, payload, tried).await {
        Ok(spec) => spec,
        Err(failure) => return Err(Problem::all(problems, *failure.problem).into()),
    };
    problems.extend(limits::problems(&first, &inputs.content.blob_sizes));
    let claimed = async { if session.log.has_begun() { claim::claim(session, &first).await } else { Ok(None) } };
    let admitted = async {
        let mut spec = first.clone();
        while let Some(refusal) = Preflight::new(session, inputs, &spec).exposure().await? {
            match next::next(&spec, refusal, inputs, tried) {
                Ok(next) => spec = resolve::with_deployment_name(SeedSpec { chunks: spec.chunks, ..next }, inputs),
                Err(none_left) => return Ok(Err(*none_left.problem)),
            }
        }
        Ok(Ok(spec))
    };
    let (checks, rehearsal) = (Preflight::new(session, inputs, &first), Rehearsal { session, inputs, spec: &first });
    let (clash, common, of_mirror, admitted) =
        tokio::try_join!(claimed, checks.common(), mirror::obstacles(&rehearsal), admitted)?;
    problems.extend(clash.into_iter().chain(common).chain(of_mirror));
    let spec = admitted.map_err(|none_left| Problem::all(problems.clone(), none_left))?;
    refuse_for(problems)?;
    Ok(spec)
}

/// The first spec whose storage admission allows, and whose nodes are not known to lack the disk.
async fn first_spec(session: &Session, inputs: &Inputs, payload: &mut Payload, tried: &mut Tried) -> Result<SeedSpec> {
    let mut next = resolve::resolve(inputs, tried)?;
    loop {
        let spec = resolve::with_deployment_name(payload.attach(next, inputs, tried, &session.events).await?, inputs);
        let is_in_place = inputs.running.finished().is_some_and(|old| old.revision == workloads::revision(&spec));
        let failure = match storage::foreseen_shortage(&spec, inputs, is_in_place) {
            Some(shortage) => shortage,
            None if let Some(refusal) = Preflight::new(session, inputs, &spec).storage().await? => refusal,
            None => return Ok(spec),
        };
        next = next::next(&spec, failure, inputs, tried)?;
    }
}
