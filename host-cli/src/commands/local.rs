//! The small commands that need no cluster: `serve`, `injector` and `helm-plugin`.

use super::output::write_file;
use super::{Context, open, pull_names, pulled_from};
use crate::cli;
use anyhow::{Context as _, Result, bail};
use ociseed_base::{Interrupted, Problem, count};
use ociseed_registry::catalog::Catalog;
use ociseed_registry::http::{self, Server, Stopper};
use ociseed_registry::index::Dialect;
use ociseed_registry::probe::Probe;
use serde_json::json;
use std::path::Path;
use std::sync::Arc;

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
    let mut running = tokio::task::spawn_blocking(|| server.run(listener, Default::default()));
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
    let (binary, sha256) = match arguments.program {
        cli::Program::Injector => (&injector.binary.to_vec(), injector.digest()),
        cli::Program::Agent => (&injector.agent.program()?, &injector.agent.sha256),
    };
    let path = &arguments.to;
    if path == Path::new("-") {
        return context.terminal.raw(binary);
    }
    write_file(path, binary, 0o755).with_context(|| format!("cannot write {}", path.display()))?;
    context.terminal.result(&json!({"arch": arguments.arch.name(), "size": binary.len(), "sha256": sha256.hex()}), "")
}

pub fn helm_plugin(arguments: &cli::HelmPlugin, context: &Context<'_>) -> Result<()> {
    const FILES: [(&str, &[u8], u32); 2] = [
        ("rewrite", include_bytes!("../../../helm-plugin/rewrite"), 0o755),
        ("plugin.yaml", include_bytes!("../../../helm-plugin/plugin.yaml"), 0o644),
    ];
    let folder = arguments.to.display().to_string();
    let existing = std::fs::read_to_string(arguments.to.join("plugin.yaml")).unwrap_or_default();
    let is_ours = existing.contains("\nname: ociseed\n");
    if !is_ours && FILES.iter().any(|(name, ..)| arguments.to.join(name).exists()) {
        bail!(Problem::new(format!("{folder} holds another plugin")).hint("give --to a new folder"));
    }
    for (name, content, mode) in FILES {
        write_file(&arguments.to.join(name), content, mode).with_context(|| format!("cannot write {folder}"))?;
    }
    context.events.note(format!("Install it with: helm plugin install {}", shlex::try_quote(&folder)?));
    context.terminal.result(&json!({"plugin": folder}), "")
}
