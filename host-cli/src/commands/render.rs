//! `render`: a seed's objects as YAML, with no cluster.

use super::cluster::{told, who_can_pull};
use super::{Context, open, pull_names, pulled_from};
use crate::cli;
use anyhow::{Context as _, Result, bail, ensure};
use indicatif::HumanBytes;
use ociseed_base::{WrongCall, count};
use ociseed_cluster as cluster;
use ociseed_cluster::access::password;
use ociseed_cluster::model::{Expose, Via};
use ociseed_cluster::seed::objects;
use ociseed_node::Arch;

/// What Argo CD takes from one directory by default.
const ARGO_LIMIT_BYTES: u64 = 10_000_000;

pub async fn render(arguments: cli::Render, context: &Context<'_>) -> Result<()> {
    let mut options = arguments.shape.options();
    options.settings.arch.get_or_insert(Arch::Amd64);
    if options.settings.carrier.is_none() {
        bail!(WrongCall(
            "render has no cluster to ask, so it needs --carrier IMAGE: an image that the nodes already have".into()
        ));
    }
    if options.settings.via == Some(Via::Stream) {
        bail!(WrongCall("a stream cannot be written as objects; use --via configmap or --via secret".into()));
    }
    if options.settings.expose == Expose::NodePort && options.settings.allowed().is_empty() {
        bail!(WrongCall(
            "render cannot ask for the nodes' addresses, so a NodePort needs their range: --allow-from CIDR".into()
        ));
    }
    let password = match &arguments.password_file {
        Some(path) => read_password(path).with_context(|| format!("--password-file {}", path.display()))?,
        None => password::random().map_err(told(&options.seed))?,
    };
    let injectors = arguments.shape.injectors.load()?;
    let images = open::whole(&arguments.sources, &arguments.login, context).await?;
    let (seed, events) = (options.seed.clone(), &context.events);
    let planning = async {
        cluster::render::spec(options, images, injectors, arguments.openshift, events).await.map_err(told(&seed))
    };
    let (spec, payload) = context.interrupt.unless(planning).await?;
    let objects = objects::rendered(&spec, !arguments.no_namespace, password);

    let bodies = objects.iter().cloned().map(|(object, source)| match source {
        Some(source) => Ok(payload.fill(object, source)?.to_json()),
        None => Ok(object.to_json()),
    });
    let written = context.terminal.objects(bodies)?;
    if written > ARGO_LIMIT_BYTES {
        events.warning(format!(
            "this is {}, and Argo CD takes at most 10 MB from a directory by default",
            HumanBytes(written)
        ));
    }
    events.note(format!(
        "Apply these {} with `kubectl apply --server-side -f -`, then pull:",
        count(objects.len(), "object")
    ));
    events.note(pull_names(&pulled_from(payload.images.summaries(), &spec.registry())));
    events.note(who_can_pull(&spec));
    Ok(())
}

fn read_password(path: &std::path::Path) -> Result<String> {
    let password = encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.trim().to_owned();
    ensure!(
        (16..=256).contains(&password.len()) && !password.contains('\n'),
        "it must hold one line of 16 to 256 characters"
    );
    Ok(password)
}
