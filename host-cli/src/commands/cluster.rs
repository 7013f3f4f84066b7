//! The commands that concern a cluster.

use super::{Context, pull_names, pulled_from};
use crate::cli;
use crate::cluster::api::{self, Api};
use crate::cluster::model::options::Via;
use crate::cluster::model::{Exposure, Failure, Fault, Ledger, Seed, SeedSpec};
use crate::cluster::session::Session;
use crate::cluster::{self, objects};
use crate::images::Summary;
use crate::injectors::Arch;
use crate::interrupt::Interrupted;
use crate::problem::{Problem, WrongCall, count};
use anyhow::{Result, bail};
use indicatif::HumanBytes;
use serde_json::{Value, json};

/// What Argo CD takes from one directory by default.
const ARGO_LIMIT_BYTES: u64 = 10_000_000;

impl Context<'_> {
    pub(super) async fn connect(&self, login: &cli::Login, namespace: &str) -> Result<Api> {
        self.interrupt.unless(api::connect(&login.connection(), namespace, &self.events)).await
    }
}

/// Words a failure for the user.
pub(super) fn told(seed: &Seed) -> impl Fn(Failure) -> anyhow::Error {
    |Failure { fault, problem, .. }| match fault {
        Fault::Interrupted => Interrupted::ByUser.into(),
        Fault::EtcdFull => problem
            .hint("etcd is full, and refuses every write until you run `etcdctl compact`, `defrag` and `alarm disarm`")
            .hint(format!("then run {}, and seed with --via stream, which passes etcd by", seed.command("down")))
            .into(),
        _ => (*problem).into(),
    }
}

pub async fn up(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let (options, injectors) = (arguments.options(), arguments.shape.injectors.load()?);
    let (images, api) = tokio::join!(
        context.open(&arguments.sources),
        context.connect(&arguments.access.login, &options.seed.namespace)
    );
    // A source that is not an image is reported before a cluster that is not there, whichever is found first.
    let (images, api) = (images?, api?);
    let session = Session::new(&api, &options, &context.events, &context.interrupt);
    let outcome = cluster::up::up(&session, &options, images, injectors).await.map_err(told(&options.seed))?;
    context.terminal.finish();
    let (spec, events) = (&outcome.spec, &context.events);
    if options.dry_run {
        let place = spec.placement.preferred.as_deref().unwrap_or("a node that the scheduler picks");
        events.note(format!(
            "Nothing known is in the way. The seed would run on {place} in {}, exposed by {}",
            spec.placement.carrier, spec.exposure
        ));
    }
    if !outcome.removed.is_empty() {
        events.warning(
            Problem::new(if options.dry_run { "these names would go away:" } else { "these names went away:" })
                .details(outcome.removed.clone())
                .to_string(),
        );
    }
    events.note(who_can_pull(spec));

    if let Some(mirror) = &outcome.mirror {
        events.note(format!(
            "The original names work too. Until `down`, the seed's tags shadow those of {}.",
            host_list(mirror)
        ));
    }

    let images = &pulled_from(outcome.images.clone(), &spec.registry());
    let mut json = seed_json(spec, outcome.mirror.as_ref(), images);
    (json["proved"], json["removed"], json["dryRun"]) =
        (json!(outcome.proved), json!(outcome.removed), options.dry_run.into());
    json["replicas"] = json!({"wanted": spec.replicas, "full": outcome.full});
    context.terminal.result(&json, &pull_names(images))
}

fn who_can_pull(spec: &SeedSpec) -> String {
    let port = spec.port;
    let reach = match (spec.exposure, spec.placement.address) {
        (Exposure::NodePort, _) => format!("The NodePort {port} is open on every node address, without a password."),
        (Exposure::Pinned, Some(address)) => {
            format!(
                "The seed is open on {} and on every node's loopback, without a password.",
                std::net::SocketAddr::new(address, port)
            )
        }
        _ => "The seed is open on every node's loopback and to every pod, without a password.".into(),
    };
    let secrets =
        " Secrets only keep the images from readers of ConfigMaps: whoever reaches the port can still pull them.";
    format!("{reach}{}", if spec.via == Via::Secret { secrets } else { "" })
}

pub(super) fn host_list(mirror: &Ledger) -> String {
    mirror.hosts.iter().cloned().collect::<Vec<_>>().join(", ")
}

pub(super) fn seed_json(spec: &SeedSpec, mirror: Option<&Ledger>, images: &[Summary]) -> Value {
    json!({
        "namespace": spec.seed.namespace,
        "name": spec.seed.name,
        "registry": spec.registry(),
        "via": spec.via,
        "expose": spec.exposure.flag(),
        "carrier": spec.placement.carrier,
        "images": images,
        "mirror": mirror.map(|mirror| json!({"registry": mirror.address(), "hosts": mirror.hosts})),
    })
}

pub async fn down(arguments: cli::Down, context: &Context<'_>) -> Result<()> {
    let cli::Down { force, dry_run, injectors, existing } = arguments;
    let (options, injectors) = (existing.options(), injectors.load()?);
    let (seed, events) = (&options.seed, &context.events);
    let api = context.connect(&existing.access.login, &seed.namespace).await?;
    let session = Session::new(&api, &options, events, &context.interrupt);
    let removed = if dry_run {
        cluster::down::preview(&session, force).await
    } else {
        cluster::down::down(&session, injectors, force).await
    };
    let removed = removed.map_err(told(seed))?;
    let text: String = removed.objects.iter().filter(|_| dry_run).map(|key| format!("{key}\n")).collect();
    context.terminal.finish();
    if !removed.still_used_by.is_empty() {
        let message = "these still name the seed's address or an image that it mirrors, and cannot pull on a node that lacks their image:";
        events.warning(Problem::new(message).details(removed.still_used_by.clone()).to_string());
    }
    events.note(match removed.objects.len() {
        0 => format!("There is no seed {seed}: nothing to do"),
        _ if dry_run => format!("These objects of the seed {seed} would be removed:"),
        _ => format!("Removed the seed {seed}"),
    });
    let json = json!({"namespace": seed.namespace, "name": seed.name, "removed": removed.objects.len(), "stillUsedBy": removed.still_used_by, "dryRun": dry_run});
    context.terminal.result(&json, &text)?;
    if !removed.unrestored.is_empty() {
        let problem =
            Problem::new("the registry files of these nodes could not be restored").including_each(removed.unrestored);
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
    let (seed, events) = (options.seed.clone(), &context.events);
    let planning = async {
        cluster::render::spec(options, images, injectors, arguments.openshift, events).await.map_err(told(&seed))
    };
    let (spec, payload) = context.interrupt.unless(planning).await?;
    let objects = objects::rendered(&spec, !arguments.no_namespace);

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
