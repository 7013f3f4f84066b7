//! `load`: has every node pull every image from a seed, and then takes back all that it did to the cluster,
//! unless it is to keep the images there.

mod nodes;
pub mod plan;

pub use plan::{ImageLoad, NodeLoad, Outcome as ImageOutcome};

use super::gate::Gate;
use super::mirror;
use super::model::{Ledger, Result, SeedSpec};
use super::run::Session;
use crate::deploy::{self, Ending, Rollout, Seeded};
use crate::repair;
use ociseed_base::Interrupted;
use ociseed_images::{Images, Summary};

pub struct Loaded {
    pub spec: SeedSpec,
    /// Each with the name to pull.
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
    pub nodes: Vec<NodeLoad>,
    /// False if something that was to go is still there.
    pub is_clean: bool,
    /// What `--keep` has made of the seed.
    pub outcome: Option<deploy::Outcome>,
}

pub async fn load(session: &Session, images: Images) -> Result<Loaded> {
    let command = &session.request.command;
    let gate = Gate::default();
    let mut rollout = if command.restores() {
        repair::survey(session, &gate).await?
    } else {
        Rollout::survey(session, &gate, images, None).await?
    };
    let seeded = rollout.bring_up().await;
    let loaded = match &seeded {
        Ok(seeded) => pull_until_stopped(&rollout, seeded).await,
        Err(failure) => Err(failure.clone()),
    };

    // With --keep the seed stays, since the nodes that join later pull from it.
    if command.is_lasting() {
        let outcome = Box::pin(deploy::conclude(rollout.converge(), seeded)).await?;
        return Ok(Loaded { spec: outcome.spec.clone(), outcome: Some(outcome), ..loaded? });
    }
    let mut ending = Ending::Loaded;
    if !loaded.as_ref().is_ok_and(|loaded| !loaded.nodes.iter().any(NodeLoad::has_failed)) {
        session.events.failed();
        ending = Ending::Failed;
    }
    let is_clean = deploy::take_back(rollout.converge(), ending).await;
    Ok(Loaded { is_clean, ..loaded? })
}

async fn pull_until_stopped(rollout: &Rollout<'_>, seeded: &Seeded) -> Result<Loaded> {
    let session = rollout.session;
    let pulls = Box::pin(pull(rollout, &seeded.spec));
    // The guard stops nothing after a commit.
    if session.request.command.is_lasting() {
        return session.unless_interrupted(pulls).await.unwrap_or(Err(Interrupted::ByUser.into()));
    }
    session.guard(pulls).await
}

async fn pull(rollout: &Rollout<'_>, spec: &SeedSpec) -> Result<Loaded> {
    let Rollout { session, content, observed, features, .. } = rollout;
    let ledger = features.mirror.ledger();
    let without_the_mirror = features.mirror.left_out();
    let asked = session.request.command.load().cloned().unwrap_or_default();
    let mut images = mirror::with_pull_names(&content.images, spec);
    images.retain(|image| !image.is_superseded());
    let mut loads = plan::plan(observed.nodes.as_deref(), &asked, &images, spec.route());
    for load in &mut loads {
        if let Some(why) = without_the_mirror.get(&load.name) {
            load.give_up(&why.message);
        }
    }
    if !session.request.dry_run {
        nodes::load(session, spec, observed.known_nodes(), ledger.as_ref(), &mut loads).await?;
    }
    Ok(Loaded { spec: spec.clone(), images, mirror: ledger, nodes: loads, is_clean: true, outcome: None })
}
