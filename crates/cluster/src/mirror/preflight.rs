//! What is in the way of `--mirror`.

use super::objects::{self, Job};
use super::plan::{self, OTHER_PORT};
use crate::access::{self, port_trial};
use crate::model::{Component, Failure, Fault, Mirror, Result, Running, SeedSpec};
use crate::pods::{ObjectSettings, Target};
use crate::run::{Rehearsal, Session};
use crate::survey;
use ociseed_base::Problem;
use ociseed_kube::{Key, Kind, Object, Refusal};

pub async fn obstacles(rehearsal: &Rehearsal<'_>) -> Result<Vec<Problem>> {
    let Rehearsal { session, observed, spec } = *rehearsal;
    let Some(mirror) = &spec.mirror else { return Ok(Vec::new()) };
    let mut problems = plan::problems(spec, mirror, &session.request.command, observed);
    problems.extend(other_mirror(session, spec).await?);

    let refusals = match rehearsal.new_namespace_refusal() {
        Some(refusal) => vec![refusal],
        None => rehearsal.refusals(sample_pod(rehearsal).into_iter().collect()).await?,
    };
    let and_folder = if mirror.is_manual { "" } else { " and one folder of the node" };
    for refusal in refusals {
        let needs = Problem::new(format!("--mirror needs pods that may use the host network{and_folder}"));
        let mut problem = needs.including(*refusal.problem);
        if refusal.fault == Fault::Refused(Refusal::PodSecurity) {
            problem = problem.hint(access::how_to_allow_the_host(&spec.seed, observed));
        }
        problems.push(problem);
    }
    Ok(problems)
}

/// A writer needs all that a relay does, so a relay is tried only where there is no writer.
fn sample_pod(rehearsal: &Rehearsal) -> Option<Object> {
    let Rehearsal { session, observed, spec } = *rehearsal;
    let ledger = plan::planned_ledger(spec, &session.request.command, observed)?;
    if let Some((node, entry)) = ledger.nodes.first_key_value() {
        let target = Target::among(observed.known_nodes(), node);
        return Some(rehearsal.pod(objects::writer(ObjectSettings::of(spec), &ledger, entry, target, Job::Write)));
    }
    let relays = objects::relays(spec);
    Some(rehearsal.pod_of(&relays.first()?.daemon_set.spec.as_ref()?.template))
}

pub async fn other_mirror(session: &Session, spec: &SeedSpec) -> Result<Option<Problem>> {
    if spec.mirror.is_none() {
        return Ok(None);
    }
    let mut others = survey::of_other_seeds(&session.api, &session.seed, Kind::ConfigMap, Component::Mirror).await?;
    let Some((other, _)) = others.pop() else { return Ok(None) };
    let problem = Problem::new(format!("the seed {other} already mirrors, and one seed mirrors at a time"));
    Ok(Some(problem.hint(format!("give the images to that one with {}", other.command("add SOURCE…")))))
}

/// A cluster may have widened its NodePort range. The API does not tell it, and a dry run does not check it.
pub async fn refuse_a_node_port(session: &Session, spec: &SeedSpec, running: &Running) -> Result<()> {
    let Some(Mirror { port, .. }) = spec.mirror else { return Ok(()) };
    if running.ledger.as_ref().is_some_and(|old| old.port == port) {
        return Ok(());
    }
    let trial = port_trial(ObjectSettings::of(spec), port);
    match session.log.apply(&Object::from(&trial)).await {
        Ok(_) => session.log.remove(&Key::of(&trial)).await?,
        Err(Failure { fault: Fault::Refused(Refusal::PortTaken), .. }) => {}
        Err(Failure { fault: Fault::Refused(_), .. }) => return Ok(()),
        Err(failure) => return Err(failure),
    }
    let message =
        format!("port {port} lies in this cluster's NodePort range, where any tenant could take the mirror over");
    Err(Problem::new(message).hint(OTHER_PORT).into())
}
