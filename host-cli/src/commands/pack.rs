//! `pack`: writes a payload or a delta, and the lock of each declaration.

use super::declared::Declared;
use super::open::{self, Listed};
use super::output::{describe_delta, image_table, omissions, with_omissions, write_file};
use super::sites::Sites;
use super::trust::Trust;
use super::{Context, needs};
use crate::cli;
use anyhow::{Context as _, Result};
use indicatif::HumanBytes;
use ociseed_base::{Problem, count};
use ociseed_images::pack::{Extras, SEED_ID, settings_in};
use ociseed_images::signatures::{self, Carrier, SIGNATURE_FILE, Signer};
use ociseed_images::{Image, Images, patches};
use serde_json::json;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub async fn pack(mut arguments: cli::Pack, context: &Context<'_>) -> Result<()> {
    arguments.sources.written_to = Some(arguments.to.clone());
    // Before a download that may take an hour.
    ociseed_images::pack::check_folder(&arguments.to)?;
    refuse_to_replace(&arguments.to, cli::paths_in(&arguments.since)?, "--since")?;
    let signer = arguments.sign_key.as_deref().map(Signer::new).transpose()?;
    let (sites, trust) = (Sites::of(&arguments, context).await?, Trust::of(&arguments.sources)?);
    let Listed { mut images, declared, origins } =
        open::checked(&arguments.sources, &trust, &arguments.login, context).await?;
    declared.check_paths(&images, &context.events)?;
    let plan = sites.leave_out_of(&mut images, &arguments, context)?;
    if images.omitted().next().is_some() || !plan.pairs.is_empty() {
        refuse_to_replace(&arguments.to, arguments.sources.paths()?, "the SOURCE")?;
    }
    // Otherwise the downloads go on while the payload is written. Here they decide what it holds.
    if arguments.sources.keep_going || !plan.pairs.is_empty() {
        open::download(&mut images, &arguments.sources, context).await?;
    } else {
        open::rebuild(&mut images, context).await?;
    }
    let is_whole = images.omitted().next().is_none() && plan.pairs.is_empty();
    confirm_the_loss_of_a_backup(&arguments, &images, is_whole, context).await?;
    let whole = context.interrupt.unless(patches::make(&mut images, plan, sites.inventories, &context.events)).await?;

    let finish = |folder: &Path| {
        if signer.is_none() {
            keep_the_signature(folder, &origins.carriers, &arguments, context)?;
        }
        // The lock comes first, so that there is no payload that nobody can pack again.
        write_locks(&declared, context)?;
        let Some(signer) = &signer else { return Ok(()) };
        // cosign may ask for a password, and a progress bar would write over that.
        context.terminal.finish();
        context.events.note("Signing with cosign");
        signer.sign(folder)
    };
    let extras = Extras { settings: context.seed_settings.get().cloned().unwrap_or_default(), finish: Some(&finish) };
    // An interrupt stops it from within, so that it takes its files with it.
    let proceed = || context.interrupt.check();
    let seed_file = tokio::task::block_in_place(|| {
        ociseed_images::pack::while_downloading(&images, &context.events, &context.interrupt, |images, events| {
            ociseed_images::pack::write_folder(images, &extras, &arguments.to, arguments.chunk_size, events, &proceed)
        })
    })?;

    if !declared.has_manifests() {
        needs::warn_of_url_layers(&images, &context.events);
    }
    let left_out = omissions(&images);
    let (images, sha256, chunks) = (images.summaries(), seed_file.sha256.hex(), seed_file.chunks.len());
    context.terminal.finish();
    context.events.note(image_table(&images));
    context.events.note(format!(
        "Wrote {} in {} to {}",
        HumanBytes(seed_file.size),
        count(chunks, "chunk"),
        arguments.to.display()
    ));
    describe_delta(left_out, &whole, arguments.since.len()).into_iter().for_each(|line| context.events.note(line));
    let json = json!({"sha256": sha256, "size": seed_file.size, "chunks": chunks, "images": images});
    context.terminal.result(&with_omissions(json, left_out), &format!("{sha256}\n"))
}

/// For a payload in `folder` that is not going to be signed. Blocks while it asks.
fn keep_the_signature(folder: &Path, sources: &[Carrier], arguments: &cli::Pack, context: &Context<'_>) -> Result<()> {
    if signatures::carry_over(sources, folder)? {
        context.events.note("The payload is unchanged, so it keeps its signature");
        return Ok(());
    }
    let to = &arguments.to;
    let signed: Vec<&Carrier> = sources.iter().filter(|source| source.is_signed()).collect();
    let hint = "sign it again with --sign-key";
    if signed
        .iter()
        .any(|source| source.path.canonicalize().is_ok_and(|path| to.canonicalize().is_ok_and(|to| to == path)))
    {
        let loss = Problem::new("the new payload differs from the one that was signed, so replacing that loses:")
            .details([format!("the signature of {}", to.display())])
            .hint(format!("{hint}, or name another folder with --to"));
        let question = context.interrupt.unless(async { Ok(context.events.confirm(loss, arguments.yes).await?) });
        return tokio::runtime::Handle::try_current()?.block_on(question);
    }

    let mut lines: Vec<String> = signed.iter().map(|source| format!("{} is signed", source.path.display())).collect();
    if to.join(SIGNATURE_FILE).exists() {
        lines.push(format!("what it replaces in {} is signed", to.display()));
    }
    if !lines.is_empty() {
        let warning = Problem::new("the new payload has no signature, so --signed-by will refuse it:");
        context.events.warning(warning.details(lines).hint(hint).to_string());
    }
    Ok(())
}

/// A backup may be the only copy of its images. Without a question, it gives way only to a whole backup: one of the same
/// seed, or one that has all its images.
async fn confirm_the_loss_of_a_backup(
    arguments: &cli::Pack,
    new: &Images,
    is_whole: bool,
    context: &Context<'_>,
) -> Result<()> {
    let old_settings = settings_in(&arguments.to);
    if old_settings.is_empty() {
        return Ok(());
    }
    let new_settings = if is_whole { context.seed_settings.get() } else { None };
    let old_id = old_settings.get(SEED_ID);
    let is_of_the_same_seed = old_id.is_some() && new_settings.and_then(|settings| settings.get(SEED_ID)) == old_id;
    // With that flag, the new one lacks what is damaged in the seed, and the old one may have that.
    if is_of_the_same_seed && !arguments.sources.keep_going {
        return Ok(());
    }

    let to = [arguments.to.clone().into_os_string()];
    let old = open::unchanged(&to, &arguments.sources.access, &arguments.login, context).await;
    context.interrupt.check()?;
    let mut losses = match old {
        Ok(old) => names_only_in(&old, is_whole.then_some(new)),
        Err(cause) => vec![format!("whatever can still be read of it: {cause:#}")],
    };
    if context.seed_settings.get().is_none() {
        losses.push("the seed's settings".into());
    }
    let heading =
        format!("{} is a backup of a seed, and may be the only copy. Replacing it loses:", arguments.to.display());
    let problem = Problem::new(heading).details(losses).hint("name another folder with --to");
    context.interrupt.unless(async { Ok(context.events.confirm(problem, arguments.yes).await?) }).await
}

fn names_only_in(old: &Images, new: Option<&Images>) -> Vec<String> {
    let identity = |image: &Image| (image.name.to_string(), image.descriptor.digest.clone());
    let kept: BTreeSet<_> = new.iter().flat_map(|new| &new.named).map(identity).collect();
    old.named.iter().map(identity).filter(|image| !kept.contains(image)).map(|(name, _)| name).collect()
}

/// A delta must not take the place of a payload that has the layers which it leaves out.
fn refuse_to_replace(to: &Path, inputs: Vec<PathBuf>, role: &str) -> Result<(), Problem> {
    let is_inside = |input: &&PathBuf| {
        input.canonicalize().and_then(|own| Ok(own.starts_with(to.canonicalize()?))).unwrap_or(false)
    };
    let Some(input) = inputs.iter().find(is_inside) else { return Ok(()) };
    Err(Problem::new(format!("--to would replace {role} {} with a delta that needs it", input.display()))
        .hint("name another folder with --to"))
}

fn write_locks(declared: &Declared, context: &Context<'_>) -> Result<()> {
    for lock in declared.new_locks() {
        if let Some(text) = lock.text()? {
            write_file(&lock.path, text.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", lock.path.display()))?;
            context.events.note(format!("Wrote {}", lock.path.display()));
        }
    }
    Ok(())
}
