//! `down`: removes a seed, and says what still names it.

use super::Context;
use super::cluster::explain_failure;
use crate::cli;
use anyhow::Result;
use ociseed_base::{Problem, refuse_for};
use ociseed_cluster::{Command, Request};
use serde_json::json;

pub async fn down(arguments: cli::Down, context: &Context<'_>) -> Result<()> {
    let cli::Down { force, yes, dry_run, injectors, existing } = arguments;
    let request = existing.request(Command::Down { is_forced: force });
    let request = Request { is_confirmed: yes, dry_run, injectors: injectors.load()?, ..request };
    let api = context.connect(&existing.access.login, &request.seed.namespace).await?;
    let session = context.session(&api, request);
    let (seed, events) = (&session.seed, &context.events);
    let removed = ociseed_cluster::down(&session).await.map_err(explain_failure(seed))?;

    context.terminal.finish();
    let mut text = String::new();
    if dry_run {
        text = removed.objects.iter().map(|key| format!("{key}\n")).collect();
        if !removed.still_used_by.is_empty() {
            let message = "these still name the seed's address, one of its charts or an image that it mirrors, and cannot pull on a node that lacks their image:";
            events.warning(Problem::new(message).details(removed.still_used_by.clone()).to_string());
        }
    }
    events.note(if removed.objects.is_empty() {
        format!("There is no seed {seed}: nothing to do")
    } else if dry_run {
        format!("These objects of the seed {seed} would be removed:")
    } else if removed.uncleared.is_some() {
        format!("Removed the seed {seed}, but for some of its folders")
    } else {
        format!("Removed the seed {seed}")
    });
    let json = json!({
        "namespace": seed.namespace,
        "name": seed.name,
        "removed": removed.objects.len(),
        "stillUsedBy": removed.still_used_by,
        "dryRun": dry_run,
    });
    context.terminal.result(&json, &text)?;

    let mut problems = removed.remains;
    problems.extend(removed.uncleared);
    Ok(refuse_for(problems)?)
}
