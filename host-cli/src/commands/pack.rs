//! `pack`: writes a payload or a delta, and the lock of each declaration.

use super::open::{self, Listed};
use super::output::{image_table, omissions, with_omissions, write_file};
use super::trust::Trust;
use super::{Context, needs};
use crate::images::inventory::Inventory;
use crate::images::omitted;
use crate::pack::Extras;
use crate::problem::{Problem, count};
use crate::signatures::Signer;
use crate::{cli, sources};
use anyhow::{Context as _, Result, bail};
use indicatif::HumanBytes;
use serde_json::json;
use std::path::{Path, PathBuf};

pub async fn pack(arguments: cli::Pack, context: &Context<'_>) -> Result<()> {
    // Before a download that may take an hour.
    crate::pack::check_folder(&arguments.to)?;
    refuse_to_replace(&arguments.to, cli::paths_in(&arguments.since)?, "--since")?;
    let signer = arguments.sign_key.as_deref().map(Signer::new).transpose()?;
    let (site, trust) = (inventory_of(&arguments, context).await?, Trust::of(&arguments.sources)?);
    let Listed { mut images, declared, .. } =
        open::checked(&arguments.sources, &trust, &arguments.login, context).await?;
    if let Some(lack) = omitted::lack(&images, |digest| !site.0.contains_key(digest)) {
        bail!(omitted::with_way_out(lack, None));
    }
    // Its signatures stay, so that --verify-key can check a delta alone.
    site.omit_from(&mut images, crate::signatures::is_signature);
    if images.omitted().next().is_some() {
        refuse_to_replace(&arguments.to, arguments.sources.paths()?, "the SOURCE")?;
    }
    open::download(&mut images, &arguments.sources, context).await?;
    // The lock comes first, so that there is no payload that nobody can pack again.
    for lock in declared.new_locks() {
        if let Some(text) = lock.text()? {
            write_file(&lock.path, text.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", lock.path.display()))?;
            context.events.note(format!("Wrote {}", lock.path.display()));
        }
    }
    let sign = |folder: &Path| {
        // cosign may ask for a password, and a progress bar would write over that.
        context.terminal.finish();
        context.events.note("Signing with cosign");
        signer.iter().try_for_each(|own| own.sign(folder))
    };
    let extras = Extras {
        settings: context.seed_settings.get().cloned().unwrap_or_default(),
        sign: signer.is_some().then_some(&sign),
    };
    // An interrupt stops it from within, so that it takes its files with it.
    let proceed = || context.interrupt.check();
    let seed_file = tokio::task::block_in_place(|| {
        crate::pack::write_folder(&images, &extras, &arguments.to, arguments.chunk_size, &context.events, &proceed)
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
    let sites = if arguments.since.len() > 1 { "every site" } else { "the site" };
    match left_out {
        Some((blobs, size)) => context.events.note(format!(
            "It is a delta, which leaves out {} ({}) that {sites} has",
            count(blobs, "layer"),
            HumanBytes(size)
        )),
        None if arguments.since.len() > 1 => {
            context.events.note("None of these layers is at every site of --since, so the payload is whole")
        }
        None if !arguments.since.is_empty() => {
            context.events.note("--since has none of these layers, so the payload is whole")
        }
        None => {}
    }
    let json = json!({"sha256": sha256, "size": seed_file.size, "chunks": chunks, "images": images});
    context.terminal.result(&with_omissions(json, left_out), &format!("{sha256}\n"))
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

/// Each `--since` is a site, so this is what all of them have.
async fn inventory_of(arguments: &cli::Pack, context: &Context<'_>) -> Result<Inventory> {
    let mut sites = Vec::new();
    for since in &arguments.since {
        let own = match sources::read_inventory(since.as_ref()).context("--since")? {
            Some(inventory) => inventory,
            None => {
                let base =
                    open::unchanged(std::slice::from_ref(since), &arguments.sources.access, &arguments.login, context);
                Inventory::of(&base.await?)
            }
        };
        sites.push(own);
    }
    Ok(sites.into_iter().reduce(Inventory::intersection).unwrap_or_default())
}
