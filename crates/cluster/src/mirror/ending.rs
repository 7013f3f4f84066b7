//! What becomes of the nodes' registry files when a run ends. The relays hold the mirror's port, so they must stay as long
//! as any node points at it.

use super::plan::{Failures, REMOVE_SETTINGS};
use super::writers::Writers;
use crate::model::{Component, Failure, Inputs, Ledger, Result, SeedSpec};
use crate::pods::ObjectSettings;
use crate::run::Session;
use ociseed_base::Problem;
use ociseed_kube::{Key, Kind, Object};
use ociseed_node::Injectors;

/// After the commit, it takes out the old seed's mirror if the new seed has none. `unrestored` are the nodes that may still
/// point at an older port. Gives the objects that must stay for the sake of such nodes.
pub async fn retire_the_old(
    session: &Session,
    injectors: &Injectors,
    spec: &SeedSpec,
    inputs: &Inputs,
    mut unrestored: Failures,
) -> Vec<Key> {
    let Some(old) = &inputs.running.ledger else { return Vec::new() };
    if spec.mirror.is_none() {
        unrestored = set_node_files(session, injectors, inputs, None).await;
        session.events.warning("without --mirror, the original names no longer lead to the seed");
    }
    if old.is_manual && Some(old.port) != spec.mirror.as_ref().map(|mirror| mirror.port) {
        session.events.warning(REMOVE_SETTINGS);
    }
    if unrestored.is_empty() {
        return Vec::new();
    }
    let problem = Problem::new("these nodes keep their old registry files, so the old mirror's relays stay");
    session.events.warning(problem.including_each(unrestored).to_string());
    let is_needed = |own: &&Object| {
        [Component::Mirror, Component::Injector].iter().any(|component| component.includes(&own.metadata))
    };
    inputs.running.inventory.objects.values().filter(is_needed).map(Object::key).collect()
}

/// For an undo: makes the nodes' files as `ledger` says. The error has why not, and the objects that must then stay.
pub async fn go_back(
    session: &Session,
    injectors: &Injectors,
    inputs: &Inputs,
    ledger: Option<&Ledger>,
) -> Result<(), (Problem, Vec<Key>)> {
    let unrestored = set_node_files(session, injectors, inputs, ledger).await;
    if unrestored.is_empty() {
        return Ok(());
    }
    let all = [Kind::DaemonSet, Kind::ConfigMap, Kind::ServiceAccount]
        .into_iter()
        .flat_map(|kind| session.log.existing(kind));
    let is_needed = |key: &Key| {
        key.kind == Kind::ServiceAccount
            || ["-mirror", "-injector-"].iter().any(|infix| key.name[session.seed.name.len()..].starts_with(infix))
    };
    Err((
        Problem::new("the registry files were not restored").including_each(unrestored),
        all.filter(is_needed).collect(),
    ))
}

/// Gives the nodes whose files are not as `ledger` says.
async fn set_node_files(
    session: &Session,
    injectors: &Injectors,
    inputs: &Inputs,
    ledger: Option<&Ledger>,
) -> Failures {
    let settings = ObjectSettings {
        injectors: &inputs.injectors,
        ..ObjectSettings::without_pods(&session.seed, &inputs.options.settings.policy)
    };
    let writers = Writers { session, injectors, settings, nodes: inputs.facts.nodes.as_deref() };
    match Box::pin(writers.set(ledger)).await {
        Ok(outcome) => outcome
            .unrestored
            .into_iter()
            .chain(outcome.unwritten.into_iter().filter(|(node, _)| !session.is_dead(node)))
            .collect(),
        Err(Failure { problem, .. }) => [("every node".into(), *problem)].into(),
    }
}
