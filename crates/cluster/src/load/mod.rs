//! `load`: has every node pull every image from a seed, and then takes back all that it did to the cluster,
//! unless it is to keep the images there.

mod nodes;
pub mod plan;

pub use plan::{ImageLoad, NodeLoad};

use super::chunks::Payload;
use super::gate::Gate;
use super::mirror::{self, Mirrored};
use super::model::{Fault, Inputs, Ledger, Options, Result, SeedSpec};
use super::placement::{Tried, hazards};
use super::run::{Rehearsal, Session};
use super::seed::{self, Converge, bring_up, checks, claim, finish, health, inspect, open};
use super::{repair, up};
use ociseed_base::{Interrupted, refuse_for};
use ociseed_images::{Images, Summary};
use ociseed_node::Injectors;

pub struct Outcome {
    pub spec: SeedSpec,
    /// Each with the name to pull.
    pub images: Vec<Summary>,
    pub mirror: Option<Ledger>,
    pub nodes: Vec<NodeLoad>,
    /// False if something that was to go is still there.
    pub is_clean: bool,
}

pub async fn load(session: &Session, options: &Options, images: Images, injectors: Injectors) -> Result<Outcome> {
    if options.is_lasting() {
        return load_and_keep(session, options, images, injectors).await;
    }
    let (mut inputs, mut payload) = session.guard(Box::pin(open::survey(session, options, images, injectors))).await?;
    let seed_and_pull = async {
        let (spec, mirrored) = match options.has_sources() {
            true => bring_up(session, &Gate::default(), &mut inputs, &mut payload)
                .await
                .map(|(spec, proof)| (spec, proof.mirrored))?,
            false => use_running(session, &mut inputs, &payload).await?,
        };
        pull(session, &inputs, &payload, spec, &mirrored).await
    };
    let outcome = session.guard(Box::pin(seed_and_pull)).await;
    let has_failed = outcome.as_ref().map_or(true, |outcome| outcome.nodes.iter().any(NodeLoad::has_failed));
    if has_failed {
        session.events.failed();
    }
    let failures = Box::pin(finish::undo(Converge { session, inputs: &inputs, payload: &payload }, has_failed)).await;
    let is_clean = finish::close(session, failures, inputs.running.finished().is_some()).await;
    Ok(Outcome { is_clean, ..outcome? })
}

/// The seed stays, since the nodes that join later pull from it. So this is an `up` or a `repair`, with the pulls added.
async fn load_and_keep(session: &Session, options: &Options, images: Images, injectors: Injectors) -> Result<Outcome> {
    let (mut inputs, mut payload) = match options.has_sources() {
        true => session.guard(Box::pin(open::survey(session, options, images, injectors))).await?,
        false => session.guard(Box::pin(repair::survey(session, options, injectors))).await?,
    };
    let attempted = match options.has_sources() {
        true => session.guard(Box::pin(bring_up(session, &Gate::default(), &mut inputs, &mut payload))).await,
        false if inputs.content.images.is_empty() => Err(health::no_answer(&session.seed).into()),
        false => session.guard(Box::pin(repair::restore(session, &mut inputs, &mut payload))).await,
    };
    let interrupted = || Err(Interrupted::ByUser.into());
    let pulled = match &attempted {
        Ok((spec, proof)) => {
            let pulls = pull(session, &inputs, &payload, spec.clone(), &proof.mirrored);
            session.unless_interrupted(Box::pin(pulls)).await.unwrap_or_else(interrupted)
        }
        Err(failure) => Err(failure.clone()),
    };
    let spec = up::conclude(Converge { session, inputs: &inputs, payload: &payload }, attempted).await?.spec;
    Ok(Outcome { spec, ..pulled? })
}

async fn pull(
    session: &Session,
    inputs: &Inputs,
    payload: &Payload,
    spec: SeedSpec,
    mirrored: &Mirrored,
) -> Result<Outcome> {
    let load = inputs.options.load().cloned().unwrap_or_default();
    let mut images = mirror::with_pull_names(&inputs.content.images, &spec);
    images.retain(|image| !image.is_superseded());
    let mut nodes = plan::plan(inputs.facts.nodes.as_deref(), &load, &images, spec.is_pinned());
    for node in &mut nodes {
        mirrored.left_out.get(&node.name).into_iter().for_each(|why| node.give_up(&why.message));
    }
    if !inputs.options.dry_run {
        nodes::load(session, payload, &spec, inputs, mirrored.ledger.as_ref(), &mut nodes).await?;
    }
    Ok(Outcome { spec, images, mirror: mirrored.ledger.clone(), nodes, is_clean: true })
}

/// Takes the running seed as it is, and gives it a mirror if one is asked for.
async fn use_running(session: &Session, inputs: &mut Inputs, payload: &Payload) -> Result<(SeedSpec, Mirrored)> {
    let mut tried = Tried::default();
    let has_seed = inputs.running.finished().is_some();
    refuse_for(if has_seed { open::open(session, inputs, &mut tried).await? } else { checks::problems(inputs) })?;
    let status = inspect::status(&session.api, &session.seed).await?;
    // Trouble on some node is for that node's row of the table.
    if let Some(trouble) = status.trouble().filter(|_| status.images.is_empty() || !has_seed) {
        return Err(trouble.into());
    }
    inputs.content.images = status.images;

    let mut spec = seed::resolve(inputs, &tried)?;
    hazards::warnings(&spec, inputs).into_iter().for_each(|warning| session.events.warning(warning));
    refuse_for(mirror::obstacles(&Rehearsal { session, inputs, spec: &spec }).await?)?;
    if !inputs.options.dry_run {
        Converge { session, inputs, payload }.spread(&spec).await?;
    }
    if inputs.options.dry_run || spec.mirror.is_none() {
        return Ok((spec, Mirrored::default()));
    }
    refuse_for(Vec::from_iter(claim::claim(session, &spec).await?))?;
    mirror::refuse_a_node_port(session, &spec, inputs.running.ledger.as_ref()).await?;
    loop {
        match mirror::start(session, &payload.injectors, &spec, inputs).await {
            Err(failure) if matches!(failure.fault, Fault::RelayCarrier(_)) => {
                spec = seed::next(&spec, failure, inputs, &mut tried)?
            }
            outcome => return Ok((spec, outcome?)),
        }
    }
}
