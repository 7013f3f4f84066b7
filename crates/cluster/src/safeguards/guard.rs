//! Sets up what makes a drain wait for the last copy of the images.

use super::{budget, drain};
use crate::model::{Budget, Failure, Fault, Observed, Purpose, Result, Running, Safeguard, Safeguards, SeedSpec};
use crate::run::Session;
use ociseed_kube::Object;

const NO_BUDGET: &str = "the seed has no PodDisruptionBudget, so a drain does not wait for its last full replica";

/// A seed does without what it may not have. Gives the safeguards that it has then.
pub async fn guard_against_drains(session: &Session, spec: &SeedSpec, running: &Running) -> Result<Safeguards> {
    let events = &session.events;
    let mut safeguards = spec.safeguards.clone();
    if let Some(object) = budget::budget(spec) {
        if let Some(refusal) = apply_all_or_none(session, &[object]).await? {
            events.warning(format!("{NO_BUDGET}: {refusal}"));
            safeguards.budget = Budget::NotAllowed;
        }
    } else if budget::needs_budget(spec) {
        events.warning(format!("{NO_BUDGET}: you may not manage one; docs/rbac/ has the role"));
    }

    let hold = drain::hold(spec);
    if !drain::is_hidden(running) {
        if let Some(refusal) = apply_all_or_none(session, &hold).await? {
            safeguards.drain_hold = Safeguard::Missing(refusal);
        }
    } else if hold.is_empty() && drain::was_held(running) {
        let words = format!("delete validatingadmissionpolicy,validatingadmissionpolicybinding {}", drain::name(spec));
        events.warning(format!(
            "the hold on drains is no longer needed; have an admin run {}",
            spec.seed.kubectl(&words)
        ));
    }
    Ok(safeguards)
}

/// For before the replicas of `spec` start. The undo, or [`guard_against_drains`], gives the budget its usual number again.
pub async fn guard_the_old_replicas(session: &Session, spec: &SeedSpec, observed: &Observed) -> Result<()> {
    let Some(old) = observed.running.finished_spec() else { return Ok(()) };
    let Some(budget) = budget::budget_until_the_commit(old, spec) else { return Ok(()) };
    if observed.rights.allow(Purpose::Budget) {
        apply_all_or_none(session, &[budget]).await?;
    }
    Ok(())
}

/// Gives why the API server refuses one of `objects`, if it does. It has then taken back those before that one.
async fn apply_all_or_none(session: &Session, objects: &[Object]) -> Result<Option<String>> {
    for (position, object) in objects.iter().enumerate() {
        match session.log.apply(object).await {
            Ok(_) => {}
            Err(Failure { fault: Fault::Refused(_) | Fault::NotFound, problem, .. }) => {
                for made in &objects[..position] {
                    session.log.remove(&made.key()).await?;
                }
                return Ok(Some(problem.message));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(None)
}
