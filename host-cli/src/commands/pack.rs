//! `pack`: writes a payload or a delta, and the lock of each declaration.

use super::declared::Declared;
use super::open::{self, Listed};
use super::output::{Omissions, Width, image_table, write_file};
use super::since::Sites;
use super::trust::Trust;
use super::{Context, backup, beside, needs};
use crate::cli;
use anyhow::{Context as _, Result};
use indicatif::HumanBytes;
use ociseed_base::{Problem, count};
use ociseed_images::pack::Extras;
use ociseed_images::signatures::{self, Carrier, SIGNATURE_FILE, Signer};
use ociseed_images::{Images, patches};
use ociseed_registry::payload::SeedFile;
use serde_json::json;
use std::path::{Path, PathBuf};

pub async fn pack(mut arguments: cli::Pack, context: &Context<'_>) -> Result<()> {
    arguments.sources.written_to = Some(arguments.to.clone());
    // Before a download that may take an hour.
    ociseed_images::pack::check_folder(&arguments.to)?;
    refuse_to_replace(&arguments.to, cli::paths_in(&arguments.since)?, "--since")?;
    let signer = arguments.sign_key.as_deref().map(Signer::new).transpose()?;
    let program = beside::program(&arguments)?;
    let sites = Sites::of(&arguments, context).await?;
    let trust = Trust::of(&arguments.sources)?;
    let mut listed = open::checked(&arguments.sources, &trust, &arguments.login, context).await?;
    let beside = beside::gather(&mut listed, program, &arguments, context).await?;
    let Listed { mut images, declared, origins } = listed;
    declared.check_paths(&images, &context.events)?;
    let plan = sites.leave_out_of(&mut images, &arguments, context)?;
    let makes_patches = !plan.pairs.is_empty();
    if images.omitted().next().is_some() || makes_patches {
        refuse_to_replace(&arguments.to, arguments.sources.paths()?, "the SOURCE")?;
    }
    // In these two cases the downloads decide what the payload holds. Otherwise they go on while it is written.
    if arguments.sources.keep_going || makes_patches {
        open::download(&mut images, &arguments.sources, context).await?;
    } else {
        open::rebuild(&mut images, context).await?;
    }
    let is_delta = images.omitted().next().is_some() || makes_patches;
    backup::confirm_replacing(&arguments, if is_delta { None } else { Some(&images) }, context).await?;
    let site_count = sites.inventories.len();
    let unpatched =
        context.interrupt.unless(patches::make(&mut images, plan, sites.inventories, &context.events)).await?;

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
    let extras =
        Extras { settings: context.seed_settings.get().cloned().unwrap_or_default(), beside, finish: Some(&finish) };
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
    let about_the_delta = Omissions::of(&images).describe(&unpatched, site_count);
    report(&images, &seed_file, about_the_delta, &arguments, context)
}

fn report(
    images: &Images,
    seed_file: &SeedFile,
    about_the_delta: Vec<String>,
    arguments: &cli::Pack,
    context: &Context<'_>,
) -> Result<()> {
    let omissions = Omissions::of(images);
    let summaries = images.summaries();
    let sha256 = seed_file.sha256.hex();
    let chunks = seed_file.chunks.len();
    context.terminal.finish();
    context.events.note(image_table(&summaries, Width::of_stderr()));
    context.events.note(format!(
        "Wrote {} in {} to {}",
        HumanBytes(seed_file.size),
        count(chunks, "chunk"),
        arguments.to.display()
    ));
    for line in about_the_delta {
        context.events.note(line);
    }
    let mut json = json!({"sha256": sha256, "size": seed_file.size, "chunks": chunks, "images": summaries});
    omissions.add_to(&mut json);
    context.terminal.result(&json, &format!("{sha256}\n"))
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
    if signed.iter().any(|source| is_the_same_folder(&source.path, to)) {
        let loss = Problem::new("the new payload differs from the one that was signed, so replacing that loses:")
            .details([format!("the signature of {}", to.display())])
            .hint(format!("{hint}, or name another folder with --to"));
        return tokio::runtime::Handle::try_current()?.block_on(context.confirm(loss, arguments.yes));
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

fn is_the_same_folder(one: &Path, other: &Path) -> bool {
    match (one.canonicalize(), other.canonicalize()) {
        (Ok(one), Ok(other)) => one == other,
        _ => false,
    }
}

/// A delta must not take the place of a payload that has the layers which it leaves out.
fn refuse_to_replace(to: &Path, inputs: Vec<PathBuf>, role: &str) -> Result<(), Problem> {
    let Ok(to) = to.canonicalize() else { return Ok(()) };
    for input in inputs {
        if input.canonicalize().is_ok_and(|input| input.starts_with(&to)) {
            let message = format!("--to would replace {role} {} with a delta that needs it", input.display());
            return Err(Problem::new(message).hint("name another folder with --to"));
        }
    }
    Ok(())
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
