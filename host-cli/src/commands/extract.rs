//! `extract`: writes out the charts and files of sources.

use super::{Context, open};
use crate::artifacts::extract::{self, Folder, State};
use crate::cli;
use crate::images::{Image, edit, omitted};
use crate::problem::{Problem, count};
use anyhow::{Context as _, Result, ensure};
use serde_json::json;

pub async fn extract(arguments: cli::Extract, context: &Context<'_>) -> Result<()> {
    let (cli::Extract { to, yes, sources, login }, events) = (&arguments, &context.events);
    let mut images = open::listed(sources, login, context).await?;
    images.referrers.clear();
    // A superseded file has the same path as the one that has taken its place.
    let is_left_out =
        |image: &Image| image.kind.is_none() || image.superseded_tag.is_some() || edit::signed_digest(image).is_some();
    let mut images = edit::keep(images, |_| true, is_left_out);
    let nothing = Problem::new("the sources hold no chart and no file").hint("`ociseed inspect` lists what they hold");
    ensure!(!images.named.is_empty(), nothing);
    open::leave_out_the_incomplete(&mut images, None, sources, context);
    omitted::require_none(&images, None)?;
    open::download(&mut images, sources, context).await?;

    let (outputs, folder) = (extract::plan(&images)?, Folder(to));
    let look = || outputs.iter().map(|(path, output)| Ok((path, output, folder.state(path, output)?))).collect();
    let found: Vec<_> = tokio::task::block_in_place::<_, Result<_>>(look)?;
    let different = found.iter().filter(|(.., state)| *state == State::Different);
    let loss = Problem::new("these files differ, and would be replaced:");
    let loss = loss.details(different.map(|(path, ..)| to.join(path).display().to_string()));
    context.interrupt.unless(async { Ok(events.confirm(loss, *yes).await?) }).await?;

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
