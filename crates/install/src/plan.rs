//! What helm is to do to each release of an application, and doing it.

use crate::Result;
use crate::helm::{Helm, flag};
use crate::objects::Object;
use crate::post_render::{self, Job};
use crate::readiness;
use crate::releases::{APPLICATION_LABEL, FINGERPRINT_LABEL, Status, Stored};
use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use ociseed_base::Problem;
use ociseed_cluster::history::{Release, ReleaseName};
use ociseed_cluster::{Confirmed, Lost, Session};
use ociseed_kube::{Kind, unless_forbidden};
use serde_json::json;
use std::collections::BTreeSet;
use std::ffi::OsString;
use tempfile::TempDir;
use tokio::time::Instant;

/// Helm would otherwise forget the last good revision after ten bad ones. `trim` keeps its history short.
const KEEP_ALL_REVISIONS: &str = "--history-max=0";

pub struct Plan {
    pub(crate) application: String,
    pub(crate) steps: Vec<Step>,
    /// The releases that the version has no entry for.
    pub(crate) to_uninstall: Vec<Stored>,
    pub losses: BTreeSet<Lost>,
}

pub(crate) struct Step {
    pub release: Release,
    pub action: Action,
    /// What the release is to have.
    pub objects: Vec<Object>,
    pub stored: Stored,
}

pub(crate) enum Action {
    Install(Box<Chart>),
    /// To this revision of Helm's.
    RollBack(u64),
}

pub(crate) struct Chart {
    /// Its path, and the flags for its values.
    pub arguments: Vec<OsString>,
    pub job: Job,
    /// It has the files that those name.
    pub folder: TempDir,
}

impl Plan {
    pub fn releases(&self) -> Vec<Release> {
        self.steps.iter().map(|step| step.release.clone()).collect()
    }

    /// Such as `Deployment shop/web`.
    pub fn workloads(&self) -> BTreeSet<String> {
        self.steps
            .iter()
            .flat_map(|step| readiness::workloads(&step.objects))
            .map(|(_, object)| object.label())
            .collect()
    }

    /// Each release, with what is to become of it.
    pub fn summary(&self) -> Vec<(&ReleaseName, &'static str)> {
        let mut lines = Vec::new();
        for step in &self.steps {
            let word = match step.action {
                _ if step.stored.is_deployed_with(&step.release.fingerprint) => "unchanged",
                Action::RollBack(_) => "rollback",
                Action::Install(_) if step.stored.is_installed() => "upgrade",
                Action::Install(_) => "install",
            };
            lines.push((&step.release.name, word));
        }
        lines.extend(self.to_uninstall.iter().map(|stored| (&stored.name, "uninstall")));
        lines
    }

    /// Whether every release is as it should be already, and its workloads were seen to be ready.
    pub async fn is_done(&self, session: &Session) -> Result<bool> {
        for step in &self.steps {
            if !step.is_done(session).await? {
                return Ok(false);
            }
        }
        Ok(self.to_uninstall.is_empty())
    }

    /// Takes the releases in turn, and stops at the first that does not become ready.
    pub async fn carry_out(&self, session: &Session, helm: &Helm, _: &Confirmed) -> Result<()> {
        for step in &self.steps {
            if step.is_done(session).await? {
                continue;
            }
            session.confirm_lock().await?;
            if let Err(failure) = step.carry_out(&self.application, session, helm).await {
                session.events.failed();
                let causes = readiness::causes(session, &step.objects).await;
                let problem = Problem::new(format!("the Helm release {} did not become ready", step.release.name));
                return Err(problem.details(causes).including(*failure.problem).into());
            }
        }
        for stored in &self.to_uninstall {
            session.confirm_lock().await?;
            session.events.step(format!("Uninstalling {}", stored.name));
            stored.fail_what_is_pending().await?;
            uninstall(&stored.name, session, helm).await?;
        }
        Ok(())
    }
}

/// Its history stays, for a rollback.
async fn uninstall(release: &ReleaseName, session: &Session, helm: &Helm) -> Result<()> {
    let mut arguments = command("uninstall", release, session);
    arguments.push("--keep-history".into());
    helm.run(&format!("uninstall {release}"), &arguments).await?;
    Ok(())
}

fn command(verb: &str, release: &ReleaseName, session: &Session) -> Vec<OsString> {
    let timeout = flag("--timeout", format!("{}ms", session.timeout.as_millis()));
    vec![verb.into(), (&release.name).into(), flag("--namespace", &release.namespace), "--wait".into(), timeout]
}

impl Step {
    async fn is_done(&self, session: &Session) -> Result<bool> {
        if !self.stored.is_deployed_with(&self.release.fingerprint) {
            return Ok(false);
        }
        Ok(readiness::first_unready(session, readiness::workloads(&self.objects)).await?.is_none())
    }

    async fn carry_out(&self, application: &str, session: &Session, helm: &Helm) -> Result<()> {
        let name = &self.release.name;
        let deadline = Instant::now() + session.timeout;
        self.stored.fail_what_is_pending().await?;
        if self.stored.status() == Some(Status::Uninstalling) {
            uninstall(name, session, helm).await?;
        }
        match &self.action {
            Action::Install(chart) => self.install(chart, application, session, helm).await?,
            Action::RollBack(revision) => {
                session.events.step(format!("Rolling back {name}"));
                let mut arguments = command("rollback", name, session);
                arguments.extend([revision.to_string().into(), "--wait-for-jobs".into(), KEEP_ALL_REVISIONS.into()]);
                helm.run("roll it back", &arguments).await?;
            }
        }
        readiness::await_deployments(session, &self.objects, deadline).await
    }

    async fn install(&self, chart: &Chart, application: &str, session: &Session, helm: &Helm) -> Result<()> {
        let Release { name, fingerprint } = &self.release;
        let mut arguments;
        if matches!(self.stored.status(), None | Some(Status::Uninstalled | Status::Uninstalling)) {
            session.events.step(format!("Installing {name}"));
            self.make_the_namespace(session).await?;
            arguments = command("install", name, session);
            arguments.push("--replace".into());
        } else {
            session.events.step(format!("Upgrading {name}"));
            arguments = command("upgrade", name, session);
            arguments.extend(["--reset-values".into(), KEEP_ALL_REVISIONS.into()]);
        }
        let job = chart.folder.path().join("post-render.json");
        std::fs::write(&job, json!(chart.job).to_string()).context("cannot write a scratch file")?;
        arguments.extend_from_slice(&chart.arguments);
        arguments.extend(helm.post_renderer(&[post_render::COMMAND.as_ref(), job.as_ref()]));
        arguments.push("--wait-for-jobs".into());
        arguments
            .push(flag("--labels", format!("{APPLICATION_LABEL}={application},{FINGERPRINT_LABEL}={fingerprint}")));

        let outcome = helm.run("install it", &arguments).await;
        if let Ok(error) = std::fs::read_to_string(post_render::error_file(&job)) {
            return Err(Problem::new("what helm has rendered cannot be pointed at the seed:")
                .details(error.lines().map(String::from))
                .into());
        }
        outcome?;
        Ok(())
    }

    /// helm's own `--create-namespace` fails for a release that has its Namespace among its objects.
    async fn make_the_namespace(&self, session: &Session) -> Result<()> {
        let ReleaseName { namespace, name } = &self.release.name;
        let cannot = || format!("cannot create the namespace {namespace}");
        // One that we may not read is one that somebody has made for us.
        let Some(None) = unless_forbidden(session.api.get::<Namespace>(namespace).await).with_context(cannot)? else {
            return Ok(());
        };
        let mut metadata = json!({"name": namespace});
        if self.objects.iter().any(|object| object.kind == "Namespace" && object.name == *namespace) {
            // With these, Helm takes it for the release's own.
            metadata["labels"] = json!({"app.kubernetes.io/managed-by": "Helm"});
            metadata["annotations"] =
                json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace});
        }
        let object = ociseed_kube::Object::from_json(Kind::Namespace, json!({"metadata": metadata}));
        session.api.create(&object).await.with_context(cannot)?;
        Ok(())
    }
}
