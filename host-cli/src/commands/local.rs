//! The commands that need no cluster.

use super::output::image_table;
use super::{Context, pull_names, pulled_from};
use crate::cli;
use crate::interrupt::Interrupted;
use crate::problem::{Problem, count};

use anyhow::{Context as _, Result};
use indicatif::HumanBytes;
use ociseed_registry::catalog::Catalog;
use ociseed_registry::http::{self, Server, Stopper};
use ociseed_registry::index::Dialect;
use ociseed_registry::probe::Probe;
use serde_json::json;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

pub async fn pack(arguments: cli::Pack, context: &Context<'_>) -> Result<()> {
    // Before a download that may take an hour.
    crate::pack::check_folder(&arguments.to)?;
    let images = context.open(&arguments.sources).await?;
    // An interrupt stops it from within, so that it takes its files with it.
    let proceed = || context.interrupt.check();
    let seed_file =
        tokio::task::block_in_place(|| crate::pack::write_folder(&images, &arguments.to, &context.events, &proceed))?;

    let (images, sha256, chunks) = (images.summaries(), seed_file.sha256.hex(), seed_file.chunks.len());
    context.terminal.finish();
    context.events.note(image_table(&images));
    context.events.note(format!(
        "Wrote {} in {} to {}",
        HumanBytes(seed_file.size),
        count(chunks, "chunk"),
        arguments.to.display()
    ));
    let json = json!({"sha256": sha256, "size": seed_file.size, "chunks": chunks, "images": images});
    context.terminal.result(&json, &format!("{sha256}\n"))
}

pub async fn inspect(arguments: cli::Inspect, context: &Context<'_>) -> Result<()> {
    let images = context.open(&arguments.sources).await?;
    let images = context.blocking(move |events| images.verify(events).map(|()| images)).await?;
    let summaries = images.summaries();
    context.terminal.result(&json!({"size": images.size(), "images": summaries}), &image_table(&summaries))
}

pub async fn serve(arguments: cli::Serve, context: &Context<'_>) -> Result<()> {
    static STOPPER: Stopper = Stopper::new();
    let images = context.open(&arguments.sources).await?;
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
    write_program(path, binary).with_context(|| format!("cannot write {}", path.display()))?;
    let sha256 = injector.digest();
    context.terminal.result(&json!({"arch": arguments.arch.name(), "size": binary.len(), "sha256": sha256.hex()}), "")
}

/// Through a rename, so that a copy that is running is not disturbed and a full disk leaves no stump.
fn write_program(path: &Path, binary: &[u8]) -> Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Ok(std::fs::write(path, binary)?);
    }
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it has no parent folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempfile_in(folder)?;
    file.write_all(binary)?;
    file.persist(path)?;
    Ok(())
}
