//! The commands that change no cluster.

use super::output::image_table;
use super::{Context, manifests, open, pull_names, pulled_from};
use crate::cli;
use crate::images::inventory::{self, Inventory};
use crate::images::{Images, omitted};
use crate::interrupt::Interrupted;
use crate::problem::{Problem, WrongCall, count};
use crate::sources;
use anyhow::{Context as _, Result, bail, ensure};
use indicatif::HumanBytes;
use ociseed_registry::catalog::Catalog;
use ociseed_registry::http::{self, Server, Stopper};
use ociseed_registry::index::Dialect;
use ociseed_registry::probe::Probe;
use serde_json::{Value, json};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub async fn pack(arguments: cli::Pack, context: &Context<'_>) -> Result<()> {
    // Before a download that may take an hour.
    crate::pack::check_folder(&arguments.to)?;
    refuse_to_replace(&arguments.to, cli::paths_in(&arguments.since)?, "--since")?;
    let site = inventory_of(&arguments, context).await?;
    let mut images = open::listed(&arguments.sources, &arguments.login, context).await?;
    if let Some(lack) = omitted::lack(&images, |digest| !site.0.contains_key(digest)) {
        bail!(omitted::with_way_out(lack, None));
    }
    // Its signatures stay, so that --verify-key can check a delta alone.
    site.omit_from(&mut images, crate::signatures::is_signature);
    if images.omitted().next().is_some() {
        refuse_to_replace(&arguments.to, arguments.sources.paths()?, "the SOURCE")?;
    }
    open::download(&mut images, &arguments.sources, context).await?;
    // An interrupt stops it from within, so that it takes its files with it.
    let proceed = || context.interrupt.check();
    let seed_file = tokio::task::block_in_place(|| {
        crate::pack::write_folder(
            &images,
            context.seed_settings.get().unwrap_or(&Default::default()),
            &arguments.to,
            arguments.chunk_size,
            &context.events,
            &proceed,
        )
    })?;

    if arguments.sources.manifests.is_empty() {
        super::needs::warn_of_url_layers(&images, &context.events);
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
    match left_out {
        Some((blobs, size)) => context.events.note(format!(
            "It is a delta, which leaves out {} ({}) that the site has",
            count(blobs, "layer"),
            HumanBytes(size)
        )),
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

/// What all the `--since` have together.
async fn inventory_of(arguments: &cli::Pack, context: &Context<'_>) -> Result<Inventory> {
    let mut all = Inventory::default();
    for since in &arguments.since {
        let own = match sources::read_inventory(since.as_ref()).context("--since")? {
            Some(inventory) => inventory,
            None => {
                let base =
                    open::unchanged(std::slice::from_ref(since), &arguments.sources.access, &arguments.login, context);
                Inventory::of(&base.await?)
            }
        };
        all.0.extend(own.0);
    }
    Ok(all)
}

/// How many layers a delta leaves out, and their size.
fn omissions(images: &Images) -> Option<(usize, u64)> {
    Some((images.omitted().count(), images.omitted().map(|blob| blob.size()).sum())).filter(|(blobs, _)| *blobs > 0)
}

fn with_omissions(mut json: Value, omissions: Option<(usize, u64)>) -> Value {
    if let Some((blobs, size)) = omissions {
        json["omitted"] = json!({"blobs": blobs, "size": size});
    }
    json
}

pub async fn inspect(arguments: cli::Inspect, context: &Context<'_>) -> Result<()> {
    let (mut sources, covers) = (arguments.sources.clone(), !arguments.covers.is_empty());
    if covers {
        // The platforms are then what to look for. As a filter, they would refuse a source before the list is made.
        sources.platform.clear();
        sources.chart = if sources.manifests.is_empty() { Default::default() } else { sources.chart };
    }
    let mut images = open::listed(&sources, &arguments.login, context).await?;
    if arguments.inventory.is_none() && !covers {
        open::download(&mut images, &arguments.sources, context).await?;
    }
    let images = context.blocking(move |events| images.verify(events).map(|()| images)).await?;
    context.terminal.finish();
    if let Some(lack) = omitted::lack(&images, |_| true) {
        context
            .events
            .warning(lack.hint("`add`, `up` and `push` take them from where the base already is").to_string());
    }
    if let Some(path) = &arguments.inventory {
        let text = inventory::write(&images);
        if path == Path::new("-") {
            ensure!(!covers, WrongCall("--covers needs standard output; give --inventory a file".into()));
            return context.terminal.raw(text.as_bytes());
        }
        write_file(path, text.as_bytes(), 0o644).with_context(|| format!("cannot write {}", path.display()))?;
        context.events.note(format!("Wrote the inventory to {} ({})", path.display(), HumanBytes(text.len() as u64)));
    }
    let summaries = images.summaries();
    let json = with_omissions(json!({"size": images.size(), "images": summaries}), omissions(&images));
    match covers {
        true => manifests::coverage(&arguments, images, json, context).await,
        false => context.terminal.result(&json, &image_table(&summaries)),
    }
}

pub async fn serve(arguments: cli::Serve, context: &Context<'_>) -> Result<()> {
    static STOPPER: Stopper = Stopper::new();
    let images = open::whole(&arguments.sources, &arguments.login, context).await?;
    let summaries = images.summaries();
    let catalog = context
        .blocking(move |events| Ok(Catalog::new(images.to_store(events)?, Dialect::Ociseed, &Probe::Absent)?))
        .await?;
    let listener = http::listen(arguments.listen, false).map_err(|cause| {
        Problem::new(format!("cannot listen on {}: {cause}", arguments.listen))
            .hint("choose another address with --listen")
    })?;

    let mut address = listener.local_addr()?;
    context.terminal.finish();
    context.events.note(format!("Serving {} on {address}; Ctrl-C stops", count(summaries.len(), "image")));
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let images = pulled_from(summaries, &address.to_string());
    context.terminal.result(&json!({"registry": address, "images": images}), &pull_names(&images))?;

    let server = Server { catalog: Arc::new(catalog.into()), access_log: !context.terminal.quiet, stopper: &STOPPER };
    let mut running = tokio::task::spawn_blocking(|| server.run(listener));
    let signal = tokio::select! {
        outcome = &mut running => return Ok(outcome??),
        signal = context.interrupt.wait() => signal,
    };
    STOPPER.stop();
    running.await??;
    // SIGTERM is how a server is meant to end.
    if signal == Interrupted::Terminated { Ok(()) } else { Err(signal.into()) }
}

pub fn injector(arguments: &cli::Injector, context: &Context<'_>) -> Result<()> {
    let injectors = arguments.injectors.load()?;
    let injector = injectors.get(arguments.arch)?;
    let (binary, path) = (&injector.binary, &arguments.to);
    if path == Path::new("-") {
        return context.terminal.raw(binary);
    }
    write_file(path, binary, 0o755).with_context(|| format!("cannot write {}", path.display()))?;
    let sha256 = injector.digest();
    context.terminal.result(&json!({"arch": arguments.arch.name(), "size": binary.len(), "sha256": sha256.hex()}), "")
}

pub fn helm_plugin(arguments: &cli::HelmPlugin, context: &Context<'_>) -> Result<()> {
    const FILES: [(&str, &[u8], u32); 2] = [
        ("rewrite", include_bytes!("../../../helm-plugin/rewrite"), 0o755),
        ("plugin.yaml", include_bytes!("../../../helm-plugin/plugin.yaml"), 0o644),
    ];
    let (folder, path) = (arguments.to.display().to_string(), arguments.to.join("plugin.yaml"));
    let is_ours = std::fs::read_to_string(&path).is_ok_and(|existing| existing.contains("\nname: ociseed\n"));
    if !is_ours && FILES.iter().any(|(name, ..)| arguments.to.join(name).exists()) {
        bail!(Problem::new(format!("{folder} holds another plugin")).hint("give --to a new folder"));
    }
    for (name, content, mode) in FILES {
        write_file(&arguments.to.join(name), content, mode).with_context(|| format!("cannot write {folder}"))?;
    }
    context.events.note(format!("Install it with: helm plugin install {}", shlex::try_quote(&folder)?));
    context.terminal.result(&json!({"plugin": folder}), "")
}

/// Through a rename, so that a copy that is running is not disturbed and a full disk leaves no stump.
fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Ok(std::fs::write(path, content)?);
    }
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it has no parent folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(crate::staging::flush_folder(folder)?)
}
