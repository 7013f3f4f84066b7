//! `extract`: writes out the charts and files of sources.

use super::{Context, open};
use crate::cli;
use anyhow::{Result, bail};
use ociseed_base::{Problem, count};
use ociseed_images::Images;
use ociseed_images::artifacts::extract::{self, Folder, Job, State};
use ociseed_images::{edit, omitted};
use serde_json::json;
use tokio::task::block_in_place;

pub async fn extract(mut arguments: cli::Extract, context: &Context<'_>) -> Result<()> {
    arguments.sources.written_to = Some(arguments.to.clone());
    let to = &arguments.to;
    let images = charts_and_files(&arguments, context).await?;
    let plan = extract::plan(&images)?;
    Problem::new("nothing was written, because of these:")
        .details(plan.faults.iter().map(|fault| fault.describe(ToString::to_string)))
        .hint("choose among them with --only or --exclude")
        .fail_if_it_has_details()?;

    let folder = Folder(to);
    let mut jobs = Vec::new();
    let mut loss = Problem::new("these files differ, and would be replaced:");
    for (path, output) in &plan.outputs {
        let state = block_in_place(|| folder.state(path, output))?;
        if state == State::Different {
            loss.details.push(to.join(path).display().to_string());
        }
        jobs.push(Job { path, output, state });
    }
    context.confirm(loss, arguments.yes).await?;

    folder.clear_leftovers(plan.outputs.keys());
    context.events.transfer("Extracting", plan.outputs.values().map(|output| output.blob.size()).sum());
    // An interrupt stops it from within, so that it takes its partial files with it.
    let Context { events, interrupt, .. } = context;
    let advance = |bytes| {
        events.advanced(bytes);
        interrupt.check()
    };
    block_in_place(|| folder.write(&jobs, &advance))?;

    let mut files = Vec::new();
    let mut text = String::new();
    for (path, output) in &plan.outputs {
        let shown = to.join(path).display().to_string();
        text += &format!("{shown}\n");
        files.push(json!({
            "path": shown,
            "kind": output.kind,
            "name": output.of.to_string(),
            "digest": output.blob.digest,
            "size": output.blob.size(),
        }));
    }
    context.terminal.finish();
    context.events.note(format!("{} now has {}", to.display(), count(files.len(), "file")));
    context.terminal.result(&json!({"files": files}), &text)
}

/// They are whole and local. What a delta leaves out is taken from the files that `--to` already has.
async fn charts_and_files(arguments: &cli::Extract, context: &Context<'_>) -> Result<Images> {
    let cli::Extract { to, sources, login, .. } = arguments;
    let mut images = open::listed(sources, login, context).await?;
    images.referrers.clear();
    let mut images = edit::keep(images, |_| true, |image| !extract::is_extracted(image));
    if images.named.is_empty() {
        bail!(Problem::new("the sources hold no chart and no file").hint("`ociseed inspect` lists what they hold"));
    }
    if images.omitted().next().is_some() {
        let outputs = extract::plan(&images)?.outputs;
        let present = block_in_place(|| extract::present::find(&images, &outputs, to));
        images.content.borrow_from(&present);
    }
    open::leave_out_the_incomplete(&mut images, None, sources, context);
    omitted::require_none(&images, Some(&to.display().to_string()))?;
    open::download(&mut images, sources, context).await?;
    Ok(images)
}
