//! `extract`: writes out the charts and files of sources.

use super::{Context, open};
use crate::cli;
use anyhow::{Context as _, Result, ensure};
use ociseed_base::{Problem, count};
use ociseed_images::artifacts::extract::{self, Folder, State};
use ociseed_images::{edit, omitted};
use serde_json::json;

pub async fn extract(mut arguments: cli::Extract, context: &Context<'_>) -> Result<()> {
    arguments.sources.written_to = Some(arguments.to.clone());
    let (cli::Extract { to, yes, sources, login }, events) = (&arguments, &context.events);
    let mut images = open::listed(sources, login, context).await?;
    images.referrers.clear();
    let mut images = edit::keep(images, |_| true, |image| !extract::is_extracted(image));
    let nothing = Problem::new("the sources hold no chart and no file").hint("`ociseed inspect` lists what they hold");
    ensure!(!images.named.is_empty(), nothing);
    if images.omitted().next().is_some() {
        let outputs = extract::plan(&images)?.outputs;
        let present = tokio::task::block_in_place(|| extract::present::find(&images, &outputs, to));
        images.content.borrow_from(&present);
    }
    open::leave_out_the_incomplete(&mut images, None, sources, context);
    omitted::require_none(&images, Some(&to.display().to_string()))?;
    open::download(&mut images, sources, context).await?;

    let plan = extract::plan(&images)?;
    let faults = plan.faults.iter().map(|fault| fault.describe(ToString::to_string));
    let problem = Problem::new("nothing was written, because of these:").details(faults);
    ensure!(problem.details.is_empty(), problem.hint("choose among them with --only or --exclude"));
    let outputs = plan.outputs;
    let folder = Folder(to);
    let look = || outputs.iter().map(|(path, output)| Ok((path, output, folder.state(path, output)?))).collect();
    let found: Vec<_> = tokio::task::block_in_place::<_, Result<_>>(look)?;
    let different = found.iter().filter(|(.., state)| *state == State::Different);
    let loss = Problem::new("these files differ, and would be replaced:");
    let loss = loss.details(different.map(|(path, ..)| to.join(path).display().to_string()));
    context.interrupt.unless(async { Ok(events.confirm(loss, *yes).await?) }).await?;

    folder.clear_leftovers(outputs.keys());
    events.transfer("Extracting", outputs.values().map(|own| own.blob.size()).sum());
    // An interrupt stops it from within, so that it takes its partial file with it.
    let advance = |bytes| {
        events.advanced(bytes);
        context.interrupt.check()
    };
    let (mut files, mut text) = (Vec::new(), String::new());
    for (path, output, state) in found {
        let shown = to.join(path).display().to_string();
        tokio::task::block_in_place(|| folder.write(path, output, state, &advance))
            .with_context(|| format!("cannot write {shown}"))?;
        text += &format!("{shown}\n");
        let (name, blob) = (output.of.to_string(), &output.blob);
        files.push(
            json!({"path": shown, "kind": output.kind, "name": name, "digest": blob.digest, "size": blob.size()}),
        );
    }
    context.terminal.finish();
    events.note(format!("{} now has {}", to.display(), count(files.len(), "file")));
    context.terminal.result(&json!({"files": files}), &text)
}
