//! The record: the one ConfigMap that says what a seed is. Writing it is a run's commit.
//!
//! Only this folder knows of earlier releases. It turns their records into today's as it reads them.

pub mod earlier;
mod flat;

use super::identity::Seed;
use super::spec::SeedSpec;
use super::stored::{self, Unreadable};
use crate::model::{Catalog, Result, digest_of};
use flat::FlatSpec;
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
/// From this version on, the record is a ConfigMap, and replicas can check their blobs.
const FIRST_IN_A_CONFIG_MAP: u64 = 3;
/// An object's annotations hold 256 KiB in all.
const MAX_BYTES: usize = 192 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    version: u64,
    /// Of the replicas that serve the seed.
    pub revision: String,
    /// False until a run has committed, so that there is nothing to keep.
    pub is_finished: bool,
    pub spec: SeedSpec,
    /// There is none in the cluster, and this one was pieced together from what is left of the seed. Its spec has no index
    /// until the replicas have told theirs.
    pub is_reconstructed: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct StoredRecord {
    version: u64,
    revision: String,
    is_finished: bool,
    spec: FlatSpec,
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

    pub fn unfinished(spec: &SeedSpec, revision: &str) -> Self {
        Self { is_finished: false, ..Self::finished(spec, revision) }
    }

    pub fn reconstructed(spec: &SeedSpec, revision: &str) -> Self {
        Self { is_reconstructed: true, ..Self::finished(spec, revision) }
    }

    pub fn with_spec(&self, spec: SeedSpec) -> Self {
        Self { spec, ..self.clone() }
    }

    pub fn key(seed: &Seed) -> Key {
        Key::new(Kind::ConfigMap, format!("{}{SUFFIX}", seed.name))
    }

    /// Whether the seed's objects have the names that its spec gives, a ConfigMap for this record among them.
    pub fn names_its_objects(&self) -> bool {
        self.version >= FIRST_IN_A_CONFIG_MAP
    }

    /// Whether they also have the content that its spec gives.
    pub fn describes_its_objects(&self) -> bool {
        let lacks_its_nodes = self.spec.admission.as_ref().is_some_and(|admission| admission.omitted_nodes.is_some());
        self.has_todays_settings() && !lacks_its_nodes
    }

    /// Whether a stream's replicas have stored what its spec gives.
    pub fn has_todays_settings(&self) -> bool {
        self.version == VERSION && !self.is_reconstructed
    }

    /// Whether the replicas can be asked to check their blobs, and tell what is damaged.
    pub fn has_checking_replicas(&self) -> bool {
        self.version >= FIRST_IN_A_CONFIG_MAP
    }

    pub fn parse(seed: &Seed, map: &ConfigMap) -> Result<Self, Unreadable> {
        match map.data.as_ref().and_then(|data| data.get(FILE)) {
            Some(text) => Self::decode(seed, text),
            None => Err(Unreadable::Damaged(format!("the ConfigMap {} has no {FILE}", map.metadata.name()))),
        }
    }

    pub fn decode(seed: &Seed, text: &str) -> Result<Self, Unreadable> {
        let version = version_of(text)?;
        if version > VERSION {
            return Err(Unreadable::Newer(format!("its record has version {version}")));
        }
        let StoredRecord { version, revision, is_finished, spec } = stored::parse(text)?;
        let mut spec = spec.into_spec(seed);
        if version < VERSION {
            spec.catalog.last_add = earlier::guess_last_add(&spec.catalog.added);
        }
        Ok(Self { version, revision, is_finished, spec, is_reconstructed: false })
    }

    /// What would make it too large is left out: the images' names, the lists of nodes, or both. A run reads those anew.
    pub fn encode(&self) -> String {
        let mut text = self.encode_with(&self.spec);
        if text.len() > MAX_BYTES {
            text = self.encode_with(&without_names(&self.spec));
        }
        if text.len() > MAX_BYTES {
            text = self.encode_with(&without_nodes(&self.spec));
        }
        if text.len() > MAX_BYTES {
            text = self.encode_with(&without_names(&without_nodes(&self.spec)));
        }
        text
    }

    fn encode_with(&self, spec: &SeedSpec) -> String {
        let stored = StoredRecord {
            version: self.version,
            revision: self.revision.clone(),
            is_finished: self.is_finished,
            spec: FlatSpec::of(spec),
        };
        json!(stored).to_string()
    }
}

fn without_names(spec: &SeedSpec) -> SeedSpec {
    let catalog = Catalog { names: None, added: Vec::new(), ..spec.catalog.clone() };
    SeedSpec { catalog, ..spec.clone() }
}

fn without_nodes(spec: &SeedSpec) -> SeedSpec {
    let mut admission = spec.admission.clone();
    if let Some(admission) = &mut admission {
        admission.omitted_nodes.get_or_insert(digest_of(admission.nodes.keys()));
        admission.nodes.clear();
    }
    let mut relays = spec.relays.clone();
    if let Some(relays) = &mut relays {
        relays.uncovered.clear();
        for names in relays.groups.iter_mut().filter_map(|group| group.nodes.as_mut()) {
            names.clear();
        }
    }
    SeedSpec { admission, relays, ..spec.clone() }
}

/// Version 1 does not state one.
fn version_of(text: &str) -> Result<u64, Unreadable> {
    Ok(stored::parse::<Value>(text)?["version"].as_u64().unwrap_or(1))
}

/// The port in a record of any release.
pub fn port_of(text: &str) -> Option<u16> {
    let json = stored::parse::<Value>(text).ok()?;
    let spec = json.get("spec").unwrap_or(&json);
    spec["port"].as_u64()?.try_into().ok()
}
