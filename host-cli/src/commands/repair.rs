//! `repair`, once or with `--watch`.

use super::cluster::{explain_failure, holding_the_lock};
use super::status::ensure_healthy;
use super::{Context, change, status_output};
use crate::cli;
use anyhow::Result;
use ociseed_cluster::history::{Provenance, record};
use ociseed_cluster::{Command, Edit, Pulls, Request, SeedSpec, Session};
use ociseed_images::Images;
use serde_json::json;

pub async fn repair(arguments: cli::Repair, context: &Context<'_>) -> Result<()> {
    let request = arguments.request()?;
    let explain = explain_failure(&request.seed);
    let api = context.connect(&arguments.existing.access.login, &request.seed.namespace).await?;
    if let Some(options) = arguments.watch_options() {
        let watch = ociseed_cluster::watch(&api, &request, &options, &context.events, &context.interrupt);
        return Box::pin(watch).await.map_err(&explain);
    }
    let session = context.session(&api, request.clone());
    let work = async {
        let outcome = ociseed_cluster::repair(&session.for_a_run(request.clone())).await.map_err(&explain)?;
        record(&session, &outcome, Provenance::of("repair")).await;
        if !request.dry_run {
            Box::pin(upgrade_self_repair(&session, &outcome.spec, context)).await?;
        }
        Ok(outcome)
    };
    let outcome = holding_the_lock(&session, work).await?;
    context.terminal.finish();

    // It says that the seed is healthy only once it has seen that. A dry run has no node pull.
    let status = if request.dry_run {
        context.events.note("Nothing known is in the way of a repair");
        let inspection = async { Box::pin(ociseed_cluster::inspect(&api, &request.seed)).await.map_err(&explain) };
        context.interrupt.unless(inspection).await?
    } else {
        ociseed_cluster::status(&context.session(&api, request.clone()), Pulls::WhereUnproved)
            .await
            .map_err(&explain)?
    };
    let mut json = status_output::json(&status);
    json["proved"] = json!(outcome.proved);
    json["dryRun"] = json!(request.dry_run);
    context.terminal.result(&json, &status_output::text(&status))?;
    if request.dry_run { Ok(()) } else { ensure_healthy(&status) }
}

/// A repair changes no image, and self-repair's program is one. So an `add` of nothing follows, if this is another program.
async fn upgrade_self_repair(session: &Session, spec: &SeedSpec, context: &Context<'_>) -> Result<()> {
    let explain = explain_failure(&session.seed);
    if !ociseed_cluster::has_outdated_self_repair(&session.request, spec).map_err(&explain)? {
        return Ok(());
    }
    context.events.note("Giving self-repair this release of ociseed");
    let command = Command::Add { changes_password: false, says_no_keys: false };
    let run = session.for_a_run(Request { command, ..session.request.clone() });
    let base = change::lock_and_read(&run, context).await?;
    let edit = Edit::add(&run, &base, Images::default()).await.map_err(&explain)?;
    let outcome = change::commit(edit, &base, context).await?;
    record(session, &outcome, Provenance::of("repair")).await;
    Ok(())
}
