//! `down`: removes a seed, and says what still names it.

use super::Context;
use super::cluster::told;
use crate::cli;
use anyhow::Result;
use ociseed_base::{Problem, refuse_for};
use ociseed_cluster::down;
use ociseed_cluster::model::Options;
use ociseed_cluster::run::Session;
use serde_json::json;

pub async fn down(arguments: cli::Down, context: &Context<'_>) -> Result<()> {
    let cli::Down { force, yes, dry_run, injectors, existing } = arguments;
    let (options, injectors) = (Options { is_confirmed: yes, ..existing.options() }, injectors.load()?);
    let (seed, events) = (&options.seed, &context.events);
    let api = context.connect(&existing.access.login, &seed.namespace).await?;
    let session = Session::new(&api, &options, events, &context.interrupt);
    let removed = if dry_run {
        down::preview(&session, force).await
    } else {
        down::down(&session, &options, injectors, force).await
    };
    let removed = removed.map_err(told(seed))?;
    let text: String = removed.objects.iter().filter(|_| dry_run).map(|key| format!("{key}\n")).collect();
    context.terminal.finish();
    if dry_run && !removed.still_used_by.is_empty() {
        let message = "these still name the seed's address, one of its charts or an image that it mirrors, and cannot pull on a node that lacks their image:";
        events.warning(Problem::new(message).details(removed.still_used_by.clone()).to_string());
    }
    events.note(match removed.objects.len() {
        0 => format!("There is no seed {seed}: nothing to do"),
        _ if dry_run => format!("These objects of the seed {seed} would be removed:"),
        _ if removed.uncleared.is_some() => format!("Removed the seed {seed}, but for some of its folders"),
        _ => format!("Removed the seed {seed}"),
    });
    let json = json!({"namespace": seed.namespace, "name": seed.name, "removed": removed.objects.len(), "stillUsedBy": removed.still_used_by, "dryRun": dry_run});
    context.terminal.result(&json, &text)?;
    let unrestored =
        Problem::new("the registry files of these nodes could not be restored").including_each(removed.unrestored);
    let unrestored = unrestored.hint("there, take out the lines from '# BEGIN ociseed' to '# END ociseed' by hand");
    Ok(refuse_for([unrestored].into_iter().filter(|own| !own.details.is_empty()).chain(removed.uncleared).collect())?)
}
