//! Decides whether a seed may take some sources: by its keys, by the versions of its applications, and by its history.

use super::Context;
use super::cluster::explain_failure;
use super::open::Listed;
use super::trust::{Origins, Trust};
use crate::cli::{Adding, Sources};
use anyhow::{Context as _, Result, bail};
use ociseed_base::{Problem, refuse_for};
use ociseed_cluster::history::{History, Provenance, Recorder, Version};
use ociseed_cluster::{Base, Request, Session, confirm_losses, key_fingerprint};
use ociseed_images::Images;
use ociseed_images::artifacts::application::{self, Application};
use ociseed_images::artifacts::install::{self, Entry, Installs};
use ociseed_images::pack::beside;

/// One version of an application, as a stick has it.
pub struct Arrival {
    pub application: Application,
    pub version: Version,
    /// `None` if the source is no payload, or has lost them.
    pub entries: Option<Vec<Entry>>,
}

#[derive(Default)]
pub struct Admitted {
    pub images: Images,
    /// The lowest version first.
    pub arrivals: Vec<Arrival>,
}

impl Arrival {
    pub fn name(&self) -> &str {
        &self.application.listing.name
    }
}

pub fn installs_in(origins: &Origins) -> Result<Installs> {
    let mut installs = Installs::default();
    for payload in origins.payloads() {
        if let Some(bytes) = payload.beside.read(beside::INSTALL)? {
            installs.0.extend(Installs::parse(&bytes).context(beside::INSTALL)?.0);
        }
    }
    Ok(installs)
}

pub fn arrivals(images: &Images, origins: &Origins) -> Result<Vec<Arrival>> {
    if origins.has_a_seeds_images() {
        return Ok(Vec::new());
    }
    let mut installs = installs_in(origins)?;
    let mut arrivals = Vec::new();
    for application in application::all_in(images)? {
        let entries = installs.0.remove(&application.digest);
        let inputs = install::checksum(entries.as_deref().unwrap_or_default());
        let version = Version::new(application.listing.version.clone(), application.digest.clone(), inputs);
        arrivals.push(Arrival { application, version, entries });
    }
    arrivals.sort_by(|one, other| one.version.number.cmp(&other.version.number));
    Ok(arrivals)
}

pub fn provenance(verb: &'static str, origins: &Origins, trust: &Trust) -> Provenance {
    Provenance {
        verb,
        sha256: origins.payloads().next().map(|payload| payload.sha256.clone()),
        key: trust.signer_of(origins),
    }
}

/// For `add` and `up`, which install nothing.
pub async fn note_arrivals(recorder: &mut Recorder<'_>, arrivals: Vec<Arrival>) {
    for arrival in arrivals {
        if let Some(application) = recorder.history.with_version_added(arrival.name(), arrival.version.clone()) {
            recorder.note_application(arrival.name(), application).await;
        }
    }
}

/// A script that still names a revoked key must not bring it back.
pub fn refuse_revoked_keys(trust: &Trust, history: &History, request: &Request) -> Result<(), Problem> {
    Problem::new("the seed has revoked these keys:")
        .details(trust.fingerprints().intersection(&history.revoked).cloned())
        .hint(format!("leave them out; {} trusts one again", request.seed.command("add --force --signed-by FILE")))
        .fail_if_it_has_details()
}

/// Checks the keys that the flags give and take, and notes that in the `history`.
pub fn change_the_keys(
    trust: &Trust,
    adding: &Adding,
    base: Option<&Base>,
    request: &Request,
    history: &mut History,
) -> Result<()> {
    let stored = base.iter().flat_map(|base| base.spec.settings.signed_by.union(&base.spec.settings.verify_keys));
    let stored: Vec<String> = stored.map(|key| key_fingerprint(key)).collect();
    for fingerprint in &request.untrusted {
        if !stored.contains(fingerprint) && !history.revoked.contains(fingerprint) {
            let problem = Problem::new(format!("--untrust: the seed has no key {fingerprint}"));
            bail!(problem.details(stored.iter().map(|known| format!("it has {known}"))));
        }
    }
    if adding.force {
        history.revoked = &history.revoked - &trust.fingerprints();
    }
    history.revoked.extend(request.untrusted.clone());
    Ok(refuse_revoked_keys(trust, history, request)?)
}

pub struct Admission<'a> {
    pub session: &'a Session,
    /// `None` if there is no seed yet.
    pub base: Option<&'a Base>,
    /// The keys of the flags.
    pub trust: &'a Trust,
    pub sources: &'a Sources,
    pub adding: &'a Adding,
}

impl Admission<'_> {
    /// For `add` and `apply`. It tells the `recorder` where the images have come from.
    pub async fn admit(&self, listed: Listed, recorder: &mut Recorder<'_>, context: &Context<'_>) -> Result<Admitted> {
        let Listed { images, origins, .. } = listed;
        let mut trust = self.trust.clone();
        if let Some(base) = self.base
            && !origins.is_a_backup_with_its_checksum()
        {
            trust = trust.with_those_of_the_seed(&self.session.request.settings(Some(&base.spec)), context);
        }
        let images = trust.check(images, &origins, self.sources.keep_going, context).await?;
        recorder.provenance = provenance(recorder.provenance.verb, &origins, &trust);

        let arrivals = arrivals(&images, &origins)?;
        let nothing = Images::default();
        let old = self.base.map_or(&nothing, |base| &base.images);
        self.check_the_versions(&arrivals, old, &recorder.history)?;
        if arrivals.is_empty() {
            let heading = "these tags would move back to an image that was replaced, as with an old stick. That loses:";
            let losses = recorder.history.tags_moving_back(old, &images);
            confirm_losses(self.session, heading, losses).await.map_err(explain_failure(&self.session.seed))?;
        }
        recorder.history.note_what_came_alone(old, &images)?;
        Ok(Admitted { images, arrivals })
    }

    fn check_the_versions(&self, arrivals: &[Arrival], old: &Images, history: &History) -> Result<()> {
        let mut objections = Vec::new();
        for arrival in arrivals {
            let Some(objection) = history.objection_to(arrival.name(), &arrival.version, old)? else { continue };
            if self.adding.force {
                self.session.events.warning(objection.message);
                continue;
            }
            let previous = history.applications.get(arrival.name()).and_then(|known| known.previous());
            let hint = if previous.is_some_and(|previous| previous.is_of_the_same_stick(&arrival.version)) {
                format!(
                    "{} goes back to that version",
                    self.session.seed.command(&format!("rollback {}", arrival.name()))
                )
            } else {
                "nothing was changed; --force takes it all the same".into()
            };
            objections.push(objection.hint(hint));
        }
        Ok(refuse_for(objections)?)
    }
}
