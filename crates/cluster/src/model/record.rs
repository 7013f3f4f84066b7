//! The record: the one ConfigMap that says what a seed is. Writing it is a run's commit.

use super::fault::Result;
use super::identity::Seed;
use super::last_add::LastAdd;
use super::spec::SeedSpec;
use super::stored::{self, Unreadable};
use k8s_openapi::api::core::v1::ConfigMap;
use ociseed_kube::{Key, Kind, Metadata};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The key of the record in its ConfigMap.
pub const FILE: &str = "record.json";
/// The key of the line that streamed replicas mount.
pub const WANTED_FILE: &str = "wanted";
pub const SUFFIX: &str = "-record";
/// Holds the copy on the seed's ServiceAccount. Earlier releases kept the record itself in it, on the Deployment.
pub const ANNOTATION: &str = "ociseed/record";
const VERSION: u64 = 4;
/// From this version on, the record is a ConfigMap.
const FIRST_IN_A_CONFIG_MAP: u64 = 3;
/// An object's annotations hold 256 KiB in all.
const MAX_BYTES: usize = 192 << 10;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Record {
    pub version: u64,
    /// Of the replicas that serve it.
    pub revision: String,
    /// False until a run has committed, so that there is nothing to keep.
    pub is_finished: bool,
    pub spec: SeedSpec,
    /// There is none in the cluster, and this one was pieced together from what is left of the seed. Its spec has no index
    /// until the replicas have told theirs.
    #[serde(skip)]
    pub is_reconstructed: bool,
}

impl Record {
    pub fn finished(spec: &SeedSpec, revision: &str) -> Self {
        Self {
            version: VERSION,
            revision: revision.into(),
            is_finished: true,
            spec: spec.clone(),
            is_reconstructed: false,
        }
    }

    pub fn key(seed: &Seed) -> Key {
        Key::new(Kind::ConfigMap, format!("{}{SUFFIX}", seed.name))
    }

    /// An earlier release made the seed, and no run has moved it to today's objects yet.
    pub fn is_of_an_earlier_release(&self) -> bool {
        self.version < FIRST_IN_A_CONFIG_MAP
    }

    /// Whether this release would make the same objects of its spec as the release that wrote it.
    pub fn is_current(&self) -> bool {
        self.version == VERSION && !self.is_reconstructed
    }

    pub fn parse(seed: &Seed, map: &ConfigMap) -> Result<Self, Unreadable> {
        let absent = || Unreadable::Damaged(format!("the ConfigMap {} has no {FILE}", map.metadata.name()));
        Self::decode(seed, map.data.as_ref().and_then(|data| data.get(FILE)).ok_or_else(absent)?)
    }

    pub fn decode(seed: &Seed, text: &str) -> Result<Self, Unreadable> {
        let version = version_of(text)?;
        if version > VERSION {
            return Err(Unreadable::Newer(format!("its record has version {version}")));
        }
        let mut record: Self = stored::parse(text)?;
        record.spec.seed = seed.clone();
        if record.version < VERSION {
            // Version 3 does not say which command brought an image. Only the first generation is surely an `up`.
            let added = &record.spec.added;
            let newest = added.iter().max().filter(|generation| **generation > 1);
            record.spec.last_add = LastAdd::new(added.iter().map(|generation| Some(generation) == newest));
        }
        Ok(record)
    }

    pub fn encode(&self) -> String {
        let whole = json!(self).to_string();
        if whole.len() <= MAX_BYTES {
            return whole;
        }
        json!(Self { spec: SeedSpec { names: None, added: Vec::new(), ..self.spec.clone() }, ..self.clone() })
            .to_string()
    }
}

/// Version 1 does not state one.
pub fn version_of(text: &str) -> Result<u64, Unreadable> {
    Ok(stored::parse::<Value>(text)?["version"].as_u64().unwrap_or(1))
}

/// The port in a record of any release.
pub fn port_of(text: &str) -> Option<u16> {
    let json = stored::parse::<Value>(text).ok()?;
    json.get("spec").unwrap_or(&json)["port"].as_u64()?.try_into().ok()
}
