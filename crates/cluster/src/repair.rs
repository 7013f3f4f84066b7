//! `repair`: makes the cluster match the stored spec again, with no sources. It is an `up` whose settings and images are
//! those of the running seed.

use crate::deploy::{Outcome, Rollout};
use crate::gate::Gate;
use crate::health;
use crate::model::{Content, Result};
use crate::run::Session;
use ociseed_base::Problem;
use ociseed_images::Images;
use ociseed_registry::digest::Digest;

pub async fn repair(session: &Session) -> Result<Outcome> {
    let gate = Gate::default();
    Box::pin(survey(session, &gate).await?.run()).await
}

/// Gives the run that would make the running seed again. It changes nothing.
pub(crate) async fn survey<'a>(session: &'a Session, gate: &'a Gate) -> Result<Rollout<'a>> {
    let status = session.guard(Box::pin(health::inspect(&session.api, &session.seed))).await?;
    let old = &status.spec;
    let mut rollout = Rollout::survey(session, gate, Images::default(), Some(old)).await?;
    let running = &rollout.observed.running;
    if running.finished_spec() != Some(old) {
        let problem = Problem::new("no run has finished this seed, so there is nothing to repair");
        return Err(problem.hint(format!("run {}", session.seed.command("up SOURCE…"))).into());
    }
    let is_served = old.catalog.index == Some(Digest::of(&status.index_bytes));
    let index_bytes = if is_served { status.index_bytes } else { running.index_copy().unwrap_or_default() };
    rollout.content = Content::of_the_running(old, index_bytes);
    Ok(rollout)
}
