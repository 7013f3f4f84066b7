//! What only a pull can tell of a seed.

use crate::health::{self, NodeCheck, Status, reach};
use crate::model::{Failure, Fault, Node, Result};
use crate::run::Session;
use crate::{mirror, survey};
use ociseed_base::Problem;
use std::collections::BTreeSet;

/// Has nodes pull: `every_node`, or only those on which a mirror waits for its first pull.
pub async fn status(session: &Session, every_node: bool) -> Result<Status> {
    let read = async || session.guard(Box::pin(health::inspect(&session.api, &session.seed))).await;
    let mut status = read().await?;
    let unproved = status.mirror.as_ref().map(|ledger| ledger.unproved.clone()).unwrap_or_default();
    if !every_node && unproved.is_empty() {
        return Ok(status);
    }
    let unlisted =
        Problem::new("--nodes needs the permission to list nodes").hint("docs/rbac/ has the role ociseed-survey");
    let Some(mut known) = survey::nodes(&session.api).await? else {
        return if every_node { Err(unlisted.into()) } else { Ok(status) };
    };
    known.retain(|node: &Node| every_node || (unproved.contains(&node.name) && !node.is_down()));
    session.events.step(if every_node {
        "Having each node pull from the seed"
    } else {
        "Trying the mirror with a pull"
    });
    let checks = match reach::check(session, &status.spec, status.mirror.as_ref(), &known).await {
        // A user who may only look is told that nothing is proved.
        Err(Failure { fault: Fault::Refused(_), .. }) if !every_node => return Ok(status),
        outcome => outcome?,
    };
    let works = |check: &&NodeCheck| check.reach.is_ok() && matches!(check.mirror, Some(Ok(())));
    let proved = BTreeSet::from_iter(checks.iter().filter(works).map(|check| check.name.clone()));
    if let Some(ledger) = status.mirror.as_ref().filter(|_| !unproved.is_disjoint(&proved)) {
        mirror::note_proved(session, ledger, &proved).await;
    }
    // These pulls have taken the place of what the ledger says.
    status.unproved = None;
    status.problems.extend(health::of_nodes(&session.seed, &checks));
    status.nodes = every_node.then_some(checks);
    Ok(status)
}
