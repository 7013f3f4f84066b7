//! `up`, `add`, `rm` and `prune`: the commands that decide what a seed holds.

use super::cluster::explain_failure;
use super::report::report;
use super::trust::Trust;
use super::{Context, open, seed_source};
use crate::cli;
use anyhow::{Result, bail};
use ociseed_base::{Problem, WrongCall};
use ociseed_cluster::{Base, Command, Compared, Edit, Outcome, Request, SeedSpec, Session};
use ociseed_images::{Blob, Images, omitted, pack, sources};
use ociseed_kube::Api;

pub async fn up(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let (sources, login) = (&arguments.sources, &arguments.access.login);
    let mut request = arguments.request(Command::Up)?;
    Trust::of(sources)?.store_in(&mut request.flags);
    let seed = request.seed.clone();
    let (api, images) =
        tokio::join!(biased; context.connect(login, &seed.namespace), open::listed(sources, login, context));
    // A source that is not an image is reported before a cluster that is not there, whichever is found first.
    let mut images = images?;
    let api = api?;

    let base = base_for_up(&api, &request, &images, context).await?;
    open::leave_out_the_incomplete(&mut images, base.as_ref(), sources, context);
    open::download(&mut images, sources, context).await?;
    let mut compared = None;
    if let Some(base) = &base {
        compared = Some(Compared { spec: &base.spec, bytes_to_send: complete(&mut images, base, context).await? });
    }
    let session = context.session(&api, request);
    let outcome = ociseed_cluster::up(&session, images, compared).await.map_err(explain_failure(&seed))?;
    if let Some(warning) = settings_not_applied(sources, &outcome.spec, context)? {
        context.events.warning(warning.to_string());
    }
    report(&outcome, &session.request, context)
}

/// `up` reads the running seed only for the layers that a delta leaves out, or to tell in a dry run how many bytes would travel.
async fn base_for_up(api: &Api, request: &Request, images: &Images, context: &Context<'_>) -> Result<Option<Base>> {
    let missing_blobs = omitted::lack(images, |_| true);
    if missing_blobs.is_none() && !request.dry_run {
        return Ok(None);
    }
    let base = seed_source::base(api, &request.seed, context).await;
    context.interrupt.check()?;
    match (base, missing_blobs) {
        (Ok(base), _) => Ok(Some(base)),
        (Err(_), None) => Ok(None),
        (Err(cause), Some(missing_blobs)) => {
            let why = cause.downcast().unwrap_or_else(|other| Problem::new(format!("{other:#}")));
            let problem = missing_blobs.details([format!("and {}", why.message)]).details(why.details);
            Err(omitted::with_way_out(problem, None).into())
        }
    }
}

/// The settings of a backup that `spec` does not have.
fn settings_not_applied(sources: &cli::Sources, spec: &SeedSpec, context: &Context<'_>) -> Result<Option<Problem>> {
    let mut stored: Vec<(String, String)> = sources.paths()?.iter().flat_map(|path| pack::settings_in(path)).collect();
    stored.extend(context.seed_settings.get().cloned().unwrap_or_default());
    let applied = ociseed_cluster::flags_of(spec);
    stored.retain(|(flag, value)| flag != pack::SEED_ID && applied.get(flag) != Some(value));
    Ok(Problem::new("the seed that was backed up had these settings, which are not applied:")
        .details(stored.iter().map(|(flag, value)| format!("{flag}: {value}")))
        .hint(format!("give those that you want to {}", spec.seed.command("add")))
        .if_it_has_details())
}

pub async fn add(arguments: cli::Add, context: &Context<'_>) -> Result<()> {
    let (sources, login) = (&arguments.up.sources, &arguments.up.access.login);
    let command = Command::Add { changes_password: arguments.new_password, says_no_keys: arguments.no_keys };
    let mut request = arguments.up.request(command)?;
    if !sources.has_any() && sources.has_flags() {
        bail!(WrongCall(format!(
            "those flags are about a SOURCE; for the seed's own images, give seed://{}",
            request.seed
        )));
    }
    let trust = Trust::of(sources)?;
    trust.store_in(&mut request.flags);
    let list_sources =
        async { if sources.has_any() { open::unchecked(sources, login, context).await.map(Some) } else { Ok(None) } };
    let (api, listed) = tokio::join!(biased; context.connect(login, &request.seed.namespace), list_sources);
    let listed = listed?;
    let api = api?;

    let new_images = async |base: &Base| {
        let Some(listed) = listed else { return Ok(Job::Add(Images::default())) };
        let trust = trust.with_those_of_the_seed(&base.spec.settings, context);
        let mut images = trust.check(listed.images, &listed.origins, sources.keep_going, context).await?;
        // An image must be known to be whole before it takes another's name.
        if sources.keep_going {
            open::download(&mut images, sources, context).await?;
            open::leave_out_the_incomplete(&mut images, Some(base), sources, context);
        }
        Ok(Job::Add(images))
    };
    edit(&api, request, context, new_images).await
}

pub async fn rm(arguments: cli::Rm, context: &Context<'_>) -> Result<()> {
    let cli::Rm { names, force, removal } = arguments;
    let request = removal.request(Command::Remove { is_forced: force })?;
    let api = context.connect(&removal.existing.access.login, &request.seed.namespace).await?;
    edit(&api, request, context, async |_| Ok(Job::Remove(names))).await
}

pub async fn prune(arguments: cli::Prune, context: &Context<'_>) -> Result<()> {
    let cli::Prune { keep, yes, force, removal } = arguments;
    let request = Request { is_confirmed: yes, ..removal.request(Command::Prune { is_forced: force })? };
    let api = context.connect(&removal.existing.access.login, &request.seed.namespace).await?;
    edit(&api, request, context, async |_| Ok(Job::Prune { keep })).await
}

enum Job {
    Add(Images),
    Remove(Vec<String>),
    Prune { keep: usize },
}

/// Does a job to the seed's images, and keeps its settings.
async fn edit(
    api: &Api,
    request: Request,
    context: &Context<'_>,
    job_for: impl AsyncFnOnce(&Base) -> Result<Job>,
) -> Result<()> {
    let session = context.session(api, request);
    let outcome = Box::pin(edit_under_the_lock(api, &session, context, job_for)).await;
    // A Lease that cannot be deleted expires.
    let _ = session.close().await;
    report(&outcome?, &session.request, context)
}

async fn edit_under_the_lock(
    api: &Api,
    session: &Session,
    context: &Context<'_>,
    job_for: impl AsyncFnOnce(&Base) -> Result<Job>,
) -> Result<Outcome> {
    let explain = explain_failure(&session.seed);
    ociseed_cluster::lock_for_an_edit(session).await.map_err(&explain)?;
    let base = seed_source::base(api, &session.seed, context).await?;
    let edit = match job_for(&base).await? {
        Job::Add(images) => Edit::add(session, &base, images).await,
        Job::Remove(names) => Edit::remove(session, &base, &names).await,
        Job::Prune { keep } => Edit::prune(session, &base, keep).await,
    };
    let mut edit = edit.map_err(&explain)?;
    let mut bytes_to_send = 0;
    if !edit.is_idle_prune() {
        sources::check_limits(&edit.images)?;
        bytes_to_send = complete(&mut edit.images, &base, context).await?;
    }
    edit.commit(bytes_to_send).await.map_err(&explain)
}

/// Afterwards each blob is local, or in a streamed `base`. Gives the size of those that `base` does not have.
async fn complete(images: &mut Images, base: &Base, context: &Context<'_>) -> Result<u64> {
    images.content.borrow_from(&base.images.content);
    omitted::require_none(images, Some(&format!("the seed {}", base.spec.seed)))?;
    let is_in_base = |blob: &Blob| base.images.content.blobs.contains_key(&blob.digest);
    // Chunks are cut from the whole, so a seed in ConfigMaps is read back.
    let needed = images.content.blobs.values_mut().filter(|blob| !base.spec.is_stream() || !is_in_base(blob));
    context.interrupt.unless(ociseed_images::download::all(needed, &context.events)).await?;
    open::rebuild(images, context).await?;
    Ok(images.content.blobs.values().filter(|blob| !is_in_base(blob)).map(Blob::size).sum())
}
