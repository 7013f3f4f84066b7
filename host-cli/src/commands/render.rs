//! `render`: a seed's objects as YAML, with no cluster.

use super::cluster::{explain_failure, who_is_let_in};
use super::output::write_file;
use super::{Context, open, pull_names, pulled_from};
use crate::cli;
use anyhow::{Context as _, Result, ensure};
use indicatif::HumanBytes;
use ociseed_base::{WrongCall, count};
use ociseed_cluster::{Command, Expose, Keys, Platform, Seed, Settings, Via};
use ociseed_node::Arch;
use std::path::Path;

/// What Argo CD takes from one directory by default.
const ARGO_LIMIT_BYTES: u64 = 10_000_000;

pub async fn render(arguments: cli::Render, context: &Context<'_>) -> Result<()> {
    let events = &context.events;
    let mut request = arguments.shape.request(Command::Up)?;
    request.flags.arch.get_or_insert(Arch::Amd64);
    ensure_it_needs_no_cluster(&request.flags)?;
    let explain = explain_failure(&request.seed);
    let password = match &arguments.password_file {
        Some(path) => read_password(path).with_context(|| format!("--password-file {}", path.display()))?,
        None => ociseed_cluster::random_password().map_err(&explain)?,
    };
    let keys = match &arguments.keys_file {
        Some(path) => keep_keys(path, &request.seed).with_context(|| format!("--keys-file {}", path.display()))?,
        None => Keys::new(&request.seed).map_err(&explain)?,
    };
    if arguments.password_file.is_some() && arguments.keys_file.is_none() {
        events.warning(
            "the keys are new each time, so pulls may fail for a minute when you apply this over an earlier output; \
             keep them with --keys-file FILE",
        );
    }
    let images = open::whole(&arguments.sources, &arguments.login, context).await?;
    let platform = if arguments.openshift { Platform::OpenShift } else { Platform::Kubernetes };
    let rendering =
        async { ociseed_cluster::render(&request, images, platform, password, &keys, events).await.map_err(&explain) };
    let mut rendered = context.interrupt.unless(rendering).await?;
    if arguments.no_namespace {
        rendered.leave_out_the_namespace();
    }

    let written = context.terminal.objects(rendered.objects())?;
    if written > ARGO_LIMIT_BYTES {
        events.warning(format!(
            "this is {}, and Argo CD takes at most 10 MB from a directory by default",
            HumanBytes(written)
        ));
    }
    let objects = count(rendered.objects().len(), "object");
    events.note(format!("Apply these {objects} with `kubectl apply --server-side -f -`, then pull:"));
    events.note(pull_names(&pulled_from(rendered.images(), &rendered.spec.registry())));
    events.note(who_is_let_in(&rendered.spec));
    Ok(())
}

fn ensure_it_needs_no_cluster(flags: &Settings) -> Result<(), WrongCall> {
    let message = if flags.carrier.is_none() {
        "render has no cluster to ask, so it needs --carrier IMAGE: an image that the nodes already have"
    } else if flags.via == Some(Via::Stream) {
        "a stream cannot be written as objects; use --via configmap or --via secret"
    } else if flags.expose == Expose::NodePort && flags.allowed().is_empty() {
        "render cannot ask for the nodes' addresses, so a NodePort needs their range: --allow-from CIDR"
    } else {
        return Ok(());
    };
    Err(WrongCall(message.into()))
}

fn read_password(path: &Path) -> Result<String> {
    let password = encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.trim().to_owned();
    ensure!(
        (16..=256).contains(&password.len()) && !password.contains('\n'),
        "it must hold one line of 16 to 256 characters"
    );
    Ok(password)
}

/// Those in the file, which gets new ones if it does not exist.
fn keep_keys(path: &Path, seed: &Seed) -> Result<Keys> {
    if !path.try_exists()? {
        let keys = Keys::new(seed).map_err(explain_failure(seed))?;
        write_file(path, keys.to_json(seed).as_bytes(), 0o600)?;
        return Ok(keys);
    }
    let text = encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into_owned();
    Keys::from_json(&text, seed)
        .with_context(|| format!("it does not hold the keys of the seed {seed}; name a new file"))
}
