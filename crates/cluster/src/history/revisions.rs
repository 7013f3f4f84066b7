//! The history itself. No I/O.

use super::applications::{self, Application, ApplicationState, Version};
use crate::gate::Lost;
use crate::model::{Settings, key_fingerprint};
use anyhow::{Context, ensure};
use ociseed_base::Problem;
use ociseed_images::Images;
use ociseed_images::artifacts::application::{self as artifact, by_digest, is_name};
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub(super) const FORMAT: u64 = 1;
const MAX_REVISIONS: usize = 1000;
/// Of each of a revision's lists.
const MAX_NAMES: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// What `apply --site` has named it.
    pub site: Option<String>,
    /// The oldest first.
    pub revisions: Vec<Revision>,
    pub applications: BTreeMap<String, Application>,
    /// The fingerprints of the keys that `--untrust` has taken away.
    pub revoked: BTreeSet<String>,
    /// The images of applications that were also added by themselves, as `REPOSITORY@DIGEST`. No `apply` removes them.
    pub added_alone: BTreeSet<String>,
}

/// Its JSON form is public.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    pub number: u64,
    pub time: String,
    pub user: Option<String>,
    /// The command, or `found` for a state that no recorded run has made.
    pub verb: String,
    /// The stick's checksum, and the fingerprint of the key that was found to have signed it.
    pub sha256: Option<String>,
    pub key: Option<String>,
    pub application: Option<String>,
    pub version: Option<String>,
    pub state: Option<ApplicationState>,
    /// The digest of the seed's `index.json` afterwards.
    pub index: Option<Digest>,
    pub added: Vec<String>,
    pub moved: Vec<Moved>,
    pub removed: Vec<String>,
    /// How many more names it has added, moved or removed than those lists have room for.
    pub unlisted: usize,
    /// The flags whose settings it has changed, without their values.
    pub settings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Moved {
    pub name: String,
    /// The image that it named before.
    pub from: Digest,
}

/// What a backup has beside the images.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    format: u64,
    pub history: History,
    pub verify_keys: BTreeSet<String>,
    pub signed_by: BTreeSet<String>,
}

impl Backup {
    pub fn new(history: History, settings: &Settings) -> Self {
        Self {
            format: FORMAT,
            history,
            verify_keys: settings.verify_keys.clone(),
            signed_by: settings.signed_by.clone(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(self)).into()
    }

    /// Anybody can write a backup, and its names end up in paths and in helm's arguments.
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(bytes).context("its history is damaged")?;
        ensure!(json["format"] == FORMAT, "its history needs a newer ociseed");
        let backup: Self = serde_json::from_value(json).context("its history is damaged")?;
        for (name, application) in &backup.history.applications {
            let of_versions = application.kept_versions().flat_map(|version| &version.releases);
            let mut releases = of_versions.map(|release| &release.name).chain(&application.releases);
            let are_legal =
                is_name(name) && releases.all(|release| is_name(&release.name) && is_name(&release.namespace));
            ensure!(are_legal, "its history has an illegal name in the application {name:?}");
        }
        ensure!(
            backup.history.site.as_deref().is_none_or(History::is_site_name),
            "its history has an illegal site name"
        );
        Ok(backup)
    }
}

impl History {
    /// The name is also that of a file, on any kind of stick.
    pub fn is_site_name(text: &str) -> bool {
        let is_allowed = |character: char| character.is_alphanumeric() || " ._-".contains(character);
        let is_well_bounded = text.starts_with(char::is_alphanumeric) && text.ends_with(char::is_alphanumeric);
        text.chars().count() <= 48 && text.chars().all(is_allowed) && is_well_bounded
    }

    /// Gives it its number, and keeps the history within its bounds.
    pub fn push(&mut self, mut revision: Revision) {
        revision.number = self.revisions.last().map_or(1, |last| last.number.saturating_add(1));
        for length in [revision.added.len(), revision.moved.len(), revision.removed.len()] {
            revision.unlisted += length.saturating_sub(MAX_NAMES);
        }
        revision.added.truncate(MAX_NAMES);
        revision.moved.truncate(MAX_NAMES);
        revision.removed.truncate(MAX_NAMES);
        self.revisions.push(revision);
        let surplus = self.revisions.len().saturating_sub(MAX_REVISIONS);
        self.revisions.drain(..surplus);
    }

    /// Why the `new` version of an application must not go into a seed that has the `old` images, without `--force`.
    pub fn objection_to(&self, name: &str, new: &Version, old: &Images) -> anyhow::Result<Option<Problem>> {
        if let Some(application) = self.applications.get(name) {
            if application.current.is_of_the_same_stick(new) {
                return Ok(None);
            }
            if let Some(objection) = application.objection_to(name, new) {
                return Ok(Some(objection));
            }
        }
        // A version that was rolled back is no longer in the history, but it is still in the seed.
        let in_the_seed = artifact::all_in(old)?;
        let namesakes =
            in_the_seed.iter().filter(|other| other.listing.name == name && other.listing.version == new.number);
        let digests: Vec<&Digest> = namesakes.map(|other| &other.digest).collect();
        if !digests.is_empty() && !digests.contains(&&new.artifact) {
            return Ok(Some(applications::other_content(name, new)));
        }
        Ok(None)
    }

    /// What an application is once `add` or `up` has brought the images of `version`. `None` if it has that version already.
    pub fn with_version_added(&self, name: &str, mut version: Version) -> Option<Application> {
        let old = self.applications.get(name);
        if let Some(old) = old {
            if old.current.is_of_the_same_stick(&version) {
                return None;
            }
            version.site_values = old.current.site_values.clone();
        }
        Some(Application::begin(old, version, ApplicationState::Added))
    }

    /// The tags that `new` would move back to an image which an earlier run has replaced.
    pub fn tags_moving_back(&self, old: &Images, new: &Images) -> Vec<Lost> {
        let mut replaced = BTreeSet::new();
        for moved in self.revisions.iter().flat_map(|revision| &revision.moved) {
            replaced.insert((moved.name.as_str(), &moved.from));
        }
        let now: BTreeMap<_, _> = old.named.iter().map(|image| (&image.name, &image.descriptor.digest)).collect();
        let mut losses = Vec::new();
        for image in &new.named {
            let name = image.name.to_string();
            let digest = &image.descriptor.digest;
            if now.get(&image.name).is_some_and(|now| *now != digest) && replaced.contains(&(name.as_str(), digest)) {
                losses.push(Lost::NewerImage(name));
            }
        }
        losses
    }

    /// Notes which images both belong to an application and came without one. `new` is being added to `old`.
    pub fn note_what_came_alone(&mut self, old: &Images, new: &Images) -> anyhow::Result<()> {
        let of_old_applications = references_of_applications(old)?;
        let of_new_applications = references_of_applications(new)?;
        self.added_alone.retain(|reference| of_old_applications.contains(reference));
        for (images, of_these, of_the_others) in
            [(old, &of_old_applications, &of_new_applications), (new, &of_new_applications, &of_old_applications)]
        {
            for image in &images.named {
                let reference = by_digest(&image.name, &image.descriptor.digest);
                if !of_these.contains(&reference) && of_the_others.contains(&reference) {
                    self.added_alone.insert(reference);
                }
            }
        }
        Ok(())
    }

    /// Those of a backup's `keys` that neither it nor this seed has revoked.
    pub fn unrevoked(&self, keys: &BTreeSet<String>, backup: &Self) -> BTreeSet<String> {
        let is_revoked =
            |fingerprint: String| self.revoked.contains(&fingerprint) || backup.revoked.contains(&fingerprint);
        keys.iter().filter(|key| !is_revoked(key_fingerprint(key))).cloned().collect()
    }

    /// Takes the applications of a `backup`, whose images the seed now has. It forgets no revoked key and no Helm release.
    pub fn restore(&mut self, backup: Self) {
        for (name, mut application) in backup.applications {
            if application.state == ApplicationState::Installed {
                application.state = ApplicationState::Restored;
            }
            if let Some(running) = self.applications.get(&name) {
                application.releases.extend(running.releases.clone());
                application.current.site_values.extend(running.current.site_values.clone());
            }
            self.applications.insert(name, application);
        }
        // The running seed's own revisions go on from those of its backup, unless the seed is a new one.
        let last_number = |revisions: &[Revision]| revisions.last().map(|revision| revision.number);
        if last_number(&backup.revisions) > last_number(&self.revisions) {
            self.revisions = backup.revisions;
        }
        self.revoked.extend(backup.revoked);
        self.added_alone.extend(backup.added_alone);
        self.site = self.site.take().or(backup.site);
    }
}

fn references_of_applications(images: &Images) -> anyhow::Result<BTreeSet<String>> {
    Ok(artifact::all_in(images)?.iter().flat_map(artifact::Application::references).collect())
}
