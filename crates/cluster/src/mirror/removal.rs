//! Takes the mirror off the nodes, for `down`.

use super::plan::{Failures, REMOVE_SETTINGS};
use super::writers::Writers;
use crate::model::{Fault, Ledger, Node, Policy, Result, Running};
use crate::pods::ObjectSettings;
use crate::run::{Change, Session};
use ociseed_base::Problem;
use ociseed_kube::Kind;

/// With `--force`, it gives the nodes on which that has failed. Otherwise those are an error.
pub async fn remove(session: &Session, running: &Running, nodes: Option<&[Node]>) -> Result<Option<Problem>> {
    let programs = session.request.program_ids();
    let policy = Policy::default();
    let settings = ObjectSettings { programs: &programs, ..ObjectSettings::without_pods(&session.seed, &policy) };
    let writers = Writers { session, settings, nodes };
    let outcome = session.guard(Box::pin(release_nodes(&writers, running))).await;
    if let (Err(failure), Some(ledger)) = (&outcome, &running.ledger)
        && failure.fault == Fault::Interrupted
    {
        Box::pin(put_back(&writers, ledger, running)).await;
    }
    Ok(Problem::new("the registry files of these nodes could not be restored")
        .including_each(outcome?)
        .hint("there, take out the lines from '# BEGIN ociseed' to '# END ociseed' by hand")
        .if_it_has_details())
}

async fn release_nodes(writers: &Writers<'_>, running: &Running) -> Result<Failures> {
    let Session { seed, request, events, .. } = writers.session;
    let is_forced = request.command.is_forced();
    let unrestored = match writers.set(None).await {
        Ok(outcome) => outcome.unrestored,
        Err(failure) if is_forced => Failures::from([("every node".into(), *failure.problem)]),
        Err(failure) => return Err(failure),
    };
    if running.ledger.as_ref().is_some_and(|ledger| ledger.is_manual) {
        events.warning(REMOVE_SETTINGS);
    }
    if unrestored.is_empty() || is_forced {
        return Ok(unrestored);
    }
    let message =
        "the registry files of these nodes could not be restored, so the seed stays and keeps the mirror's port";
    Err(Problem::new(message)
        .including_each(unrestored)
        .hint(format!("run {} again when they are back, or have left the cluster", seed.command("down")))
        .hint("or remove the seed all the same with --force")
        .into())
}

/// The seed stays after an interrupt, and so the nodes need its mirror.
async fn put_back(writers: &Writers<'_>, ledger: &Ledger, running: &Running) {
    let Session { seed, log, events, .. } = writers.session;
    events.failed();
    let mut failures = match write_again(writers, ledger).await {
        Ok(unwritten) => unwritten.into_iter().map(|(node, why)| format!("{node}: {}", why.message)).collect(),
        Err(failure) => failure.problem.lines(),
    };
    failures.extend(log.restore(|key| key.kind == Kind::DaemonSet).await);
    failures.extend(log.sweep(|key| running.inventory.objects.contains_key(key)).await);
    if failures.is_empty() {
        events.note("The seed stays, with its mirror");
        return;
    }
    let problem = Problem::new("the seed stays, but some nodes may have lost its mirror").details(failures);
    events.warning(problem.hint(format!("run {} or {}", seed.command("repair"), seed.command("down"))).to_string());
}

/// Gives the nodes on which that has failed.
async fn write_again(writers: &Writers<'_>, ledger: &Ledger) -> Result<Failures> {
    let log = &writers.session.log;
    log.settle().await?;
    if !log.has(&Change::WroteNodeFiles) {
        return Ok(Failures::new());
    }
    Ok(writers.set(Some(ledger)).await?.unwritten)
}
