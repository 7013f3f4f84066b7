//! How a run ends: it completes the new seed, or goes back to the old one. Either way it gives up the lock.

use super::attempt::Seeded;
use super::converge::{Converge, Phase};
use super::outcome::Outcome;
use super::undo::{self, Ending};
use super::{start, tidy};
use crate::health::advice;
use crate::model::{Failure, Fault, ProofTime, Result, Seed};
use crate::run::CommitState;
use crate::{plan, safeguards};
use ociseed_base::{Interrupted, Problem, count};
use ociseed_kube::PodState;

/// For a run that is to leave a seed.
pub async fn conclude(converge: Converge<'_>, seeded: Result<Seeded>) -> Result<Outcome> {
    let session = converge.session;
    let state = session.commit_state();
    if seeded.is_err() {
        session.events.failed();
    }
    let (outcome, leftovers) = match seeded {
        // This was a dry run.
        Ok(seeded) if state == CommitState::Reversible => (Ok(seeded), Vec::new()),
        Ok(seeded) => {
            let leftovers = Box::pin(tidy::tidy(converge, &seeded)).await;
            (complete(converge, seeded).await, leftovers)
        }
        Err(failure) if state == CommitState::Reversible => {
            (Err(failure), Box::pin(undo::undo(converge, Ending::Failed)).await)
        }
        Err(failure) => {
            session.events.warning(explain_state(&session.seed, state, &failure));
            (Err(failure), undo::drop_claim(session).await)
        }
    };
    close(converge, leftovers).await;
    Ok(Outcome::of(converge, outcome?))
}

/// For a run that is to leave the cluster as it was. Gives false if something that was to go is still there.
pub async fn take_back(converge: Converge<'_>, ending: Ending) -> bool {
    let leftovers = Box::pin(undo::undo(converge, ending)).await;
    close(converge, leftovers).await
}

/// For a failure after the point of no return.
fn explain_state(seed: &Seed, state: CommitState, failure: &Failure) -> String {
    let status = seed.command("status");
    if state != CommitState::Committed {
        return format!(
            "the deciding request got no answer, so the seed is either the old or the new one; {status} shows which"
        );
    }
    if failure.fault == Fault::Unswitched {
        return format!("the new seed has replaced the old one; {status} shows when it serves the new images");
    }
    format!("the new seed has replaced the old one, but is not proved; {status} shows it")
}

async fn complete(converge: Converge<'_>, seeded: Seeded) -> Result<Seeded> {
    let session = converge.session;
    let completed = session.unless_interrupted(Box::pin(add_the_rest(converge, seeded))).await;
    let completed = completed.unwrap_or(Err(Interrupted::ByUser.into()));
    if completed.is_err() {
        session.events.failed();
        session
            .events
            .warning(format!("the new seed serves, but is not complete; run {}", session.seed.command("repair")));
    }
    completed
}

/// Adds what looks after the seed with no CLI running.
async fn add_the_rest(converge: Converge<'_>, mut seeded: Seeded) -> Result<Seeded> {
    let session = converge.session;
    let phases = [Phase::Settle, Phase::DrainGuards, Phase::Password, Phase::CompleteFeatures];
    let spec = converge.apply_all(&seeded.spec, &phases).await?;
    for risk in safeguards::of_safeguards(&spec) {
        session.events.warning(risk.message);
    }

    // The old pods have gone by now, and have made room in the quota.
    if seeded.full < spec.replicas && spec.quota_fit.proof == ProofTime::AfterTheOldPods {
        session.events.step(format!("Filling {}", count((spec.replicas - seeded.full) as usize, "more replica")));
        let started =
            start::several(session, &plan::objects(&spec), spec.replicas, |_| true, |pod| pod.is_ready()).await?;
        seeded.full = started.pods.len() as u32;
        seeded.obstacle = started.obstacle;
    }
    if seeded.full < spec.replicas {
        session.events.warning(advice::too_few(&spec, seeded.full, seeded.obstacle.as_ref()).to_string());
    }
    Ok(Seeded { spec, ..seeded })
}

/// Gives up the lock, and warns of `leftovers`. Gives true if there are none.
async fn close(converge: Converge<'_>, mut leftovers: Vec<String>) -> bool {
    let Converge { session, observed, .. } = converge;
    leftovers.extend(tidy::lines_of(session.close().await));
    if leftovers.is_empty() {
        return true;
    }
    let has_a_seed = session.commit_state() != CommitState::Reversible || observed.running.finished().is_some();
    let way_out = session.seed.command(if has_a_seed { "repair" } else { "down" });
    let problem = Problem::new("not everything could be cleaned up").details(leftovers);
    session.events.warning(problem.hint(format!("run {way_out} later")).to_string());
    false
}
