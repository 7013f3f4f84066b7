//! What becomes of the nodes' registry files when a run ends. The relays hold the mirror's port, so they must stay as long
//! as any node points at it.

use super::plan::{Failures, REMOVE_SETTINGS};
use super::writers::Writers;
use crate::feature::{Remains, UndoTo};
use crate::model::{Component, Ledger, Node, Observed, Policy, Result, SeedSpec};
use crate::pods::ObjectSettings;
use crate::run::{Change, Session};
use ociseed_base::Problem;
use ociseed_kube::{Key, Kind, Object};

/// After the commit, it takes out the old seed's mirror if the new seed has none. `unrestored` are the nodes that may still
/// point at an older port. Gives the objects that must stay for the sake of such nodes.
pub async fn retire_the_old(
    session: &Session,
    spec: &SeedSpec,
    observed: &Observed,
    mut unrestored: Failures,
) -> Vec<Key> {
    let Some(old) = &observed.running.ledger else { return Vec::new() };
    if spec.mirror.is_none() {
        unrestored = set_node_files(session, observed.nodes.as_deref(), &spec.settings.policy, None).await;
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
    let is_needed = |object: &&Object| {
        Component::Mirror.includes(&object.metadata) || Component::Injector.includes(&object.metadata)
    };
    observed.running.inventory.objects.values().filter(is_needed).map(Object::key).collect()
}

/// Makes the nodes' files as they were before the run, or takes the block out of them all.
pub async fn go_back(session: &Session, observed: &Observed, goal: UndoTo) -> Result<(), Remains> {
    let running = &observed.running;
    let ledger = match goal {
        UndoTo::TheStart if !session.log.has(&Change::WroteNodeFiles) => return Ok(()),
        UndoTo::TheStart => running.ledger.as_ref(),
        UndoTo::NoSeed => None,
    };
    let policy = session.request.settings(running.finished_spec()).policy;
    let unrestored = set_node_files(session, observed.nodes.as_deref(), &policy, ledger).await;

    if unrestored.is_empty() {
        return Ok(());
    }
    let mut needed = session.log.existing(Kind::ServiceAccount);
    for kind in [Kind::DaemonSet, Kind::ConfigMap] {
        let keys = session.log.existing(kind).into_iter();
        needed.extend(keys.filter(|key| session.seed.has_suffix(key, &["-mirror", "-injector-", "-agent-"])));
    }
    Err(Remains { problem: Problem::new("the registry files were not restored").including_each(unrestored), needed })
}

/// Gives the nodes whose files are not as `ledger` says.
async fn set_node_files(
    session: &Session,
    nodes: Option<&[Node]>,
    policy: &Policy,
    ledger: Option<&Ledger>,
) -> Failures {
    let programs = session.request.program_ids();
    let settings = ObjectSettings { programs: &programs, ..ObjectSettings::without_pods(&session.seed, policy) };
    match Box::pin(Writers { session, settings, nodes }.set(ledger)).await {
        Ok(outcome) => {
            let mut failures = outcome.unrestored;
            failures.extend(outcome.unwritten.into_iter().filter(|(node, _)| !session.is_dead(node)));
            failures
        }
        Err(failure) => Failures::from([("every node".into(), *failure.problem)]),
    }
}
