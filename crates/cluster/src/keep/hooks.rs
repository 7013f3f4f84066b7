//! Where `load --keep` joins a run.

use super::{hold, objects, plan};
use crate::feature::{Feature, Scene};
use crate::model::{Component, Node, Record, Result, Running, SeedSpec};
use crate::pods::diagnose;
use async_trait::async_trait;
use ociseed_base::Problem;
use ociseed_kube::Key;
use ociseed_node::Arch;

#[derive(Default)]
pub struct Keeping;

#[async_trait(?Send)]
impl Feature for Keeping {
    /// A spec does not say which image runs on which architecture, so it cannot give the DaemonSets themselves.
    fn other_keys(&self, spec: &SeedSpec) -> Vec<Key> {
        objects::keys(spec)
    }

    fn pods_on(&self, spec: &SeedSpec, node: &Node) -> usize {
        let (Some(keep), Some(arch)) = (&spec.keep, Arch::from_name(&node.arch)) else { return 0 };
        if keep.nodes.includes(node) { keep.pods.get(&arch).copied().unwrap_or(0) } else { 0 }
    }

    fn problems(&self, record: &Record, running: &Running, nodes: &[Node]) -> Vec<Problem> {
        let unready = diagnose::unready_pods(&record.spec.seed, running, nodes, &[Component::Keeper]);
        let mut problems = Vec::new();
        problems.extend(Problem::new("some nodes do not hold the images yet").details(unready).if_it_has_details());
        if record.names_its_objects() {
            problems.extend(plan::stale(&record.spec, running));
        }
        problems
    }

    async fn complete(&self, scene: Scene<'_>, spec: &SeedSpec) -> Result<()> {
        let Some(keep) = &spec.keep else { return Ok(()) };
        let mut images = scene.content.images.clone();
        // The seed may not have answered before it was repaired.
        if images.is_empty() {
            images = hold::served_images(scene.session, spec).await?;
        }
        hold::start(scene.session, spec, keep, scene.observed.nodes.as_deref(), &images).await
    }
}
