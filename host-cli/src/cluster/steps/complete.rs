//! What a seed gets once the old one has gone: its own number of replicas, and what looks after it with no CLI running.

use super::start;
use crate::cluster::k8s::{Key, Kind, Object, PodState};
use crate::cluster::model::options::Via;
use crate::cluster::model::record::Progress;
use crate::cluster::model::{Failure, Fault, Inputs, Ledger, OwnPod, Result, SeedSpec};
use crate::cluster::objects::{joiners, objects, sendable, service};
use crate::cluster::plan::{self, Tried};
use crate::cluster::session::Session;
use crate::cluster::survey::Doing;
use crate::problem::{Problem, count};

/// The pods as a run's commit leaves them.
#[derive(Default)]
pub struct Replicas {
    /// What the Deployment asks for.
    pub scale: u32,
    pub full: u32,
    /// Why those are fewer.
    pub obstacle: Option<Failure>,
}

/// Lowers the number in `spec` to what can be had, but not below what the seed had before. Gives how many are full.
pub async fn replicas(session: &Session, spec: &mut SeedSpec, inputs: &Inputs, mut found: Replicas) -> Result<u32> {
    let (log, events, revision) = (&session.log, &session.events, objects(spec).revision().to_owned());
    let has_replaced = replace_stranded(session, spec, inputs, &revision).await?;
    if found.scale != spec.replicas {
        log.apply(&sendable(spec, &objects(spec).deployment, spec.replicas)).await?;
    }
    if found.full < spec.replicas && (found.scale < spec.replicas || has_replaced) {
        events.step(format!("Filling {}", count((spec.replicas - found.full) as usize, "more replica")));
        let (full, obstacle) =
            start::several(session, &revision, spec.replicas, |_| true, |pod| pod.is_ready()).await?;
        (found.full, found.obstacle) = (full.len() as u32, obstacle);
    }
    if found.full < spec.replicas {
        events.failed();
        let why = found.obstacle.map_or(Problem::new("the node of another is down"), |failure| {
            *failure.about("another cannot start").problem
        });
        let problem =
            Problem::new(format!("only {} of {} are full", found.full, count(spec.replicas as usize, "replica")));
        events.warning(
            problem
                .including(why)
                .hint(format!("when that is mended, run {}", spec.seed.command("repair")))
                .to_string(),
        );
        let before = inputs.running.finished().map_or(1, |old| old.spec.replicas);
        spec.replicas = found.full.max(before.min(spec.replicas));
        log.apply(&sendable(spec, &objects(spec).deployment, spec.replicas)).await?;
    }
    Ok(found.full.min(spec.replicas))
}

/// A streamed pod on a dead node is a copy that may come back. It goes only if it is stale, or another node can take over.
async fn replace_stranded(session: &Session, spec: &SeedSpec, inputs: &Inputs, revision: &str) -> Result<bool> {
    let Some(old) = inputs.running.finished().filter(|old| old.revision == revision) else { return Ok(false) };
    let stranded = Vec::from_iter(inputs.running.replicas().filter(|pod| session.is_stranded(pod)));
    let alive = inputs.running.replicas().filter(|pod| pod.is_running() && !session.is_stranded(pod)).count();
    let has_spare_node = plan::room(inputs, &Tried::default(), &spec.placement, spec.is_pinned()) as usize > alive;
    if spec.via == Via::Stream && old.spec.index == spec.index && !has_spare_node {
        return Ok(false);
    }
    for pod in &stranded {
        session.discard(pod).await?;
    }
    Ok(!stranded.is_empty() && has_spare_node)
}

/// The copy of the record, the budget, and the mirror's joiners. What admission refuses is left out, with a warning.
pub async fn guards(session: &Session, spec: &SeedSpec, inputs: &Inputs, ledger: Option<&Ledger>) -> Result<()> {
    let (objects, events) = (objects(spec), &session.events);
    session.log.apply(&Object::from(&objects.account)).await?;
    let no_budget = "the seed has no PodDisruptionBudget, so a drain does not wait for its last full replica";
    if spec.replicas > 1 && !spec.may_have_budget {
        events.warning(format!("{no_budget}: you may not manage one; docs/rbac/ has the role"));
    }
    let joiners = ledger.map(|ledger| joiners(spec, ledger, inputs.facts.known_nodes())).unwrap_or_default();
    let no_joiners = "nodes that join later will not get the mirror";
    let budget = objects.budget.iter().map(|own| (Object::from(own), no_budget));
    for (object, loss) in budget.chain(joiners.iter().map(|own| (Object::from(own), no_joiners))) {
        match session.log.apply(&object).await {
            Err(Failure { fault: Fault::Refused(_), problem, .. }) => {
                events.warning(format!("{loss}: {}", problem.message))
            }
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

/// Gives a running stream a replica on each node that a `load` is for. The undo log takes that back.
pub async fn widen(session: &Session, spec: &SeedSpec, inputs: &Inputs) -> Result<()> {
    let Some(old) = inputs.running.finished().filter(|old| old.progress == Progress::Finished) else { return Ok(()) };
    let scale = plan::replicas::scale(spec, &old.revision, inputs, &Tried::default());
    let key = Key::new(Kind::Deployment, &spec.seed.name);
    if Some(scale) > old.scale
        && let Some(live) = session.api.get_object(&key).await.doing("read the seed")?
    {
        session.events.step(format!("Spreading the seed over {scale} nodes"));
        let near = SeedSpec { prefers_own_node: spec.prefers_own_node, ..old.spec.clone() };
        for object in service(&near, &old.revision).iter().map(Object::from).chain([live.scaled(scale)]) {
            session.log.apply(&object).await?;
        }
        start::several(session, &old.revision, scale, |_| true, |pod| pod.is_ready()).await?;
    }
    Ok(())
}
