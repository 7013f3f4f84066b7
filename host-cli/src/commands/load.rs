//! `load`: every image on every node.

use super::cluster::{seed_json, told};
use super::output::table;
use super::trust::Trust;
use super::{Context, open};
use crate::cli;
use anyhow::{Result, bail};
use ociseed_base::{Problem, WrongCall, count};
use ociseed_cluster as cluster;
use ociseed_cluster::load::plan::Outcome;
use ociseed_cluster::load::{ImageLoad, NodeLoad};
use ociseed_cluster::model::{Command, Load, Options};
use ociseed_cluster::run::Session;
use ociseed_cluster::survey;
use ociseed_images::Images;
use serde_json::json;

pub async fn load(arguments: cli::Load, context: &Context<'_>) -> Result<()> {
    let (up, events) = (&arguments.up, &context.events);
    let (mut options, injectors) = (up.options()?, up.shape.injectors.load()?);
    // Here they say which nodes get the images. The seed may run on any.
    let load = Load {
        nodes: std::mem::take(&mut options.settings.nodes),
        parallel: arguments.parallel.into(),
        has_sources: up.sources.has_any(),
        keeps: arguments.keep,
        is_forced: arguments.force,
    };
    let trust = Trust::of(&up.sources)?;
    if !load.has_sources && !trust.is_empty() {
        bail!(WrongCall(format!("a key checks a SOURCE; for the running seed, give seed://{}", options.seed)));
    }
    let api = context.connect(&up.access.login, &options.seed.namespace).await?;
    let seed = options.seed.clone();
    let told = told(&seed);
    let images = if load.has_sources {
        let platforms = context.interrupt.unless(async { survey::platforms(&api, &load.nodes).await.map_err(&told) });
        open::whole(&up.sources.or_for(platforms.await?), &up.access.login, context).await?
    } else {
        Images::default()
    };
    trust.enter(&mut options.settings);
    let options = Options { command: Command::Load(load), ..options.clone() };
    let session = Session::new(&api, &options, events, &context.interrupt);
    let outcome = cluster::load::load(&session, &options, images, injectors).await.map_err(told)?;

    let mut json = seed_json(&outcome.spec, outcome.mirror.as_ref(), &outcome.images);
    (json["nodes"], json["dryRun"]) = (json!(outcome.nodes), up.run.dry_run.into());
    context.terminal.result(&json, &node_table(&outcome.nodes))?;
    if outcome.nodes.iter().flat_map(|node| &node.images).any(|image| image.outcome == Outcome::Loaded) {
        events.note(match arguments.keep {
            true => format!(
                "The seed and the images stay, also for nodes that join, until {}.",
                options.seed.command("down")
            ),
            false => "The kubelet may evict images that no pod uses when its disk runs low. --keep holds them.".into(),
        });
        events.note("A pod that names :latest, or no tag, needs imagePullPolicy: IfNotPresent.");
    }
    let failed: Vec<&str> =
        outcome.nodes.iter().filter(|node| node.has_failed()).map(|node| node.name.as_str()).collect();
    if !failed.is_empty() {
        let message = format!(
            "{} of {} did not get every image: {}",
            failed.len(),
            count(outcome.nodes.len(), "node"),
            failed.join(", ")
        );
        bail!(Problem::new(message).hint("when they are mended, load them with --node"));
    }
    if !outcome.is_clean {
        bail!(Problem::new("the images are loaded, but the seed was not removed whole").hint(format!(
            "run {}",
            options.seed.command(if up.sources.has_any() && !arguments.keep { "down" } else { "repair" })
        )));
    }
    Ok(())
}

fn node_table(nodes: &[NodeLoad]) -> String {
    let row = |node: &NodeLoad, image: &ImageLoad| {
        let outcome = format!("{:?}", image.outcome).to_lowercase();
        [
            node.name.clone(),
            image.pull.clone(),
            image.reason.as_ref().map_or(outcome.clone(), |reason| format!("{outcome}: {reason}")),
        ]
    };
    table(
        ["NODE", "IMAGE", "OUTCOME"],
        nodes.iter().flat_map(|node| node.images.iter().map(move |image| row(node, image))),
    )
}
