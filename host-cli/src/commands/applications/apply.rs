//! `apply`: checks a stick, seeds its images, installs its entries, and removes the versions that are no longer needed.

use super::ending::{self, Ended};
use super::rollback;
use crate::cli;
use crate::commands::admission::{self, Admission, Admitted, Arrival};
use crate::commands::cluster::{explain_failure, holding_the_lock};
use crate::commands::open::{self, Listed};
use crate::commands::trust::{self, Trust};
use crate::commands::{Context, change, report, seed_source};
use anyhow::{Context as _, Result, bail};
use ociseed_base::{Interrupted, Problem};
use ociseed_cluster::history::{Application, ApplicationState, Provenance, Recorder, SiteValues, Version};
use ociseed_cluster::{Base, Command, Confirmed, Edit, Outcome, POD_PORT, Probe, Request, SeedSpec, Session, Settings};
use ociseed_images::artifacts::extract;
use ociseed_images::{Images, Kind, download, edit, omitted};
use ociseed_install::{GivenValues, Helm, Plan, Stick};
use ociseed_manifests::Pinning;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// More than a Secret holds.
const MAX_VALUES_BYTES: u64 = 4 << 20;

pub async fn apply(arguments: cli::Apply, context: &Context<'_>) -> Result<()> {
    let sources = arguments.sources();
    let login = &arguments.seeding.access.login;
    let mut request = arguments.seeding.request(arguments.adding.command())?;
    let trust = Trust::of(&sources)?;
    trust.store_in(&mut request.flags);
    request.untrusted = trust::untrusted(&arguments.adding.untrust)?;
    let given_values = arguments.site_values.iter().map(|argument| read_values(argument)).collect::<Result<_>>()?;

    let (api, listed) =
        tokio::join!(context.connect(login, &request.seed.namespace), open::unchecked(&sources, login, context));
    let listed = listed?;
    ensure_it_is_one_application(&listed)?;
    let session = context.session(&api?, request);

    let run = Run { arguments: &arguments, sources: &sources, trust: &trust, session: &session, context };
    let ended = holding_the_lock(&session, run.steps(listed, given_values)).await?;
    ending::tell(ended, &arguments, &session, context).await
}

fn read_values(argument: &OsStr) -> Result<GivenValues> {
    let mut release = None;
    let mut path = Path::new(argument);
    if !path.exists()
        && let Some(colon) = argument.as_bytes().iter().position(|byte| *byte == b':')
    {
        release = Some(String::from_utf8_lossy(&argument.as_bytes()[..colon]).into_owned());
        path = Path::new(OsStr::from_bytes(&argument.as_bytes()[colon + 1..]));
    }
    let file = path.display().to_string();
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|opened| opened.take(MAX_VALUES_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("--site-values {file}"))?;
    Ok(GivenValues { release, file, text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() })
}

fn ensure_it_is_one_application(listed: &Listed) -> Result<()> {
    let problem = match &admission::arrivals(&listed.images, &listed.origins)?[..] {
        [only] if only.entries.is_some() => return Ok(()),
        [only] => Problem::new(format!("it has the images of {}, but not what to install", only.name()))
            .hint("give the folder that `ociseed pack` wrote"),
        [] if listed.origins.has_a_seeds_images() => {
            Problem::new("it is a seed's backup").hint("`ociseed up` restores one")
        }
        [] => Problem::new("it is not an application's stick")
            .hint("`ociseed pack` makes one from an ociseed.yaml that has a `name` and a `version`")
            .hint("`ociseed add` takes its images as they are"),
        _ => Problem::new("it has several applications or versions").hint("apply one stick at a time"),
    };
    bail!(problem)
}

struct Run<'a> {
    arguments: &'a cli::Apply,
    sources: &'a cli::Sources,
    trust: &'a Trust,
    /// It holds the lock from the first step to the last.
    session: &'a Session,
    context: &'a Context<'a>,
}

/// All that is settled before anything changes.
struct Prepared {
    name: String,
    version: Version,
    helm: Helm,
    plan: Plan,
    confirmed: Confirmed,
    site_values: SiteValues,
    has_other_site_values: bool,
}

impl Run<'_> {
    async fn steps(&self, listed: Listed, given_values: Vec<GivenValues>) -> Result<Ended> {
        let Self { session, context, .. } = *self;
        let explain = explain_failure(&session.seed);
        let connection = self.arguments.seeding.access.login.connection();
        let (base, helm) = tokio::join!(self.lock_and_read(), Helm::on_the_path(&connection));
        let helm = helm?;
        let base = base?;
        let history = match &base {
            Some(base) => base.history.clone(),
            None => context.history(&session.api, &session.seed).await?,
        };
        let mut recorder = Recorder::new(session, history, Provenance::of("apply"));
        let Admitted { images, mut arrivals } = self.admit(listed, base.as_ref(), &mut recorder).await?;
        let arrival = arrivals.pop().context("its application has been left out")?;

        let seeding = session.for_a_run(self.request_for(base.as_ref()));
        let mut edit = None;
        let mut bytes_to_send = 0;
        let images = if let Some(base) = &base {
            let added = edit.insert(Edit::add_for_an_application(&seeding, base, images).await.map_err(&explain)?);
            bytes_to_send = change::complete(&mut added.images, base, context).await?;
            added.images.clone()
        } else {
            omitted::require_none(&images, None)?;
            images
        };
        let helm = self.helm(helm, &images, &arrival, &recorder).await?;
        let prepared = self.prepare(helm, &images, arrival, base.as_ref(), given_values, &recorder).await?;

        // Nothing has changed up to here.
        let outcome = match edit {
            Some(edit) => Box::pin(edit.commit(bytes_to_send)).await,
            None => ociseed_cluster::up(&seeding, images.clone(), None).await,
        };
        let outcome = outcome.map_err(&explain)?;
        self.tell_of_the_seed(&outcome, base.is_some())?;
        let mut ended =
            Ended::new(&prepared.name, &prepared.version, &prepared.plan, outcome, images, &recorder.history);
        if !session.request.dry_run {
            recorder.note_run(&ended.outcome).await;
            self.install(prepared, &mut recorder, &mut ended).await?;
        }
        ended.history = recorder.history;
        Ok(ended)
    }

    /// `None` if there is no seed yet.
    async fn lock_and_read(&self) -> Result<Option<Base>> {
        let Session { api, seed, .. } = self.session;
        if !ociseed_cluster::lock_for_an_edit(self.session).await.map_err(explain_failure(seed))? {
            return Ok(None);
        }
        Ok(Some(seed_source::base(api, seed, self.context).await?))
    }

    async fn admit(&self, listed: Listed, base: Option<&Base>, recorder: &mut Recorder<'_>) -> Result<Admitted> {
        let Self { session, trust, sources, .. } = *self;
        let adding = &self.arguments.adding;
        admission::change_the_keys(trust, adding, base, &session.request, &mut recorder.history)?;
        if let Some(site) = &self.arguments.site {
            recorder.history.site = Some(site.clone());
        }
        let admitted =
            Admission { session, base, trust, sources, adding }.admit(listed, recorder, self.context).await?;
        if recorder.provenance.key.is_none() {
            self.context
                .events
                .note("No signature is checked, since the seed has no key. --signed-by FILE gives it one.");
        }
        Ok(admitted)
    }

    fn request_for(&self, base: Option<&Base>) -> Request {
        let mut request = self.session.request.clone();
        if base.is_none() {
            request.command = Command::Up;
        }
        request
    }

    /// The user's own, or else the one on a stick whose signature was found to be valid.
    async fn helm(
        &self,
        on_the_path: Option<Helm>,
        images: &Images,
        arrival: &Arrival,
        recorder: &Recorder<'_>,
    ) -> Result<Helm> {
        if let Some(helm) = on_the_path {
            return Ok(helm);
        }
        let contents = &arrival.application.listing.contents;
        let is_its_file = |image: &ociseed_images::Image| {
            image.kind == Some(Kind::File) && contents.get(&image.name.to_string()) == Some(&image.descriptor.digest)
        };
        let files = extract::plan(&edit::keep(images.clone(), is_its_file, |_| false))?.outputs;
        let missing = Problem::new("helm is not on PATH").hint("install helm 3.13 or later");
        let Some((_, carried)) = files.into_iter().find(|(path, _)| path.ends_with("/helm")) else {
            bail!(missing.hint("or carry it on a signed stick, as `files: [{from: ./helm}]` in ociseed.yaml"));
        };
        if recorder.provenance.key.is_none() {
            bail!(missing.hint("the stick has one, which is run only if --signed-by FILE finds its signature valid"));
        }
        let mut blob = carried.blob;
        self.context.interrupt.unless(download::all([&mut blob].into_iter(), &self.context.events)).await?;
        self.context.events.note("helm is not on PATH, so this runs the stick's");
        Helm::from_a_stick(&blob, &self.arguments.seeding.access.login.connection()).await
    }

    async fn prepare(
        &self,
        helm: Helm,
        images: &Images,
        arrival: Arrival,
        base: Option<&Base>,
        given_values: Vec<GivenValues>,
        recorder: &Recorder<'_>,
    ) -> Result<Prepared> {
        let session = self.session;
        let explain = explain_failure(&session.seed);
        let name = arrival.name().to_owned();
        let known = recorder.history.applications.get(&name);
        let entries = arrival.entries.as_deref().unwrap_or_default();
        session.events.step(format!("Checking {name} {}", arrival.version.number));
        ensure_it_is_whole(&arrival, images)?;

        let stored_values = SiteValues::read(&session.api, &session.seed).await.map_err(&explain)?;
        let mut site_values = stored_values.clone();
        let keys_so_far = known.map(|known| known.current.site_values.clone()).unwrap_or_default();
        let site_value_keys = ociseed_install::site_values_for(entries, given_values, &keys_so_far, &mut site_values)?;
        let stick = Stick {
            application: &name,
            entries,
            images,
            pinning: &pinning(&session.request, base, images),
            moved: &moved_names(&arrival, base),
            site_values: &site_values,
            site_value_keys: &site_value_keys,
            adopts: self.arguments.adopt,
        };
        let plan = session
            .guard(Box::pin(ociseed_install::for_a_stick(session, &helm, &stick, known)))
            .await
            .map_err(&explain)?;
        let heading = format!("{name} {} no longer has these, so the site would lose:", arrival.version.number);
        let losses = plan.losses.iter().cloned().collect();
        let confirmed = ociseed_cluster::confirm_losses(session, &heading, losses).await.map_err(&explain)?;

        let version = Version { releases: plan.releases(), site_values: site_value_keys, ..arrival.version };
        let has_other_site_values = site_values != stored_values;
        Ok(Prepared { name, version, helm, plan, confirmed, site_values, has_other_site_values })
    }

    fn tell_of_the_seed(&self, outcome: &Outcome, has_read_it: bool) -> Result<()> {
        let Session { request, events, .. } = self.session;
        self.context.terminal.finish();
        if outcome.has_replaced && !has_read_it && !request.dry_run {
            bail!(
                Problem::new("the seed has the images, but another run made it meanwhile")
                    .hint("run the same command again")
            );
        }
        if request.dry_run || (outcome.has_replaced && outcome.has_changed) {
            events.note(report::listing(&outcome.changes, request));
        }
        if !request.dry_run
            && (!outcome.has_replaced || !outcome.changes.settings.is_empty() || self.arguments.adding.new_password)
        {
            report::tell_of_the_seed(outcome, request, events);
            for instructions in &outcome.instructions {
                events.note(instructions.to_string());
            }
        }
        Ok(())
    }

    /// A failure of an entry goes into `ended`, since the receipt is to tell of it.
    async fn install(&self, prepared: Prepared, recorder: &mut Recorder<'_>, ended: &mut Ended) -> Result<()> {
        let session = self.session;
        let explain = explain_failure(&session.seed);
        let Prepared { name, version, helm, plan, confirmed, site_values, has_other_site_values } = prepared;
        let spec = ended.outcome.spec.clone();
        if has_other_site_values {
            site_values.write(session, &spec).await.map_err(&explain)?;
        }

        let known = recorder.history.applications.get(&name);
        let is_recorded =
            known.is_some_and(|known| known.state == ApplicationState::Installed && known.current == version);
        let mut application = Application::begin(known, version, ApplicationState::Unfinished);
        if !is_recorded || !plan.is_done(session).await.map_err(&explain)? {
            recorder.note_application(&name, application.clone()).await;
            recorder.save(&spec).await.map_err(&explain)?;
            if let Err(cause) =
                session.guard(Box::pin(plan.carry_out(session, &helm, &confirmed))).await.map_err(&explain)
            {
                if cause.is::<Interrupted>() {
                    session.events.warning(format!("{name} is not finished; the same command goes on from here"));
                    return Err(cause);
                }
                application.state = ApplicationState::Failed;
                recorder.note_application(&name, application).await;
                recorder.save(&spec).await.map_err(&explain)?;
                return self.after_a_failure(cause.into(), &helm, recorder, ended).await;
            }
        }
        application.succeed();
        recorder.note_application(&name, application.clone()).await;
        recorder.save(&spec).await.map_err(&explain)?;

        if let Err(cause) = self.tidy(application, &plan, site_values, recorder, ended).await {
            self.context.interrupt.check()?;
            let warning = Problem::new(format!("the older versions of {name} stay in the seed"));
            session.events.warning(warning.including(cause.into()).to_string());
        }
        Ok(())
    }

    async fn after_a_failure(
        &self,
        failure: Problem,
        helm: &Helm,
        recorder: &mut Recorder<'_>,
        ended: &mut Ended,
    ) -> Result<()> {
        let session = self.session;
        let name = &ended.name;
        let previous = recorder.history.applications.get(name).and_then(Application::previous);
        let Some(previous) = previous.map(|previous| previous.number.clone()) else {
            ended.failure = Some(
                failure
                    .hint("there is no earlier version to go back to; fix the cause, and run the same command again"),
            );
            return Ok(());
        };
        let command = session.seed.command(&format!("rollback {name}"));
        let hint = format!("{command} goes back to {previous}; or fix the cause, and run the same command again");
        if !self.arguments.rollback_on_failure {
            ended.failure = Some(failure.hint(hint));
            return Ok(());
        }

        session.events.warning(format!("{}, so this goes back to {previous}", failure.message));
        recorder.begin_another("rollback");
        match Box::pin(rollback::go_back(session, helm, name, recorder, self.context)).await {
            Ok(rolled_back) => {
                ended.images = rolled_back.images;
                ended.failure = Some(failure);
            }
            Err(cause) => {
                self.context.interrupt.check()?;
                ended.failure = Some(failure.including(cause.context("the rollback has failed too").into()).hint(hint));
            }
        }
        Ok(())
    }

    /// Removes Helm's older revisions, the site values of those, and then the images that only they needed.
    async fn tidy(
        &self,
        mut application: Application,
        plan: &Plan,
        mut site_values: SiteValues,
        recorder: &mut Recorder<'_>,
        ended: &mut Ended,
    ) -> Result<()> {
        let Self { session, context, .. } = *self;
        let explain = explain_failure(&session.seed);
        let name = &ended.name;
        let spec = &ended.outcome.spec;
        ociseed_install::trim(session, name, &mut application).await.map_err(&explain)?;
        recorder.note_application(name, application).await;
        recorder.save(spec).await.map_err(&explain)?;

        let versions = recorder.history.applications.values().flat_map(Application::kept_versions);
        let keys: Vec<&String> = versions.flat_map(|version| version.site_values.values()).collect();
        let stored_values = site_values.clone();
        site_values.retain(|key| keys.iter().any(|needed| *needed == key));
        if site_values != stored_values {
            site_values.write(session, spec).await.map_err(&explain)?;
        }

        // Another commit would end the old password at once.
        if self.arguments.adding.new_password
            || !ociseed_cluster::has_older_versions(&ended.images, &recorder.history, name)?
        {
            return Ok(());
        }
        session.events.step(format!("Removing the older versions of {name}"));
        let base = seed_source::base(&session.api, &session.seed, context).await?;
        let mut request = without_flags(&session.request, Command::Remove { is_forced: false });
        // A stream keeps its pods, and this command has just had a node pull from those. A seed in etcd gets new ones.
        if spec.is_stream() && !ended.outcome.proved.is_empty() {
            request.probe = Probe::None;
        }
        let run = session.for_a_run(request);
        if let Some(edit) = Edit::retire(&run, &base, name, plan.workloads()).await.map_err(&explain)? {
            let images = edit.images.clone();
            let outcome = change::commit(edit, &base, context).await?;
            ended.images = images;
            ended.outcome.changes.removed.extend(outcome.changes.removed.clone());
            recorder.note_run(&outcome).await;
            recorder.save(&outcome.spec).await.map_err(&explain)?;
        }
        Ok(())
    }
}

/// For a later run of the same command. The first has given the seed its settings.
pub fn without_flags(request: &Request, command: Command) -> Request {
    Request { command, flags: Settings::default(), untrusted: Default::default(), ..request.clone() }
}

/// A stick may have been packed again with `--exclude`.
fn ensure_it_is_whole(arrival: &Arrival, images: &Images) -> Result<(), Problem> {
    let present: BTreeSet<_> =
        images.named.iter().map(|image| (image.name.to_string(), &image.descriptor.digest)).collect();
    let contents = &arrival.application.listing.contents;
    let missing = contents.iter().filter(|(name, digest)| !present.contains(&((*name).clone(), *digest)));
    Problem::new(format!("these belong to {}, and neither the stick nor the seed has them:", arrival.name()))
        .details(missing.map(|(name, _)| name.clone()))
        .hint("pack its ociseed.yaml again")
        .fail_if_it_has_details()
}

fn moved_names(arrival: &Arrival, base: Option<&Base>) -> BTreeSet<String> {
    let mut moved = BTreeSet::new();
    for old in base.iter().flat_map(|base| &base.images.named) {
        let name = old.name.to_string();
        if arrival.application.listing.contents.get(&name).is_some_and(|new| *new != old.descriptor.digest) {
            moved.insert(name);
        }
    }
    moved
}

fn pinning(request: &Request, base: Option<&Base>, images: &Images) -> Pinning {
    let seed = &request.seed;
    let old: Option<&SeedSpec> = base.map(|base| &base.spec);
    let settings = request.settings(old);
    Pinning {
        registry: ociseed_cluster::registry_address(settings.port_beside(old)),
        service: format!("{}.{}.svc:{POD_PORT}", seed.name, seed.namespace),
        pull_secret: ociseed_cluster::pull_secret(seed).name,
        has_mirror: settings.mirror.is_some(),
        names: Pinning::names_of(images),
    }
}
