//! What a stream's replicas store beside the images, so that a lost or stale record can be made again.

use super::last_add::LastAdd;
use super::settings::Settings;
use super::spec::{Catalog, Keep, Mirror, SeedSpec};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeSet;

/// The part of a spec that nothing else in the cluster tells. Later releases must be able to read it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StoredSettings {
    #[serde(rename = "request")]
    pub settings: Settings,
    pub port: u16,
    pub mirror: Option<Mirror>,
    pub keep: Option<Keep>,
    pub last_add: LastAdd,
}

/// What the replicas have, where the record does not say that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    /// The newest `index.json` that any of them has. `None` if all are empty.
    pub index: Option<Bytes>,
    pub generation: u64,
    /// `None` if an earlier release has filled them.
    pub settings: Option<String>,
    /// The nodes of those that have answered.
    pub nodes: BTreeSet<String>,
}

impl StoredSettings {
    pub fn of(spec: &SeedSpec) -> Self {
        Self {
            settings: spec.settings.clone(),
            port: spec.port,
            mirror: spec.mirror.clone(),
            keep: spec.keep.clone(),
            last_add: spec.catalog.last_add.clone(),
        }
    }

    /// `None` also for those of a later release, which may demand something that this one does not know.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// It is one line.
    pub fn encode(&self) -> String {
        json!(self).to_string()
    }

    /// `spec` with these in place of its own.
    pub fn applied_to(self, spec: SeedSpec) -> SeedSpec {
        let catalog = Catalog { last_add: self.last_add, ..spec.catalog };
        SeedSpec { settings: self.settings, port: self.port, mirror: self.mirror, keep: self.keep, catalog, ..spec }
    }
}
