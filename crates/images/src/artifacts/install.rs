//! What `apply` is to install. Values and manifests may hold secrets, so this lies beside a payload's chunks, and never in a seed.

use super::application::is_name;
use anyhow::{Context, Result, ensure};
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

/// The entries of each application of a payload, by the digest of its artifact.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Installs(pub BTreeMap<Digest, Vec<Entry>>);

/// One Helm release.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub release: String,
    pub namespace: String,
    pub from: Input,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Input {
    Chart {
        /// A blob of the payload.
        archive: Digest,
        /// The text of each file of values. A later one wins.
        values: Vec<String>,
        set: Vec<Setting>,
    },
    Manifests(String),
}

/// `KEY=VALUE`, for one of helm's flags.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Setting {
    Set(String),
    SetJson(String),
}

impl Installs {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let installs: Self = serde_json::from_slice(bytes).context("it is damaged, or needs a newer ociseed")?;
        for Entry { release, namespace, .. } in installs.0.values().flatten() {
            ensure!(is_name(release) && is_name(namespace), "{namespace:?}/{release:?} is not the name of a release");
        }
        Ok(installs)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{:#}\n", json!(self)).into()
    }

    /// Empty for an application that installs nothing.
    pub fn of(&self, artifact: &Digest) -> &[Entry] {
        self.0.get(artifact).map_or(&[], Vec::as_slice)
    }
}

/// Tells two sticks apart that have the same images, and other values.
pub fn checksum(entries: &[Entry]) -> Digest {
    Digest::of(json!(entries).to_string().as_bytes())
}
