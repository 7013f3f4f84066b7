//! Writes down what one command has done.

use super::applications::Application;
use super::revisions::{History, Moved, Revision};
use super::store;
use crate::deploy::Outcome;
use crate::model::{Result, SeedSpec};
use crate::run::Session;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use std::time::SystemTime;

/// Where a change has come from.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub verb: &'static str,
    /// The checksum of the stick, and the fingerprint of the key that has signed it.
    pub sha256: Option<Digest>,
    pub key: Option<String>,
}

/// Its session must hold the lock. One command makes at most one revision, however many commits it has.
pub struct Recorder<'a> {
    session: &'a Session,
    pub provenance: Provenance,
    pub history: History,
    /// As the cluster has it.
    stored: History,
    has_a_revision: bool,
}

impl Provenance {
    /// For a command that has no stick.
    pub fn of(verb: &'static str) -> Self {
        Self { verb, ..Self::default() }
    }
}

impl<'a> Recorder<'a> {
    pub fn new(session: &'a Session, history: History, provenance: Provenance) -> Self {
        Self { session, provenance, stored: history.clone(), history, has_a_revision: false }
    }

    /// Does nothing for a run that has changed nothing.
    pub async fn note_run(&mut self, outcome: &Outcome) {
        if !outcome.has_changed {
            return;
        }
        // An earlier release has made the seed, or a run was cut short between its commit and its revision.
        let last_index = self.history.revisions.last().and_then(|last| last.index.as_ref());
        if outcome.old_index.is_some() && outcome.old_index.as_ref() != last_index && !self.has_a_revision {
            self.history.push(Revision {
                time: now(),
                verb: "found".into(),
                index: outcome.old_index.clone(),
                ..Revision::default()
            });
        }
        let changes = &outcome.changes;
        let mut revision = self.take_the_revision().await;
        revision.index = outcome.spec.catalog.index.clone();
        revision.added.extend(changes.added.clone());
        revision.removed.extend(changes.removed.clone());
        for (name, from) in &changes.replaced {
            revision.moved.push(Moved { name: name.clone(), from: from.clone() });
        }
        revision.settings.extend(changes.settings.iter().map(|setting| setting.name.clone()));
        self.put_back(revision);
    }

    /// Does nothing if the application is like that already.
    pub async fn note_application(&mut self, name: &str, application: Application) {
        if self.history.applications.get(name) == Some(&application) && !self.has_a_revision {
            return;
        }
        let mut revision = self.take_the_revision().await;
        revision.application = Some(name.into());
        revision.version = Some(application.current.number.to_string());
        revision.state = Some(application.state);
        self.put_back(revision);
        self.history.applications.insert(name.into(), application);
    }

    /// What follows is a revision of its own, as a rollback after a failed `apply` is.
    pub fn begin_another(&mut self, verb: &'static str) {
        self.provenance = Provenance::of(verb);
        self.has_a_revision = false;
    }

    pub async fn save(&mut self, spec: &SeedSpec) -> Result<()> {
        if self.history != self.stored && !self.session.request.dry_run {
            store::write(self.session, spec, &self.history).await?;
            self.stored = self.history.clone();
        }
        Ok(())
    }

    /// Notes the run, and saves. If only a revision is at stake, a failure is a warning: the next run notes what it finds.
    pub async fn finish(mut self, outcome: &Outcome) -> Result<()> {
        if self.session.request.dry_run {
            return Ok(());
        }
        self.note_run(outcome).await;
        let Err(failure) = self.save(&outcome.spec).await else { return Ok(()) };
        let problem = Problem::new("the seed has changed, but its history does not say so").including(*failure.problem);
        if (History { revisions: self.stored.revisions.clone(), ..self.history }) != self.stored {
            return Err(problem.hint("run the same command again").into());
        }
        self.session.events.warning(problem.to_string());
        Ok(())
    }

    async fn take_the_revision(&mut self) -> Revision {
        if self.has_a_revision {
            return self.history.revisions.last().cloned().unwrap_or_default();
        }
        // Kubernetes tells that from 1.28 on.
        let review = self.session.api.review(SelfSubjectReview::default()).await;
        Revision {
            time: now(),
            user: review.ok().and_then(|review| review.status?.user_info?.username),
            verb: self.provenance.verb.into(),
            sha256: self.provenance.sha256.as_ref().map(|digest| digest.hex().into()),
            key: self.provenance.key.clone(),
            index: self.history.revisions.last().and_then(|last| last.index.clone()),
            ..Revision::default()
        }
    }

    fn put_back(&mut self, revision: Revision) {
        if self.has_a_revision {
            self.history.revisions.pop();
        }
        self.history.push(revision);
        self.has_a_revision = true;
    }
}

/// For a run that has not read the history, and that has nothing to add to it but a revision.
pub async fn record(session: &Session, outcome: &Outcome, provenance: Provenance) {
    if !outcome.has_changed || session.request.dry_run {
        return;
    }
    let write = async {
        let history = store::read(&session.api, &session.seed).await?;
        Recorder::new(session, history, provenance).finish(outcome).await
    };
    if let Err(failure) = write.await {
        let warning = Problem::new("the seed has changed, but its history does not say so");
        session.events.warning(warning.including(*failure.problem).to_string());
    }
}

fn now() -> String {
    // The formatter fails for a time before 1970.
    humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}
