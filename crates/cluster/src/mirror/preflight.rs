//! What is in the way of `--mirror`.

use super::{objects, plan};
use crate::model::{Component, Failure, Fault, Result, SeedSpec};
use crate::pods::{ObjectSettings, Target};
use crate::run::{Rehearsal, Session};
use crate::{access, survey};
use ociseed_base::Problem;
use ociseed_kube::{Kind, Refusal};

pub async fn obstacles(rehearsal: &Rehearsal<'_>) -> Result<Vec<Problem>> {
    let Rehearsal { session, inputs, spec } = *rehearsal;
    let Some(asked) = &spec.mirror else { return Ok(Vec::new()) };
    let (ledger, left_out) = plan::ledger(spec, asked, inputs, |_| true);
    let mut problems = plan::problems(spec, &ledger, &left_out, inputs);
    problems.extend(other_mirror(session, spec).await?);
    // A writer needs all that a relay does, so a relay is tried only where there is no writer.
    let sample = match (ledger.nodes.first_key_value(), objects::relays(spec).first()) {
        (Some((node, entry)), _) => {
            let target = Target::among(inputs.facts.known_nodes(), node);
            Some(rehearsal.pod(objects::writer(ObjectSettings::of(spec), &ledger, entry, target, true)))
        }
        (None, relay) => relay.and_then(|relay| Some(rehearsal.pod_of(&relay.daemon_set.spec.as_ref()?.template))),
    };
    let refusals = match access::new_namespace_refusal(&inputs.options).filter(|_| !rehearsal.has_namespace()) {
        Some(refusal) => vec![refusal],
        None => rehearsal.refusals(Vec::from_iter(sample)).await?,
    };
    let folder = if asked.is_manual { "" } else { " and one folder of the node" };
    problems.extend(refusals.into_iter().map(|Failure { fault, problem, .. }| {
        let all =
            Problem::new(format!("--mirror needs pods that may use the host network{folder}")).including(*problem);
        if fault == Fault::Refused(Refusal::PodSecurity) {
            all.hint(access::how_to_allow_the_host(inputs))
        } else {
            all
        }
    }));
    Ok(problems)
}

pub async fn other_mirror(session: &Session, spec: &SeedSpec) -> Result<Option<Problem>> {
    if spec.mirror.is_none() {
        return Ok(None);
    }
    let mut others = survey::of_other_seeds(&session.api, &session.seed, Kind::ConfigMap, Component::Mirror).await?;
    Ok(others.pop().map(|(other, _)| {
        Problem::new(format!("the seed {other} already mirrors, and one seed mirrors at a time"))
            .hint(format!("give the images to that one with {}", other.command("add SOURCE…")))
    }))
}
