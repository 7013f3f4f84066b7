//! `up`, `add`, `rm` and `prune`: the commands that decide what a seed holds.

use super::admission::{self, Admission, Admitted};
use super::backup::{self, Restore};
use super::cluster::{explain_failure, holding_the_lock};
use super::open::Listed;
use super::report::report;
use super::trust::{self, Trust};
use super::{Context, open, seed_source};
use crate::cli;
use anyhow::{Result, bail};
use ociseed_base::{Problem, WrongCall};
use ociseed_cluster::history::{Provenance, Recorder, record};
use ociseed_cluster::{Base, Command, Compared, Edit, Outcome, Request, SeedSpec, Session};
use ociseed_images::{Blob, Images, omitted, pack, sources};
use ociseed_kube::Api;

pub async fn up(arguments: cli::Up, context: &Context<'_>) -> Result<()> {
    let sources = &arguments.sources;
    let login = &arguments.seeding.access.login;
    let mut request = arguments.seeding.request(Command::Up)?;
    let trust = Trust::of(sources)?;
    trust.store_in(&mut request.flags);
    let seed = request.seed.clone();
    let (api, listed) =
        tokio::join!(biased; context.connect(login, &seed.namespace), open::checked(sources, &trust, login, context));
    // A source that is not an image is reported before a cluster that is not there, whichever is found first.
    let Listed { mut images, origins, .. } = listed?;
    let api = api?;

    let backup = backup::among(&origins)?;
    if backup.is_some() || !trust.is_empty() {
        let history = context.history(&api, &seed).await?;
        admission::refuse_revoked_keys(&trust, &history, &request)?;
        if let Some(backup) = &backup {
            let restore = Restore { api: &api, backup, history: &history, origins: &origins, trust: &trust };
            images = restore.keys(&mut request, images, context).await?;
        }
    }
    let arrivals = admission::arrivals(&images, &origins)?;
    let provenance = admission::provenance("up", &origins, &trust);

    let session = context.session(&api, request);
    let work = async {
        let outcome = seed_exactly(&session, images, sources, context).await?;
        if backup.is_none() && arrivals.is_empty() {
            record(&session, &outcome, provenance).await;
            return Ok(outcome);
        }
        let explain = explain_failure(&seed);
        let history = ociseed_cluster::history::read(&api, &seed).await.map_err(&explain)?;
        let mut recorder = Recorder::new(&session, history, provenance);
        if let Some(backup) = backup {
            recorder.history.restore(backup.history);
        }
        recorder.note_run(&outcome).await;
        admission::note_arrivals(&mut recorder, arrivals).await;
        recorder.save(&outcome.spec).await.map_err(&explain)?;
        Ok(outcome)
    };
    let outcome = holding_the_lock(&session, work).await?;
    if let Some(warning) = settings_not_applied(sources, &outcome.spec, context)? {
        context.events.warning(warning.to_string());
    }
    report(&outcome, &session.request, context)
}

async fn seed_exactly(
    session: &Session,
    mut images: Images,
    sources: &cli::Sources,
    context: &Context<'_>,
) -> Result<Outcome> {
    let base = base_for_up(&session.api, &session.request, &images, context).await?;
    open::leave_out_the_incomplete(&mut images, base.as_ref(), sources, context);
    open::download(&mut images, sources, context).await?;
    let mut compared = None;
    if let Some(base) = &base {
        compared = Some(Compared { spec: &base.spec, bytes_to_send: complete(&mut images, base, context).await? });
    }
    let run = session.for_a_run(session.request.clone());
    ociseed_cluster::up(&run, images, compared).await.map_err(explain_failure(&session.seed))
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
    let cli::Add { adding, up: cli::Up { sources, seeding } } = &arguments;
    let login = &seeding.access.login;
    let mut request = seeding.request(adding.command())?;
    if !sources.has_any() && sources.has_flags() {
        bail!(WrongCall(format!(
            "those flags are about a SOURCE; for the seed's own images, give seed://{}",
            request.seed
        )));
    }
    let trust = Trust::of(sources)?;
    trust.store_in(&mut request.flags);
    request.untrusted = trust::untrusted(&adding.untrust)?;
    let list_sources =
        async { if sources.has_any() { open::unchecked(sources, login, context).await.map(Some) } else { Ok(None) } };
    let (api, listed) = tokio::join!(biased; context.connect(login, &request.seed.namespace), list_sources);
    let listed = listed?;
    let session = context.session(&api?, request);
    let explain = explain_failure(&session.seed);

    let work = async {
        let base = lock_and_read(&session, context).await?;
        let mut recorder = Recorder::new(&session, base.history.clone(), Provenance::of("add"));
        admission::change_the_keys(&trust, adding, Some(&base), &session.request, &mut recorder.history)?;
        let mut admitted = Admitted::default();
        if let Some(listed) = listed {
            let admission = Admission { session: &session, base: Some(&base), trust: &trust, sources, adding };
            admitted = admission.admit(listed, &mut recorder, context).await?;
        }
        let Admitted { mut images, arrivals } = admitted;
        // An image must be known to be whole before it takes another's name.
        if sources.keep_going && sources.has_any() {
            open::download(&mut images, sources, context).await?;
            open::leave_out_the_incomplete(&mut images, Some(&base), sources, context);
        }
        let run = session.for_a_run(session.request.clone());
        let edit = Edit::add(&run, &base, images).await.map_err(&explain)?;
        let outcome = commit(edit, &base, context).await?;
        if arrivals.is_empty() {
            recorder.finish(&outcome).await.map_err(&explain)?;
        } else {
            recorder.note_run(&outcome).await;
            admission::note_arrivals(&mut recorder, arrivals).await;
            recorder.save(&outcome.spec).await.map_err(&explain)?;
        }
        Ok(outcome)
    };
    report(&holding_the_lock(&session, work).await?, &session.request, context)
}

pub async fn rm(arguments: cli::Rm, context: &Context<'_>) -> Result<()> {
    let cli::Rm { names, force, removal } = arguments;
    let request = removal.request(Command::Remove { is_forced: force })?;
    let api = context.connect(&removal.existing.access.login, &request.seed.namespace).await?;
    take_out(&context.session(&api, request), Removal::Named(names), context).await
}

pub async fn prune(arguments: cli::Prune, context: &Context<'_>) -> Result<()> {
    let cli::Prune { keep, yes, force, removal } = arguments;
    let request = Request { is_confirmed: yes, ..removal.request(Command::Prune { is_forced: force })? };
    let api = context.connect(&removal.existing.access.login, &request.seed.namespace).await?;
    take_out(&context.session(&api, request), Removal::Unneeded { keep }, context).await
}

enum Removal {
    Named(Vec<String>),
    Unneeded { keep: usize },
}

async fn take_out(session: &Session, removal: Removal, context: &Context<'_>) -> Result<()> {
    let explain = explain_failure(&session.seed);
    let work = async {
        let base = lock_and_read(session, context).await?;
        let run = session.for_a_run(session.request.clone());
        let (verb, edit) = match removal {
            Removal::Named(names) => ("rm", Edit::remove(&run, &base, &names).await),
            Removal::Unneeded { keep } => ("prune", Edit::prune(&run, &base, keep).await),
        };
        let outcome = commit(edit.map_err(&explain)?, &base, context).await?;
        Recorder::new(session, base.history.clone(), Provenance::of(verb)).finish(&outcome).await.map_err(&explain)?;
        Ok(outcome)
    };
    report(&holding_the_lock(session, work).await?, &session.request, context)
}

pub async fn lock_and_read(session: &Session, context: &Context<'_>) -> Result<Base> {
    ociseed_cluster::lock_for_an_edit(session).await.map_err(explain_failure(&session.seed))?;
    seed_source::base(&session.api, &session.seed, context).await
}

pub async fn commit(mut edit: Edit<'_>, base: &Base, context: &Context<'_>) -> Result<Outcome> {
    let mut bytes_to_send = 0;
    if !edit.is_idle_prune() {
        bytes_to_send = complete(&mut edit.images, base, context).await?;
    }
    Box::pin(edit.commit(bytes_to_send)).await.map_err(explain_failure(&base.spec.seed))
}

/// Afterwards each blob is local, or in a streamed `base`. Gives the size of those that `base` does not have.
pub async fn complete(images: &mut Images, base: &Base, context: &Context<'_>) -> Result<u64> {
    sources::check_limits(images)?;
    images.content.borrow_from(&base.images.content);
    omitted::require_none(images, Some(&format!("the seed {}", base.spec.seed)))?;
    let is_in_base = |blob: &Blob| base.images.content.blobs.contains_key(&blob.digest);
    // Chunks are cut from the whole, so a seed in ConfigMaps is read back.
    let needed = images.content.blobs.values_mut().filter(|blob| !base.spec.is_stream() || !is_in_base(blob));
    context.interrupt.unless(ociseed_images::download::all(needed, &context.events)).await?;
    open::rebuild(images, context).await?;
    Ok(images.content.blobs.values().filter(|blob| !is_in_base(blob)).map(Blob::size).sum())
}
