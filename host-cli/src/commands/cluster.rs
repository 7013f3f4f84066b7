//! The commands that concern a cluster.

use super::output::image_table;
use super::{Context, pull_names, pulled_from};
use crate::cli;
use crate::cluster::api::{self, Api};
use crate::cluster::mirror::{self, Ledger};
use crate::cluster::options::{DEFAULT_PORT, Options, Via};
use crate::cluster::plan::Planner;
use crate::cluster::plan::render::ARGO_LIMIT_BYTES;
use crate::cluster::record::{Record, Route};
use crate::cluster::rollout::{self, OBJECT_LIMIT_BYTES};
use crate::cluster::seed::Seed;
use crate::cluster::status;
use crate::cluster::teardown::{self, Removed};
use crate::images::{Images, Summary};
use crate::injectors::{Arch, Injectors};
use crate::pack::Packed;
use crate::problem::{Problem, WrongCall, count};
use anyhow::{Result, bail};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use std::sync::Arc;

impl Context<'_> {
    pub(super) async fn connect(&self, login: &cli::Login, namespace: &str) -> Result<Api> {
        self.interrupt.unless(api::connect(&login.connection(), namespace, &self.events)).await
    }
}

pub async fn up(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let (options, injectors) = (arguments.options(), arguments.shape.injectors.load()?);
    let (api, images) = context.connect_and_open(&arguments, &options.seed).await?;
    let images = Arc::new(images);
    let request = context.request(&arguments, &api, &options, &injectors, &images);
    let outcome = rollout::up(&request).await?;
    context.terminal.finish();
    let (record, events) = (&outcome.record, &context.events);
    if request.dry_run {
        let place = record.placement.preferred.as_deref().unwrap_or("a node that the scheduler picks");
        events.note(format!(
            "Nothing known is in the way. The seed would run on {place} in {}, exposed by {}",
            record.placement.carrier, record.route
        ));
    }
    if !outcome.removed.is_empty() {
        events.warning(
            Problem::new(if request.dry_run { "these names would go away:" } else { "these names went away:" })
                .details(outcome.removed.clone())
                .to_string(),
        );
    }
    events.note(who_can_pull(record));

    if let Some(mirror) = &outcome.mirror {
        events.note(format!(
            "The original names work too. Until `down`, the seed's tags shadow those of {}.",
            host_list(mirror)
        ));
    }

    let images = &outcome.images;
    let mut json = seed_json(&options.seed, record, outcome.mirror.as_ref(), images);
    (json["proved"], json["removed"], json["dryRun"]) =
        (json!(outcome.proved), json!(outcome.removed), request.dry_run.into());
    context.terminal.result(&json, &pull_names(images))
}

impl Context<'_> {
    pub(super) fn request<'a>(
        &'a self,
        arguments: &cli::Up,
        api: &'a Api,
        options: &'a Options,
        injectors: &'a Injectors,
        images: &'a Arc<Images>,
    ) -> rollout::Request<'a> {
        let (dry_run, any_platform) = (arguments.run.dry_run, arguments.run.any_platform);
        rollout::Request {
            api,
            options,
            injectors,
            images,
            events: &self.events,
            interrupt: &self.interrupt,
            dry_run,
            any_platform,
            load: None,
        }
    }

    /// A source that is not an image is reported before a cluster that is not there, whichever is found first.
    async fn connect_and_open(&self, arguments: &cli::Up, seed: &Seed) -> Result<(Api, Images)> {
        let (images, api) =
            tokio::join!(self.open(&arguments.sources), self.connect(&arguments.access.login, &seed.namespace));
        let images = images?;
        Ok((api?, images))
    }
}

fn who_can_pull(record: &Record) -> String {
    let port = record.port;
    let reach = match (record.route, record.placement.address) {
        (Route::NodePort, _) => format!("The NodePort {port} is open on every node address, without a password."),
        (Route::Pinned, Some(address)) => {
            format!(
                "The seed is open on {} and on every node's loopback, without a password.",
                std::net::SocketAddr::new(address, port)
            )
        }
        _ => "The seed is open on every node's loopback and to every pod, without a password.".into(),
    };
    let secrets =
        " Secrets only keep the images from readers of ConfigMaps: whoever reaches the port can still pull them.";
    format!("{reach}{}", if record.via == Via::Secret { secrets } else { "" })
}

fn host_list(mirror: &Ledger) -> String {
    mirror.hosts.iter().cloned().collect::<Vec<_>>().join(", ")
}

pub(super) fn seed_json(seed: &Seed, record: &Record, mirror: Option<&Ledger>, images: &[Summary]) -> Value {
    json!({
        "namespace": seed.namespace,
        "name": seed.name,
        "registry": record.registry(),
        "via": record.via,
        "expose": record.route.exposure(),
        "carrier": record.placement.carrier,
        "images": images,
        "mirror": mirror.map(|mirror| json!({"registry": mirror.address(), "hosts": mirror.hosts})),
    })
}

pub async fn status(arguments: cli::Existing, context: &Context<'_>) -> Result<()> {
    let seed = arguments.identity.seed();
    let api = context.connect(&arguments.access.login, &seed.namespace).await?;
    let status = context.interrupt.unless(status::read(&api, &seed)).await?;
    let (record, is_healthy) = (&status.record, status.trouble.is_none());
    let images = pulled_from(status.images, &record.registry());

    let mut json = seed_json(&seed, record, status.mirror.as_ref(), &images);
    (json["healthy"], json["node"]) = (is_healthy.into(), json!(status.node));
    let text = format!(
        "Seed:      {seed}\nHealth:    {}\nRegistry:  {} ({}, via {})\nNode:      {}, in {}\nMirror of: {}\n\n{}",
        if is_healthy { "healthy" } else { "unhealthy" },
        record.registry(),
        record.route,
        json["via"].as_str().unwrap_or_default(),
        status.node.as_deref().unwrap_or("none"),
        record.placement.carrier,
        status.mirror.as_ref().map_or("nothing".into(), host_list),
        image_table(&images),
    );
    context.terminal.result(&json, &text)?;
    status.trouble.map_or(Ok(()), |problem| Err(problem.into()))
}

pub async fn down(arguments: cli::Down, context: &Context<'_>) -> Result<()> {
    let cli::Down { force, dry_run, injectors, existing } = arguments;
    let options = Options { timeout: existing.access.timeout, ..Options::new(existing.identity.seed()) };
    let (seed, events, injectors) = (&options.seed, &context.events, injectors.load()?);
    let api = context.connect(&existing.access.login, &seed.namespace).await?;
    let (removed, text) = if dry_run {
        let (objects, still_used_by) = context.interrupt.unless(teardown::preview(&api, seed)).await?;
        (
            Removed { objects: objects.len(), still_used_by, ..Default::default() },
            objects.iter().map(|key| format!("{key}\n")).collect(),
        )
    } else {
        (context.interrupt.unless(teardown::down(&api, &options, &injectors, force, events)).await?, String::new())
    };
    context.terminal.finish();
    if !removed.still_used_by.is_empty() {
        let message = "these still name the seed's address, and cannot pull on a node that lacks their image:";
        events.warning(Problem::new(message).details(removed.still_used_by.clone()).to_string());
    }
    events.note(match removed.objects {
        0 => format!("There is no seed {seed}: nothing to do"),
        _ if dry_run => format!("These objects of the seed {seed} would be removed:"),
        _ => format!("Removed the seed {seed}"),
    });
    let json = json!({"namespace": seed.namespace, "name": seed.name, "removed": removed.objects, "stillUsedBy": removed.still_used_by, "dryRun": dry_run});
    context.terminal.result(&json, &text)?;
    if !removed.unrestored.is_empty() {
        let problem = mirror::by_node("the registry files of these nodes could not be restored", &removed.unrestored);
        bail!(problem.hint("there, take out the lines from '# BEGIN ociseed' to '# END ociseed' by hand"));
    }
    Ok(())
}

pub async fn render(arguments: cli::Render, context: &Context<'_>) -> Result<()> {
    let mut options = arguments.shape.options();
    options.arch.get_or_insert(Arch::Amd64);
    if options.carrier.is_none() {
        bail!(WrongCall(
            "render has no cluster to ask, so it needs --carrier IMAGE: an image that the nodes already have".into()
        ));
    }
    if options.via == Some(Via::Stream) {
        bail!(WrongCall("a stream cannot be written as objects; use --via configmap or --via secret".into()));
    }
    let injectors = arguments.shape.injectors.load()?;
    let images = context.open(&arguments.sources).await?;
    let (packed, images) =
        context.blocking(|events| Ok((Packed::within(&images, OBJECT_LIMIT_BYTES, events)?, images))).await?;
    let packed = packed
        .ok_or_else(|| rollout::too_large_for_etcd(OBJECT_LIMIT_BYTES).hint("use `ociseed up`, which can stream"))?;
    let planner = Planner {
        options: &options,
        injectors: &injectors,
        port: options.port.unwrap_or(DEFAULT_PORT),
        nodes: &[],
        leaves_uid_open: arguments.openshift,
    };
    let (record, objects) = planner.render(&images, &packed, !arguments.no_namespace)?;

    let bodies = objects.iter().map(|object| object.to_json());
    let written = context.terminal.objects(bodies)?;
    let events = &context.events;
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
    events.note(pull_names(&pulled_from(images.summaries(), &record.registry())));
    events.note(who_can_pull(&record));
    Ok(())
}
