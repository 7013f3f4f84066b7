//! Which nodes may hold a seed's block, and how to reach it there. It is stored before any node is touched, so that
//! `down` finds them after a crash. Later releases must be able to read it.

use super::options::Policy;
use super::seed::{Seed, registry_address};
use super::stored::{self, Unreadable};
use crate::cluster::k8s::{Key, Kind};
use crate::injectors::Arch;
use crate::runtime::Runtime;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub port: u16,
    pub hosts: BTreeSet<String>,
    pub nodes: BTreeMap<String, Entry>,
    /// These three are what a writer's pod needs, and `down` is not told.
    pub pull_secrets: Vec<String>,
    pub policy: Policy,
    pub on_host_network: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub runtime: Runtime,
    pub folder: String,
    /// The folder was not there, so the writer needs the one above.
    pub makes_folder: bool,
    pub arch: Arch,
    pub carrier: String,
}

impl Ledger {
    pub const SUFFIX: &str = "-mirror";
    pub const FILE: &str = "ledger.json";

    pub fn key(seed: &Seed) -> Key {
        Key::new(Kind::ConfigMap, format!("{}{}", seed.name, Self::SUFFIX))
    }

    /// `None` if the ConfigMap is somebody else's.
    pub fn parse(seed: &Seed, map: ConfigMap) -> Result<Option<Self>, Unreadable> {
        let text = map.data.filter(|_| seed.owns(&map.metadata)).and_then(|mut data| data.remove(Self::FILE));
        text.map(|text| stored::parse(&text)).transpose()
    }

    pub fn address(&self) -> String {
        registry_address(self.port)
    }
}

impl Entry {
    pub fn has_same_files(&self, other: &Self) -> bool {
        (self.runtime, &self.folder) == (other.runtime, &other.folder)
    }
}
