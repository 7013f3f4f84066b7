//! A release's revisions, as Helm stores them in the cluster.

use crate::Result;
use crate::objects::{self, Object};
use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use ociseed_base::Problem;
use ociseed_cluster::Session;
use ociseed_cluster::history::{Application, ReleaseName};
use ociseed_kube::{Api, Filter, Grace, Key, Kind, Metadata};
use serde_json::{Value, json};
use std::io::Read;

pub const APPLICATION_LABEL: &str = "ociseed.application";
pub const FINGERPRINT_LABEL: &str = "ociseed.fingerprint";
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Deployed,
    /// A helm is at work on it, or was killed.
    Pending,
    Uninstalling,
    Uninstalled,
    /// Failed, or superseded.
    Other,
}

pub struct Revision {
    pub number: u64,
    pub status: Status,
    pub application: Option<String>,
    pub fingerprint: Option<String>,
    key: Key,
}

pub struct Stored {
    pub name: ReleaseName,
    /// The oldest first.
    revisions: Vec<Revision>,
    api: Api,
}

fn kind_of_the_driver() -> Result<Kind, Problem> {
    match std::env::var("HELM_DRIVER").unwrap_or_default().as_str() {
        "" | "secret" | "secrets" => Ok(Kind::Secret),
        "configmap" | "configmaps" => Ok(Kind::ConfigMap),
        other => Err(Problem::new(format!("HELM_DRIVER is {other}, and ociseed reads releases only in the cluster"))
            .hint("unset it")),
    }
}

impl Stored {
    pub async fn read(session: &Session, name: &ReleaseName) -> Result<Self> {
        let api = session.api.in_namespace(&name.namespace);
        let kind = kind_of_the_driver()?;
        let filter = Filter::labels(format!("owner=helm,name={}", name.name));
        let listed = api.list_metadata(&api.collection(kind), &filter).await;
        let mut revisions = Vec::new();
        for metadata in listed.with_context(|| format!("cannot read the Helm release {name}"))? {
            let status = match metadata.label("status").unwrap_or_default() {
                "deployed" => Status::Deployed,
                "uninstalling" => Status::Uninstalling,
                "uninstalled" => Status::Uninstalled,
                "pending-install" | "pending-upgrade" | "pending-rollback" => Status::Pending,
                _ => Status::Other,
            };
            revisions.push(Revision {
                number: metadata.label("version").and_then(|number| number.parse().ok()).unwrap_or(0),
                status,
                application: metadata.label(APPLICATION_LABEL).map(String::from),
                fingerprint: metadata.label(FINGERPRINT_LABEL).map(String::from),
                key: Key::new(kind, metadata.name()),
            });
        }
        revisions.sort_by_key(|revision| revision.number);
        Ok(Self { name: name.clone(), revisions, api })
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub fn status(&self) -> Option<Status> {
        self.latest().map(|latest| latest.status)
    }

    /// Whether it may have objects in the cluster.
    pub fn is_installed(&self) -> bool {
        self.status().is_some_and(|status| status != Status::Uninstalled)
    }

    pub fn belongs_to(&self, application: &str) -> bool {
        self.latest().is_some_and(|latest| latest.application.as_deref() == Some(application))
    }

    pub fn is_deployed_with(&self, fingerprint: &str) -> bool {
        self.latest().is_some_and(|latest| {
            latest.status == Status::Deployed && latest.fingerprint.as_deref() == Some(fingerprint)
        })
    }

    pub fn last_with(&self, fingerprint: &str) -> Option<&Revision> {
        self.revisions.iter().rfind(|revision| revision.fingerprint.as_deref() == Some(fingerprint))
    }

    /// Those of the last revision and of the deployed one, since either may be what Helm goes on from.
    pub async fn live_objects(&self) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        if !self.is_installed() {
            return Ok(objects);
        }
        for (position, revision) in self.revisions.iter().enumerate() {
            if revision.status == Status::Deployed || position + 1 == self.revisions.len() {
                objects.extend(self.objects_of(revision).await?);
            }
        }
        Ok(objects)
    }

    pub async fn objects_of(&self, revision: &Revision) -> Result<Vec<Object>> {
        let release = self.content(revision).await?;
        let manifests = release["manifest"].as_str().unwrap_or_default();
        Ok(objects::all_in(&self.name.to_string(), manifests, &self.name.namespace)?)
    }

    /// Helm refuses to touch a release that is pending. This does what a helm that had not been killed would have done.
    pub async fn fail_what_is_pending(&self) -> Result<()> {
        let Some(pending) = self.latest().filter(|latest| latest.status == Status::Pending) else { return Ok(()) };
        let mut release = self.content(pending).await?;
        release["info"]["status"] = "failed".into();
        release["info"]["description"] = "Cut short".into();
        let mut gzip = Vec::new();
        GzEncoder::new(release.to_string().as_bytes(), Compression::fast()).read_to_end(&mut gzip).context("gzip")?;
        let mut text = BASE64_STANDARD.encode(gzip);
        if pending.key.kind == Kind::Secret {
            text = BASE64_STANDARD.encode(text);
        }
        let patch = json!({"metadata": {"labels": {"status": "failed"}}, "data": {"release": text}});
        self.api.merge(&pending.key, patch).await.with_context(|| format!("cannot write {}", pending.key))?;
        Ok(())
    }

    /// Helm stores it as JSON, in gzip, in base64.
    async fn content(&self, revision: &Revision) -> anyhow::Result<Value> {
        let read = async {
            let object = self.api.get_object(&revision.key).await?.context("it has gone")?.to_json();
            let mut bytes = BASE64_STANDARD.decode(object["data"]["release"].as_str().unwrap_or_default())?;
            if revision.key.kind == Kind::Secret {
                bytes = BASE64_STANDARD.decode(bytes)?;
            }
            let mut json = Vec::new();
            GzDecoder::new(&bytes[..]).take(MAX_BYTES).read_to_end(&mut json)?;
            let release: Value = serde_json::from_slice(&json)?;
            anyhow::ensure!(release["info"].is_object(), "it is not a release");
            anyhow::Ok(release)
        };
        read.await
            .with_context(|| format!("cannot read revision {} of the Helm release {}", revision.number, self.name))
    }
}

/// After a good run: deletes our revisions of the application's releases, but for those of the versions that the seed keeps.
pub async fn trim(session: &Session, name: &str, application: &mut Application) -> Result<()> {
    for release_name in application.releases.clone() {
        let stored = Stored::read(session, &release_name).await?;
        let mut kept = Vec::new();
        for release in application.kept_versions().flat_map(|version| &version.releases) {
            if release.name == release_name {
                kept.extend(stored.last_with(&release.fingerprint).map(|revision| revision.number));
            }
        }
        // The last one says what the release is now.
        if !kept.is_empty() || stored.is_installed() {
            kept.extend(stored.latest().map(|latest| latest.number));
        }
        for revision in &stored.revisions {
            if !kept.contains(&revision.number) && revision.application.as_deref() == Some(name) {
                session.confirm_lock().await?;
                let deletion = stored.api.delete(&revision.key, None, Grace::Given).await;
                deletion.with_context(|| format!("cannot delete {}", revision.key))?;
            }
        }
        if !application.kept_versions().any(|version| version.has_release(&release_name)) {
            application.releases.remove(&release_name);
        }
    }
    Ok(())
}
