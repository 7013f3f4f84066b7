//! What a seed remembers of itself, in an annotation of its Deployment. Later releases must be able to read it.

use super::options::{Expose, Selection, Via};
use crate::images::Images;
use crate::injectors::Arch;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;

pub const ANNOTATION: &str = "ociseed/record";
/// An object's annotations hold 256 KiB in all.
const MAX_NAMES_BYTES: usize = 128 << 10;

/// How a node's loopback leads to the seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    NodePort,
    /// Relays forward to the seed's cluster IP.
    Relayed,
    /// Relays forward to one node's address, where the seed is on the host network.
    Pinned,
}

impl Route {
    pub fn exposure(self) -> Expose {
        if self == Self::NodePort { Expose::NodePort } else { Expose::HostNetwork }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NodePort => "node-port",
            Self::Relayed => "host-network",
            Self::Pinned => "host-network, pinned to one node",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Taint {
    pub key: String,
    pub effect: String,
}

/// Where the seed's pod may run, and inside what.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub arch: Arch,
    pub carrier: String,
    pub pull_secrets: Vec<String>,
    pub preferred: Option<String>,
    /// The preferred node's, for a pinned seed.
    pub address: Option<IpAddr>,
    pub allowed: Selection,
    pub avoided: Vec<String>,
    pub tolerated: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub via: Via,
    pub route: Route,
    pub port: u16,
    pub placement: Placement,
    /// Of the payload. `None` while the seed only scouts.
    pub index: Option<Digest>,
    /// Left out where they would not fit in an annotation.
    pub names: Option<Vec<String>>,
    /// A proxy refused full chunks.
    #[serde(default)]
    pub has_small_chunks: bool,
    /// A streamed seed that replaces another is not ready until it is filled.
    #[serde(default)]
    pub holds_back: bool,
}

impl Record {
    pub fn new(via: Via, route: Route, port: u16, placement: Placement) -> Self {
        Self { via, route, port, placement, index: None, names: None, has_small_chunks: false, holds_back: false }
    }

    pub fn of(deployment: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(deployment.annotations.as_ref()?.get(ANNOTATION)?).ok()
    }

    pub fn holding(self, images: &Images) -> Self {
        let names: Vec<String> = images.named.iter().map(|image| image.name.to_string()).collect();
        let fits = names.iter().map(|name| name.len() + 3).sum::<usize>() <= MAX_NAMES_BYTES;
        Self { index: Some(Digest::of(&images.index())), names: fits.then_some(names), ..self }
    }

    pub fn registry(&self) -> String {
        registry_address(self.port)
    }
}

/// As every node's runtime reaches the seed.
pub fn registry_address(port: u16) -> String {
    format!("127.0.0.1:{port}")
}
