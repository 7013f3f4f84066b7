//! `status --nodes`: what only a pull can tell.

use super::model::Result;
use super::plan::health;
use super::session::Session;
use super::steps::nodes;
use super::survey::{self, Status};
use crate::problem::Problem;

pub async fn check_nodes(session: &Session, status: &mut Status) -> Result<()> {
    let unlisted =
        Problem::new("--nodes needs the permission to list nodes").hint("docs/rbac/ has the role ociseed-survey");
    let known = survey::nodes(&session.api).await?.ok_or(unlisted)?;
    session.events.step("Having each node pull from the seed");
    let checks = nodes::check(session, &status.spec, status.mirror.as_ref(), &known).await?;
    status.problems.extend(health::of_nodes(&session.seed, &checks));
    status.nodes = Some(checks);
    Ok(())
}
