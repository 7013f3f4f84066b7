//! Has each node pull the probe image, to see whether it reaches the seed and has the mirror.

use super::troubles::NodeCheck;
use crate::access::{NODES_AT_ONCE, PULL_PATIENCE};
use crate::mirror::{explain_pull, pull_the_probes};
use crate::model::{Health, Ledger, Node, Result, SeedSpec};
use crate::pods::{Obstacle, Pull, PullError, Target, pulls, short_lived};
use crate::run::{Queue, Session, pull};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::Problem;
use ociseed_kube::Kind;

/// It takes no lock, and leaves nothing behind.
pub async fn check(
    session: &Session,
    spec: &SeedSpec,
    ledger: Option<&Ledger>,
    nodes: &[Node],
) -> Result<Vec<NodeCheck>> {
    let checks = nodes.iter().filter(|node| node.os == "linux").map(|node| check_one(session, spec, ledger, node));
    let outcome = session.guard(Box::pin(stream::iter(checks).buffered(NODES_AT_ONCE).try_collect())).await;
    session.log.settle().await?;
    for key in session.log.existing(Kind::Pod) {
        session.log.discard(&key, None).await?;
    }
    outcome
}

async fn check_one(session: &Session, spec: &SeedSpec, ledger: Option<&Ledger>, node: &Node) -> Result<NodeCheck> {
    let name = node.name.clone();
    let distribution = node.distribution;
    if let Health::Down(reason) = &node.health {
        let why = Err(Problem::new(format!("it is not ready: {reason}")));
        return Ok(NodeCheck { name, distribution, mirror: ledger.map(|_| why.clone()), reach: why });
    }
    let target = Target { name: &node.name, node: Some(node) };
    let of_mirror = |error: &PullError| explain_pull(error, target, spec, ledger);
    let of_seed = |error: &PullError| match error.obstacle {
        Some(Obstacle::WantsTls) if ledger.is_some() => of_mirror(error),
        _ => pulls::explain(error, Some(node), spec.port),
    };
    let (pulls, _) =
        pull::probe(session, &short_lived::probe(spec, "1", Some(target)), PULL_PATIENCE, Queue::Wait).await?;
    let reach = verdict(pulls, of_seed);

    let mut mirror = None;
    if let Some(ledger) = ledger.filter(|ledger| !ledger.hosts.is_empty()) {
        mirror = Some(verdict(pull_the_probes(session, spec, ledger, target).await?, of_mirror));
    }
    Ok(NodeCheck { name, distribution, reach, mirror })
}

/// The last of `pulls` decides.
fn verdict(mut pulls: Vec<Pull>, explain: impl Fn(&PullError) -> Problem) -> Result<(), Problem> {
    match pulls.pop() {
        Some(Pull::Done(_)) => Ok(()),
        Some(Pull::Failed(error)) => Err(explain(&error)),
        Some(Pull::NotTried(why)) => Err(Problem::new(why)),
        None => Err(Problem::new("its pod has no container")),
    }
}
