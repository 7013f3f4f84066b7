//! `load`: every image on every node.

use super::cluster::{explain_failure, holding_the_lock, seed_json};
use super::output::{Width, table};
use super::trust::Trust;
use super::{Context, open};
use crate::cli;
use anyhow::{Result, bail};
use ociseed_base::{Problem, WrongCall, count};
use ociseed_cluster::history::{Provenance, record};
use ociseed_cluster::{Command, ImageOutcome, Load, NodeLoad};
use ociseed_images::Images;
use serde_json::json;

pub async fn load(arguments: cli::Load, context: &Context<'_>) -> Result<()> {
    let (sources, login) = (&arguments.up.sources, &arguments.up.seeding.access.login);
    let mut request = arguments.request()?;
    let seed = request.seed.clone();
    let trust = Trust::of(sources)?;
    if !sources.has_any() && !trust.is_empty() {
        bail!(WrongCall(format!("a key checks a SOURCE; for the running seed, give seed://{seed}")));
    }
    trust.store_in(&mut request.flags);
    let api = context.connect(login, &seed.namespace).await?;
    let mut images = Images::default();
    if let Command::Load(Load { has_sources: true, nodes, .. }) = &request.command {
        let platforms = async { ociseed_cluster::platforms(&api, nodes).await.map_err(explain_failure(&seed)) };
        let platforms = context.interrupt.unless(platforms).await?;
        images = open::whole(&sources.with_default_platforms(platforms), login, context).await?;
    }
    let session = context.session(&api, request);
    let work = async {
        let run = session.for_a_run(session.request.clone());
        let loaded = ociseed_cluster::load(&run, images).await.map_err(explain_failure(&seed))?;
        if let Some(outcome) = &loaded.outcome {
            record(&session, outcome, Provenance::of("load")).await;
        }
        Ok(loaded)
    };
    let loaded = holding_the_lock(&session, work).await?;

    let mut json = seed_json(&loaded.spec, loaded.mirror.as_ref(), &loaded.images);
    json["nodes"] = json!(loaded.nodes);
    json["dryRun"] = json!(session.request.dry_run);
    context.terminal.result(&json, &node_table(&loaded.nodes))?;
    if loaded.nodes.iter().flat_map(|node| &node.images).any(|image| image.outcome == ImageOutcome::Loaded) {
        context.events.note(if arguments.keep {
            format!("The seed and the images stay, also for nodes that join, until {}.", seed.command("down"))
        } else {
            "The kubelet may evict images that no pod uses when its disk runs low. --keep holds them.".into()
        });
        context.events.note("A pod that names :latest, or no tag, needs imagePullPolicy: IfNotPresent.");
    }
    ensure_every_node_is_loaded(&loaded.nodes)?;
    if !loaded.is_clean {
        let way_out = seed.command(if sources.has_any() && !arguments.keep { "down" } else { "repair" });
        bail!(Problem::new("the images are loaded, but the seed was not removed whole").hint(format!("run {way_out}")));
    }
    Ok(())
}

fn ensure_every_node_is_loaded(nodes: &[NodeLoad]) -> Result<(), Problem> {
    let failed: Vec<&str> = nodes.iter().filter(|node| node.has_failed()).map(|node| node.name.as_str()).collect();
    if failed.is_empty() {
        return Ok(());
    }
    let message =
        format!("{} of {} did not get every image: {}", failed.len(), count(nodes.len(), "node"), failed.join(", "));
    Err(Problem::new(message).hint("when they are fixed, load them with --node"))
}

fn node_table(nodes: &[NodeLoad]) -> String {
    let mut rows = Vec::new();
    for node in nodes {
        for image in &node.images {
            let mut outcome = format!("{:?}", image.outcome).to_lowercase();
            if let Some(reason) = &image.reason {
                outcome += &format!(": {reason}");
            }
            rows.push([node.name.clone(), image.pull.clone(), outcome]);
        }
    }
    table(["NODE", "IMAGE", "OUTCOME"], rows, Width::of_stdout())
}
