//! `up`, `add` and `rm`: the commands that decide what a seed holds.

use super::Context;
use super::cluster::told;
use super::open::{self, Base};
use super::report::report;
use crate::cluster::api::Api;
use crate::cluster::model::{Command, Options, Seed, Via};
use crate::cluster::run::Session;
use crate::cluster::seed::removal;
use crate::cluster::{survey, up};
use crate::images::{Images, edit, omitted};
use crate::injectors::Injectors;
use crate::problem::Problem;
use crate::{cli, sources};
use anyhow::{Result, bail};
use futures::future::OptionFuture;

const WORKLOADS_SHOWN: usize = 20;

pub async fn up(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let (options, injectors, login) =
        (arguments.options()?, arguments.shape.injectors.load()?, &arguments.access.login);
    let (images, api) =
        tokio::join!(open::listed(&arguments.sources, login, context), context.connect(login, &options.seed.namespace));
    // A source that is not an image is reported before a cluster that is not there, whichever is found first.
    let (mut images, api) = (images?, api?);
    let lack = omitted::lack(&images, |_| true);
    // A dry run reads the seed only to tell how many bytes would travel, and does without.
    let reading =
        OptionFuture::from((lack.is_some() || options.dry_run).then(|| open::base(&api, &options.seed, context)));
    let base = reading.await.transpose();
    context.interrupt.check()?;
    let base = match (base, lack) {
        (Err(cause), Some(lack)) => {
            let why = cause.downcast().unwrap_or_else(|other| Problem::new(format!("{other:#}")));
            bail!(omitted::with_way_out(lack.details([format!("and {}", why.message)]).details(why.details), None))
        }
        (base, _) => base.unwrap_or_default(),
    };
    open::download(&mut images, &arguments.sources, context).await?;
    let unheld = complete(&mut images, base.as_ref(), context).await?;
    let session = Session::new(&api, &options, &context.events, &context.interrupt);
    let base = base.as_ref().map(|base| up::Base { spec: &base.spec, unheld });
    let outcome = up::up(&session, &options, images, injectors, base).await.map_err(told(&options.seed))?;
    report(&outcome, &options, context)
}

pub async fn add(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let (given, injectors, login) = (arguments.options()?, arguments.shape.injectors.load()?, &arguments.access.login);
    let mut new = open::listed(&arguments.sources, login, context).await?;
    // An image must be known to be whole before it takes another's name.
    if arguments.sources.keep_going {
        open::download(&mut new, &arguments.sources, context).await?;
    }
    let api = context.connect(login, &given.seed.namespace).await?;
    let base = open::base(&api, &given.seed, context).await?;
    let images = edit::merge(base.images.clone(), new);
    sources::check_limits(&images)?;
    // A tag that moves takes its old image away, also from those that have pinned it by digest.
    if base.images.named.iter().any(|old| !images.content.blobs.contains_key(&old.descriptor.digest)) {
        let found = users(&api, &given.seed, &base, &images, context).await?.found;
        in_use(found).into_iter().for_each(|warning| context.events.warning(warning.to_string()));
    }
    change(&api, &given, &base, images, injectors, context).await
}

pub async fn rm(arguments: cli::Rm, context: &Context<'_>) -> Result<()> {
    let (given, injectors) = (arguments.options(), arguments.injectors.load()?);
    let (seed, api) = (&given.seed, context.connect(&arguments.existing.access.login, &given.seed.namespace).await?);
    let base = open::base(&api, seed, context).await?;
    let images = removal::without(&base.images, &arguments.names, base.spec.port)?;
    if images.named.is_empty() {
        bail!(
            Problem::new("that would leave the seed with no image")
                .hint(format!("{} removes it", seed.command("down")))
        );
    }

    let survey::Users { found, hidden } = users(&api, seed, &base, &images, context).await?;
    let objection = in_use(found).or_else(|| {
        let kinds = hidden.join(", ");
        let message =
            format!("you may not list the {kinds} of all namespaces, so it is not known what uses the images");
        (!hidden.is_empty()).then(|| Problem::new(message).hint("the role ociseed-workloads in docs/rbac/ allows that"))
    });
    match objection {
        Some(objection) if arguments.force => context.events.warning(objection.to_string()),
        Some(objection) => bail!(objection.hint("--force removes the images all the same")),
        None => {}
    }
    change(&api, &given, &base, images, injectors, context).await
}

/// The workloads that name what `base` has and `images` lack.
async fn users(api: &Api, seed: &Seed, base: &Base, images: &Images, context: &Context<'_>) -> Result<survey::Users> {
    let breaks = removal::breaks(&base.images, images, base.spec.port);
    context.interrupt.unless(async { survey::all_users(api, seed, &breaks).await.map_err(told(seed)) }).await
}

fn in_use(workloads: Vec<String>) -> Option<Problem> {
    let more = (workloads.len() > WORKLOADS_SHOWN).then(|| format!("and {} more", workloads.len() - WORKLOADS_SHOWN));
    let problem = Problem::new("these workloads name an image that is to go, and cannot pull it afterwards:");
    (!workloads.is_empty()).then(|| problem.details(workloads.into_iter().take(WORKLOADS_SHOWN).chain(more)))
}

/// Gives the seed these images, and keeps its settings.
async fn change(
    api: &Api,
    given: &Options,
    base: &Base,
    mut images: Images,
    injectors: Injectors,
    context: &Context<'_>,
) -> Result<()> {
    let options = Options { command: Command::Change, ..given.continuing(&base.spec.request) };
    let unheld = complete(&mut images, Some(base), context).await?;
    let session = Session::new(api, &options, &context.events, &context.interrupt);
    let outcome = up::up(&session, &options, images, injectors, Some(up::Base { spec: &base.spec, unheld })).await;
    report(&outcome.map_err(told(&options.seed))?, &options, context)
}

/// Afterwards each blob is local, or in a streamed `base`. Gives the size of those that `base` does not have.
async fn complete(images: &mut Images, base: Option<&Base>, context: &Context<'_>) -> Result<u64> {
    let Some(Base { spec, images: held, .. }) = base else { return Ok(images.size()) };
    images.content.borrow_from(&held.content);
    omitted::require_none(images, Some(&format!("the seed {}", spec.seed)))?;
    let is_held = |digest: &_| held.content.blobs.contains_key(digest);
    // Chunks are cut from the whole, so a seed in ConfigMaps is read back.
    let needed = images.content.blobs.values_mut().filter(|blob| spec.via != Via::Stream || !is_held(&blob.digest));
    context.interrupt.unless(crate::images::download::all(needed, &context.events)).await?;
    Ok(images.content.blobs.values().filter(|blob| !is_held(&blob.digest)).map(|blob| blob.size()).sum())
}
