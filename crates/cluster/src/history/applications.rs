//! Which version of an application a site has, and which one it can go back to. No I/O.

use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    pub current: Version,
    pub state: ApplicationState,
    /// The good versions before it, the newest last. There is one after a good run, and two after a failed one.
    pub earlier: Vec<Version>,
    /// Every Helm release that a run may have installed for it, and that has not been removed since.
    pub releases: BTreeSet<ReleaseName>,
}

/// Its JSON form is public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ApplicationState {
    /// `add` or `up` has brought its images, and nothing has installed it.
    Added,
    /// A run is installing it or rolling it back, or was cut short in that.
    Unfinished,
    Installed,
    Failed,
    /// It was installed when the backup was made that this seed comes from.
    Restored,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub number: semver::Version,
    /// The artifact in the seed that lists its names and digests.
    pub artifact: Digest,
    /// The checksum of the stick's values and manifests.
    pub inputs: Digest,
    /// In the order in which they are installed.
    pub releases: Vec<Release>,
    /// By the name of a release: the key of its values in the Secret of the site's values.
    pub site_values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Release {
    pub name: ReleaseName,
    /// Of all that went into it. Helm's revision has it as a label.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ReleaseName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ReleaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl fmt::Display for ApplicationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl ApplicationState {
    pub fn is_good(self) -> bool {
        matches!(self, Self::Installed | Self::Restored)
    }
}

impl Version {
    /// As a stick has it, before anything is installed.
    pub fn new(number: semver::Version, artifact: Digest, inputs: Digest) -> Self {
        Self { number, artifact, inputs, releases: Vec::new(), site_values: BTreeMap::new() }
    }

    pub fn is_of_the_same_stick(&self, other: &Self) -> bool {
        self.artifact == other.artifact && self.inputs == other.inputs
    }

    pub fn has_release(&self, name: &ReleaseName) -> bool {
        self.releases.iter().any(|release| release.name == *name)
    }
}

impl Application {
    /// What becomes of `old` when a run begins on `version`.
    pub fn begin(old: Option<&Self>, version: Version, state: ApplicationState) -> Self {
        let mut earlier = Vec::new();
        let mut releases = BTreeSet::new();
        if let Some(old) = old {
            earlier = old.earlier.clone();
            releases = old.releases.clone();
            if old.state.is_good() && old.current != version {
                earlier.push(old.current.clone());
            }
        }
        releases.extend(version.releases.iter().map(|release| release.name.clone()));
        Self { current: version, state, earlier, releases }
    }

    /// The current version is good, so only one before it is needed. The same stick with other site values is not that one.
    pub fn succeed(&mut self) {
        self.state = ApplicationState::Installed;
        self.earlier.retain(|version| !version.is_of_the_same_stick(&self.current));
        let surplus = self.earlier.len().saturating_sub(1);
        self.earlier.drain(..surplus);
    }

    /// The version that `rollback` goes to.
    pub fn previous(&self) -> Option<&Version> {
        self.earlier.last()
    }

    pub fn finish_the_rollback(&mut self) {
        if let Some(previous) = self.earlier.pop() {
            self.current = previous;
            self.state = ApplicationState::Installed;
        }
    }

    /// Those that the seed keeps whole.
    pub fn kept_versions(&self) -> impl Iterator<Item = &Version> {
        self.earlier.iter().chain([&self.current])
    }

    /// Why a stick with the `new` version must not be taken without `--force`.
    pub fn objection_to(&self, name: &str, new: &Version) -> Option<Problem> {
        let current = &self.current.number;
        if new.number.cmp_precedence(current).is_lt() {
            return Some(Problem::new(format!(
                "the stick has {name} {}, and the site has {current} already",
                new.number
            )));
        }
        if self.kept_versions().any(|kept| kept.number == new.number && !kept.is_of_the_same_stick(new)) {
            return Some(other_content(name, new));
        }
        None
    }
}

pub(super) fn other_content(name: &str, new: &Version) -> Problem {
    Problem::new(format!("the site has {name} {} already, with other content than this stick", new.number))
        .hint("pack it again with a higher version")
}
