//! What only a pull can tell of a seed.

use crate::health::{self, NodeCheck, Status, reach};
use crate::model::{Failure, Fault, Result};
use crate::run::Session;
use crate::{mirror, safeguards, survey};
use ociseed_base::Problem;
use std::collections::BTreeSet;

/// Which nodes `status` has pull.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pulls {
    /// `--nodes`.
    OnEveryNode,
    /// Only those on which a mirror waits for its first pull.
    WhereUnproved,
}

pub async fn status(session: &Session, pulls: Pulls) -> Result<Status> {
    let Session { api, seed, .. } = session;
    let read = async { tokio::try_join!(health::inspect(api, seed), survey::daemon_sets(api)) };
    let (mut status, daemon_sets) = session.guard(Box::pin(read)).await?;
    status.risks.extend(safeguards::circles(&status.spec, &status.images, &daemon_sets));
    let checks = match pulls {
        Pulls::OnEveryNode => Some(check_every_node(session, &status).await?),
        Pulls::WhereUnproved => check_the_unproved(session, &status).await?,
    };
    let Some(checks) = checks else { return Ok(status) };

    if let Some(ledger) = &status.mirror {
        let working = checks.iter().filter(|check| check.reach.is_ok() && check.mirror == Some(Ok(())));
        let proved: BTreeSet<String> = working.map(|check| check.name.clone()).collect();
        if !ledger.unproved.is_disjoint(&proved) {
            mirror::note_proved(session, ledger, &proved).await;
        }
    }
    // These pulls have taken the place of what the ledger says.
    status.unproved = None;
    status.problems.extend(health::of_nodes(&session.seed, &checks));
    if pulls == Pulls::OnEveryNode {
        status.nodes = Some(checks);
    }
    Ok(status)
}

async fn check_every_node(session: &Session, status: &Status) -> Result<Vec<NodeCheck>> {
    let Some(nodes) = survey::nodes(&session.api).await? else {
        let problem = Problem::new("--nodes needs the permission to list nodes");
        return Err(problem.hint("docs/rbac/ has the role ociseed-survey").into());
    };
    session.events.step("Having each node pull from the seed");
    reach::check(session, &status.spec, status.mirror.as_ref(), &nodes).await
}

/// `None` if there is no such node, or if the user may only look. `status` then says that nothing is proved.
async fn check_the_unproved(session: &Session, status: &Status) -> Result<Option<Vec<NodeCheck>>> {
    let Some(ledger) = status.mirror.as_ref().filter(|ledger| !ledger.unproved.is_empty()) else { return Ok(None) };
    let Some(mut nodes) = survey::nodes(&session.api).await? else { return Ok(None) };
    nodes.retain(|node| ledger.unproved.contains(&node.name) && !node.is_down());
    session.events.step("Trying the mirror with a pull");
    match reach::check(session, &status.spec, Some(ledger), &nodes).await {
        Ok(checks) => Ok(Some(checks)),
        Err(Failure { fault: Fault::Refused(_), .. }) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// `None` unless a run has finished the seed.
pub async fn running_spec(
    api: &ociseed_kube::Api,
    seed: &crate::model::Seed,
) -> Result<Option<crate::model::SeedSpec>> {
    Ok(crate::recovery::running(api, seed).await?.finished_spec().cloned())
}
