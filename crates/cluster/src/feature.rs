//! What a run asks of an optional part of a seed, such as the mirror.
//!
//! A feature is a folder with one type that implements [`Feature`]. Outside that folder it needs a field of the request's
//! `Settings`, a field of the `SeedSpec`, and a line in the list in `features.rs`. The run calls each hook of each feature,
//! so a hook does nothing for a seed that does not have its feature.

use crate::model::{Content, Node, Observed, Record, Result, Running, SeedSpec};
use crate::run::{Rehearsal, Session};
use async_trait::async_trait;
use ociseed_base::Problem;
use ociseed_kube::{Key, Object};

/// What a feature works with during a run.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub session: &'a Session,
    pub content: &'a Content,
    pub observed: &'a Observed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    /// Some nodes cannot pull until the operator has applied settings or reloaded their runtime.
    AwaitsTheOperator,
}

/// What an undo goes back to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UndoTo {
    /// The seed as the run found it.
    TheStart,
    /// A plain `load` also removes what an earlier run has left, if that never finished a seed.
    NoSeed,
}

/// What an undo could not take back.
pub struct Remains {
    pub problem: Problem,
    /// The objects that must stay because of that.
    pub needed: Vec<Key>,
}

/// The hooks without I/O come first. The others follow in the order of a run.
#[async_trait(?Send)]
pub trait Feature {
    /// Its objects that follow from the spec alone. `status` compares them with the cluster.
    fn objects(&self, _spec: &SeedSpec) -> Vec<Object> {
        Vec::new()
    }

    /// The names of its other lasting objects. A run deletes each object of the seed that nothing names.
    fn other_keys(&self, _spec: &SeedSpec) -> Vec<Key> {
        Vec::new()
    }

    /// How many lasting pods it has on `node`, for a quota.
    fn pods_on(&self, _spec: &SeedSpec, _node: &Node) -> usize {
        0
    }

    /// Its settings, each with the flag that sets it. `running` is empty for a spec that is not running yet.
    fn flags(&self, _spec: &SeedSpec, _running: &Running) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// What no other seed may have at the same time, as a message calls it.
    fn claims(&self, _spec: &SeedSpec) -> Vec<String> {
        Vec::new()
    }

    /// Whether [`Self::start`] changes the settings of the nodes' runtimes, so that a pull which has failed may work afterwards.
    fn sets_up_runtimes(&self, _spec: &SeedSpec) -> bool {
        false
    }

    /// For `status`. `repair` must fix each of these. `nodes` is empty if we may not list them.
    fn problems(&self, _record: &Record, _running: &Running, _nodes: &[Node]) -> Vec<Problem> {
        Vec::new()
    }

    /// What is in the way of it. This must change nothing, since a dry run asks too.
    async fn obstacles(&self, _rehearsal: &Rehearsal<'_>) -> Result<Vec<Problem>> {
        Ok(Vec::new())
    }

    /// The last checks before a real run's first attempt. The run has its claims by then.
    async fn prepare(&self, _scene: Scene<'_>, _spec: &SeedSpec) -> Result<()> {
        Ok(())
    }

    /// The seed's relays have been replaced early, since the old ones would not reach the new replicas.
    async fn replace_relays(&self, _scene: Scene<'_>, _spec: &SeedSpec) -> Result<()> {
        Ok(())
    }

    /// Sets it up and proves it, before the commit.
    async fn start(&self, _scene: Scene<'_>, _spec: &SeedSpec) -> Result<Readiness> {
        Ok(Readiness::Ready)
    }

    /// After the commit: takes back what the old seed had of it and `spec` has not. Gives old objects that must stay.
    async fn retire(&self, _scene: Scene<'_>, _spec: &SeedSpec) -> Vec<Key> {
        Vec::new()
    }

    /// Last of all: adds the part that goes on working with no CLI running.
    async fn complete(&self, _scene: Scene<'_>, _spec: &SeedSpec) -> Result<()> {
        Ok(())
    }

    /// Takes back what it has done outside the cluster's objects. The undo log restores those afterwards.
    async fn undo(&self, _scene: Scene<'_>, _goal: UndoTo) -> Result<(), Remains> {
        Ok(())
    }

    /// The same for `down`. An error keeps the seed. With `--force` it gives what it could not do instead.
    async fn remove(&self, _session: &Session, _running: &Running, _nodes: Option<&[Node]>) -> Result<Option<Problem>> {
        Ok(None)
    }
}
