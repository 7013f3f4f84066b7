//! `bootstrap`: a seed for a node that has no cluster yet.

use super::{Context, open, pull_names, pulled_from};
use crate::cli;
use anyhow::Result;
use ociseed_bootstrap as bootstrap;
use ociseed_bootstrap::user_data::Format;
use ociseed_bootstrap::{PUBLIC, SCRIPT, USER_DATA};
use ociseed_node::Arch;
use serde_json::json;

pub async fn bootstrap(mut arguments: cli::Bootstrap, context: &Context<'_>) -> Result<()> {
    arguments.sources.written_to = Some(arguments.to.clone());
    let options = arguments.options()?;
    let injectors = arguments.injectors.load()?;
    let to = &arguments.to;
    let events = &context.events;
    for arch in Arch::ALL {
        match injectors.get(arch) {
            Err(missing) if injectors.0.is_empty() => return Err(missing),
            Err(missing) => events.warning(missing.to_string()),
            Ok(_) => {}
        }
    }
    bootstrap::check_folder(to)?;
    let mut images = open::whole(&arguments.sources, &arguments.login, context).await?;
    bootstrap::add_kubeadm_alias(&mut images)?;
    let proceed = || context.interrupt.check();
    let sha256 = tokio::task::block_in_place(|| bootstrap::write(&images, &injectors, &options, to, events, &proceed))?;

    context.terminal.finish();
    let path = |name| to.join(name).display().to_string();
    let user_data = if options.format == Format::Script { None } else { Some(path(USER_DATA)) };
    let next_step = match &user_data {
        Some(file) => format!("give each node {file}"),
        None => format!("run `sh {SCRIPT}` on each node, as root"),
    };
    events.note(format!("Publish {}, and nothing beside it. Then {next_step}", path(PUBLIC)));
    if !options.listen.ip().is_loopback() {
        events
            .warning(format!("whoever reaches {} on a node can pull these images, without a password", options.listen));
    }
    let registry = options.address().to_string();
    let images = pulled_from(images.summaries(), &registry);
    let json = json!({
        "registry": registry,
        "sha256": sha256.hex(),
        "public": path(PUBLIC),
        "script": path(SCRIPT),
        "userData": user_data,
        "images": images,
    });
    context.terminal.result(&json, &pull_names(&images))
}
