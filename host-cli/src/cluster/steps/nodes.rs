//! Has each node pull the probe image, to see whether it reaches the seed and has the mirror.

use super::prove::{NODES_AT_ONCE, PULL_PATIENCE};
use super::pull;
use crate::cluster::k8s::Kind;
use crate::cluster::model::{Health, Ledger, Node, Result, SeedSpec};
use crate::cluster::objects::short_lived::{self, Target};
use crate::cluster::plan::diagnose::Pull;
use crate::cluster::plan::health::NodeCheck;
use crate::cluster::plan::mirror::explain_pull;
use crate::cluster::session::Session;
use futures::{StreamExt, TryStreamExt, stream};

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
    let (name, target) = (node.name.clone(), Target { name: &node.name, node: Some(node) });
    if let Health::Down(reason) = &node.health {
        let why = Err(format!("it is not ready: {reason}"));
        return Ok(NodeCheck { name, mirror: ledger.map(|_| why.clone()), reach: why });
    }
    let verdict = |mut pulls: Vec<Pull>, ledger| match pulls.pop() {
        Some(Pull::Done(_)) => Ok(()),
        Some(Pull::Failed(why)) => Err(explain_pull(&why, &node.name, spec, ledger).message),
        Some(Pull::NotTried(why)) => Err(why),
        None => Err("its pod has no container".into()),
    };
    let reach = verdict(pull::run(session, &short_lived::probe(spec, "1", Some(target)), PULL_PATIENCE).await?.0, None);
    let mirror = match ledger.and_then(|ledger| ledger.hosts.first()) {
        Some(host) => {
            let image = format!("{host}/{}", ociseed_registry::probe::IMAGE);
            Some(verdict(pull::images(session, spec, target, &[&image], PULL_PATIENCE).await?, ledger))
        }
        None => None,
    };
    Ok(NodeCheck { name, reach, mirror })
}
