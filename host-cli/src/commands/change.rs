//! `up`, `add`, `rm` and `prune`: the commands that decide what a seed holds.

use super::Context;
use super::cluster::told;
use super::open::{self, Base};
use super::report::report;
use super::trust::Trust;
use crate::cluster::api::Api;
use crate::cluster::model::{Command, Failure, Fault, Options, SeedSpec, Via};
use crate::cluster::needs::{self, Needs, removal};
use crate::cluster::run::Session;
use crate::cluster::{seed, survey, up};
use crate::images::{Images, edit, omitted};
use crate::injectors::Injectors;
use crate::problem::{Problem, WrongCall, count};
use crate::{cli, pack, sources};
use anyhow::{Result, bail, ensure};
use futures::future::OptionFuture;
use std::collections::BTreeSet;

const IN_USE: &str = "these name an image that is to go, and cannot pull it afterwards:";

pub async fn up(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let (mut options, injectors, login) =
        (arguments.options()?, arguments.shape.injectors.load()?, &arguments.access.login);
    Trust::of(&arguments.sources)?.enter(&mut options.request);
    let (api, images) = tokio::join!(biased; context.connect(login, &options.seed.namespace), open::listed(&arguments.sources, login, context));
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
    open::leave_out_the_incomplete(&mut images, base.as_ref(), &arguments.sources, context);
    open::download(&mut images, &arguments.sources, context).await?;
    let unheld = complete(&mut images, base.as_ref(), context).await?;
    let session = Session::new(&api, &options, &context.events, &context.interrupt);
    let base = base.as_ref().map(|base| up::Base { spec: &base.spec, unheld });
    let outcome = up::up(&session, &options, images, injectors, base).await.map_err(told(&options.seed))?;
    unapplied(&arguments.sources, &outcome.spec, context)?
        .into_iter()
        .for_each(|own| context.events.warning(own.to_string()));
    report(&outcome, &options, context)
}

/// The settings of a backup that `spec` does not have.
fn unapplied(sources: &cli::Sources, spec: &SeedSpec, context: &Context<'_>) -> Result<Option<Problem>> {
    let stored = sources
        .paths()?
        .into_iter()
        .flat_map(|path| pack::settings_in(&path))
        .chain(context.seed_settings.get().cloned().unwrap_or_default());
    let now = seed::settings(spec, None);
    let lines =
        stored.filter(|(flag, value)| now.get(flag) != Some(value)).map(|(flag, value)| format!("{flag}: {value}"));
    let problem = Problem::new("the seed that was backed up had these settings, which are not applied:").details(lines);
    Ok((!problem.details.is_empty())
        .then(|| problem.hint(format!("give those that you want to {}", spec.seed.command("add")))))
}

pub async fn add(arguments: cli::Add, context: &Context<'_>) -> Result<()> {
    let cli::Add { up, new_password } = &arguments;
    let (mut given, injectors, sources) =
        (Options { changes_password: *new_password, ..up.options()? }, up.shape.injectors.load()?, &up.sources);
    ensure!(
        sources.has_any() || !sources.has_flags(),
        WrongCall(format!("those flags are about a SOURCE; for the seed's own images, give seed://{}", given.seed))
    );
    let trust = Trust::of(sources)?;
    trust.enter(&mut given.request);
    let listing = OptionFuture::from(sources.has_any().then(|| open::unchecked(sources, &up.access.login, context)));
    let (api, new) = tokio::join!(biased; context.connect(&up.access.login, &given.seed.namespace), listing);
    let (new, api) = (new.transpose()?, api?);

    let edit = async |base: &Base| {
        let Some(new) = new else { return Ok(base.images.clone()) };
        let mut new =
            trust.and(&base.spec.request, context).check(new.images, &new.origins, sources.keep_going, context).await?;
        // An image must be known to be whole before it takes another's name.
        if sources.keep_going {
            open::download(&mut new, sources, context).await?;
            open::leave_out_the_incomplete(&mut new, Some(base), sources, context);
        }
        let images = edit::merge(base.images.clone(), new);
        sources::check_limits(&images)?;
        Ok(images)
    };
    change(&api, &given, injectors, context, edit).await
}

pub async fn rm(arguments: cli::Rm, context: &Context<'_>) -> Result<()> {
    let cli::Rm { names, force, removal } = &arguments;
    let edit = async |base: &Base, needs: Needs| {
        let images = some_left(removal::without(&base.images, names, base.spec.port)?, &base.spec)?;
        let users = removal::left_without(&needs, &base.images, &images, base.spec.port);
        heed(needs.objection(IN_USE, users), *force, context).map(|()| images)
    };
    remove(removal, context, edit).await
}

pub async fn prune(arguments: cli::Prune, context: &Context<'_>) -> Result<()> {
    let cli::Prune { keep, yes, force, removal } = &arguments;
    let edit = async |base: &Base, needs: Needs| {
        heed(needs.objection("it is not known what needs the images:", Vec::new()), *force, context)?;
        let images = some_left(removal::pruned(&base.images, &needs, &base.spec, *keep), &base.spec)?;
        let kept = BTreeSet::from_iter(images.named.iter().map(|image| &image.name));
        let doomed = Vec::from_iter(
            base.images.named.iter().filter(|image| !kept.contains(&image.name)).map(|image| image.name.to_string()),
        );
        let loss =
            Problem::new(format!("nothing in the cluster needs {}, which would go:", count(doomed.len(), "image")))
                .details(doomed);
        context
            .interrupt
            .unless(async { Ok(context.events.confirm(loss, *yes || removal.options().dry_run).await?) })
            .await
            .map(|()| images)
    };
    remove(removal, context, edit).await
}

fn some_left(images: Images, spec: &SeedSpec) -> Result<Images> {
    let empty = Problem::new("that would leave the seed with no image")
        .hint(format!("if that is what you want, {} removes it", spec.seed.command("down")));
    if images.named.is_empty() { Err(empty.into()) } else { Ok(images) }
}

fn heed(objection: Problem, force: bool, context: &Context<'_>) -> Result<()> {
    if !objection.details.is_empty() {
        ensure!(force, objection.hint("--force goes on all the same"));
        context.events.warning(objection.to_string());
    }
    Ok(())
}

async fn search(api: &Api, options: &Options, context: &Context<'_>) -> Result<Needs> {
    context.interrupt.unless(async { Ok(needs::search(api, &options.seed).await) }).await
}

async fn remove(
    arguments: &cli::Removal,
    context: &Context<'_>,
    edit: impl AsyncFnOnce(&Base, Needs) -> Result<Images>,
) -> Result<()> {
    let (given, injectors) = (arguments.options(), arguments.injectors.load()?);
    let api = context.connect(&arguments.existing.access.login, &given.seed.namespace).await?;
    change(&api, &given, injectors, context, async |base| edit(base, search(&api, &given, context).await?).await).await
}

/// Gives the seed the images that `edit` makes of its own, and keeps its settings. It reads the seed only once it has the lock,
/// so that each of several runs goes on from the one before.
async fn change(
    api: &Api,
    given: &Options,
    injectors: Injectors,
    context: &Context<'_>,
    edit: impl AsyncFnOnce(&Base) -> Result<Images>,
) -> Result<()> {
    let (seed, told) = (&given.seed, told(&given.seed));
    // A site's policy may demand the seed's own labels of the Lease.
    let stored = context.interrupt.unless(async { survey::running(api, seed).await.map_err(&told) }).await?.record;
    let session = Session::new(
        api,
        &stored.as_ref().map_or(given.clone(), |own| given.continuing(&own.spec.request)),
        &context.events,
        &context.interrupt,
    );
    let changed = async {
        match OptionFuture::from((stored.is_some() && !given.dry_run).then(|| session.guard(Box::pin(session.lock()))))
            .await
        {
            // Preflight tells of a refusal, together with all else that is in the way.
            None | Some(Ok(()) | Err(Failure { fault: Fault::Refused(_), .. })) => {}
            Some(Err(failure)) => return Err(told(failure)),
        }
        let base = open::base(api, seed, context).await?;
        let (mut images, options) =
            (edit(&base).await?, Options { command: Command::Change, ..given.continuing(&base.spec.request) });
        let damaged = images.named.iter().filter(|image| !images.content.blobs.contains_key(&image.descriptor.digest));
        let damaged = Vec::from_iter(damaged.map(|image| image.name.to_string()));
        ensure!(damaged.is_empty(), seed::health::damaged_images(seed, damaged));
        let unheld = complete(&mut images, Some(&base), context).await?;
        let outcome = up::up(&session, &options, images, injectors, Some(up::Base { spec: &base.spec, unheld })).await;
        report(&outcome.map_err(&told)?, &options, context)
    };
    let outcome = Box::pin(changed).await;
    // A Lease that cannot be deleted expires.
    let _ = session.close().await;
    outcome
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
    open::rebuild(images, context).await?;
    Ok(images.content.blobs.values().filter(|blob| !is_held(&blob.digest)).map(|blob| blob.size()).sum())
}
