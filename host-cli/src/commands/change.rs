//! `up`, `add`, `rm` and `prune`: the commands that decide what a seed holds.

use super::cluster::told;
use super::report::report;
use super::trust::Trust;
use super::{Context, open};
use crate::cli;
use anyhow::{Result, bail, ensure};
use futures::future::OptionFuture;
use ociseed_base::{Problem, WrongCall};
use ociseed_cluster::change::{Base, Edit};
use ociseed_cluster::model::{Failure, Fault, Options, SeedSpec, Via};
use ociseed_cluster::run::Session;
use ociseed_cluster::{seed, survey, up};
use ociseed_images::{Images, omitted, pack, sources};
use ociseed_kube::Api;
use ociseed_node::Injectors;

pub async fn up(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let (mut options, injectors, login) =
        (arguments.options()?, arguments.shape.injectors.load()?, &arguments.access.login);
    Trust::of(&arguments.sources)?.enter(&mut options.settings);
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
    let lines = stored
        .filter(|(flag, value)| flag != pack::SEED_ID && now.get(flag) != Some(value))
        .map(|(flag, value)| format!("{flag}: {value}"));
    let problem = Problem::new("the seed that was backed up had these settings, which are not applied:").details(lines);
    Ok((!problem.details.is_empty())
        .then(|| problem.hint(format!("give those that you want to {}", spec.seed.command("add")))))
}

pub async fn add(arguments: cli::Add, context: &Context<'_>) -> Result<()> {
    let cli::Add { up, new_password, no_keys } = &arguments;
    let (mut given, injectors, sources) = (
        Options { changes_password: *new_password, says_no_keys: *no_keys, ..up.options()? },
        up.shape.injectors.load()?,
        &up.sources,
    );
    ensure!(
        sources.has_any() || !sources.has_flags(),
        WrongCall(format!("those flags are about a SOURCE; for the seed's own images, give seed://{}", given.seed))
    );
    let trust = Trust::of(sources)?;
    trust.enter(&mut given.settings);
    let listing = OptionFuture::from(sources.has_any().then(|| open::unchecked(sources, &up.access.login, context)));
    let (api, new) = tokio::join!(biased; context.connect(&up.access.login, &given.seed.namespace), listing);
    let (new, api) = (new.transpose()?, api?);

    let new_images = async |base: &Base| {
        let Some(new) = new else { return Ok(Job::Add(Images::default())) };
        let mut new = trust
            .and(&base.spec.settings, context)
            .check(new.images, &new.origins, sources.keep_going, context)
            .await?;
        // An image must be known to be whole before it takes another's name.
        if sources.keep_going {
            open::download(&mut new, sources, context).await?;
            open::leave_out_the_incomplete(&mut new, Some(base), sources, context);
        }
        Ok(Job::Add(new))
    };
    change(&api, &given, injectors, context, new_images).await
}

pub async fn rm(arguments: cli::Rm, context: &Context<'_>) -> Result<()> {
    let cli::Rm { names, force, removal } = arguments;
    let given = Options { is_forced: force, ..removal.options() };
    remove(&removal, &given, Job::Remove(names), context).await
}

pub async fn prune(arguments: cli::Prune, context: &Context<'_>) -> Result<()> {
    let cli::Prune { keep, yes, force, removal } = arguments;
    let given = Options { is_confirmed: yes, is_forced: force, ..removal.options() };
    remove(&removal, &given, Job::Prune { keep }, context).await
}

enum Job {
    Add(Images),
    Remove(Vec<String>),
    Prune { keep: usize },
}

async fn remove(arguments: &cli::Removal, given: &Options, job: Job, context: &Context<'_>) -> Result<()> {
    let injectors = arguments.injectors.load()?;
    let api = context.connect(&arguments.existing.access.login, &given.seed.namespace).await?;
    change(&api, given, injectors, context, async |_| Ok(job)).await
}

/// Does a job to the seed's images, and keeps its settings. It reads the seed only once it has the lock, so that each of
/// several runs goes on from the one before.
async fn change(
    api: &Api,
    given: &Options,
    injectors: Injectors,
    context: &Context<'_>,
    job_for: impl AsyncFnOnce(&Base) -> Result<Job>,
) -> Result<()> {
    let (seed, told) = (&given.seed, told(&given.seed));
    // A site's policy may demand the seed's own labels of the Lease.
    let stored = context.interrupt.unless(async { survey::running(api, seed).await.map_err(&told) }).await?.record;
    let for_the_lock = stored.as_ref().map_or(given.clone(), |record| given.continuing(&record.spec.settings));
    let session = Session::new(api, &for_the_lock, &context.events, &context.interrupt);
    let changed = async {
        if stored.is_some() && !given.dry_run {
            match session.guard(Box::pin(session.lock())).await {
                // Preflight tells of a refusal, together with all else that is in the way.
                Ok(()) | Err(Failure { fault: Fault::Refused(_), .. }) => {}
                Err(failure) => return Err(told(failure)),
            }
        }
        let base = open::base(api, seed, context).await?;
        let edit = match job_for(&base).await? {
            Job::Add(new) => Edit::add(&session, given, &base, new).await,
            Job::Remove(names) => Edit::remove(&session, given, &base, &names).await,
            Job::Prune { keep } => Edit::prune(&session, given, &base, keep).await,
        };
        let mut edit = edit.map_err(&told)?;
        let mut unheld = 0;
        if !edit.is_idle_prune() {
            sources::check_limits(&edit.images)?;
            unheld = complete(&mut edit.images, Some(&base), context).await?;
        }
        let options = edit.options.clone();
        report(&edit.commit(injectors, unheld).await.map_err(&told)?, &options, context)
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
    context.interrupt.unless(ociseed_images::download::all(needed, &context.events)).await?;
    open::rebuild(images, context).await?;
    Ok(images.content.blobs.values().filter(|blob| !is_held(&blob.digest)).map(|blob| blob.size()).sum())
}
