//! Brings a seed up, for `up`, `repair` and `load`: preflight, and then one spec after another until a node has pulled.

mod attempt;

pub use attempt::Proof;

use super::model::{Inputs, Result, SeedSpec};
use super::plan::{self, Tried, checks, hazards, limits, replicas, transport};
use super::session::{Phase, Session};
use super::steps::allowance::Allowance;
use super::steps::preflight::Preflight;
use super::steps::{Payload, claim, mirror, open};
use crate::problem::{Problem, refuse_for};
use attempt::Attempt;

/// A plain `load` does not pass the point of no return. It leaves its seed unfinished, to be undone.
pub async fn bring_up(session: &Session, inputs: &mut Inputs, payload: &mut Payload) -> Result<(SeedSpec, Proof)> {
    let (events, mut tried) = (&session.events, Tried::default());
    let problems = open::open(session, inputs, &mut tried).await?;
    checks::warnings(inputs).into_iter().for_each(|warning| events.warning(warning));
    let mut spec = preflight(session, inputs, payload, &mut tried, problems).await?;
    transport::outgrowth(&spec, inputs).into_iter().for_each(|note| events.note(note));
    hazards::warnings(&spec, inputs).into_iter().for_each(|warning| events.warning(warning));
    if inputs.options.dry_run {
        replicas::shortfall(&spec, inputs, &tried).into_iter().for_each(|why| events.warning(why));
        return Ok((spec, Proof::default()));
    }
    mirror::refuse_a_node_port(session, &spec, inputs.running.ledger.as_ref()).await?;

    let (allowance, mut admitted) = (Allowance::new(&payload.images), spec.exposure);
    loop {
        let refusal =
            if spec.exposure == admitted { None } else { Preflight::new(session, inputs, &spec).exposure().await? };
        let failure = match refusal {
            Some(refusal) => refusal,
            None => {
                admitted = spec.exposure;
                let attempt = Attempt { session, inputs, payload, tried: &tried, allowance: &allowance };
                match Box::pin(attempt.run(&mut spec)).await {
                    Ok(proof) => {
                        replicas::shortfall(&spec, inputs, &tried).into_iter().for_each(|why| events.warning(why));
                        return Ok((spec, proof));
                    }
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
        while let Some(refusal) = Preflight::new(session, inputs, &spec).exposure().await? {
            match plan::next(&spec, refusal, inputs, tried) {
                Ok(next) => spec = SeedSpec { chunks: spec.chunks, ..next },
                Err(none_left) => return Ok(Err(*none_left.problem)),
            }
        }
        Ok(Ok(spec))
    };
    let checks = Preflight::new(session, inputs, &first);
    let (clash, common, of_mirror, admitted) = tokio::try_join!(claimed, checks.common(), checks.mirror(), admitted)?;
    problems.extend(clash.into_iter().chain(common).chain(of_mirror));
    let spec = admitted.map_err(|none_left| Problem::all(problems.clone(), none_left))?;
    refuse_for(problems)?;
    Ok(spec)
}
