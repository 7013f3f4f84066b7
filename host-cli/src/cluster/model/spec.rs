//! All that defines a seed. It is stored with the seed, so later releases must be able to read it: add fields with
//! defaults, raise [`VERSION`], and never rename one.

use super::node::{Node, Taint};
use super::options::{Expose, Policy, Selection, Via};
use super::seed::{Seed, registry_address};
use crate::injectors::Arch;
use k8s_openapi::api::core::v1::Service;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

pub const VERSION: u32 = 2;
/// Where the injector listens in a pod of its own network.
pub const POD_PORT: u16 = 5000;

/// The start of each injector's checksum, which names its ConfigMap.
pub type InjectorIds = BTreeMap<Arch, String>;

/// Version 1 ends at `has_small_chunks`, and has no `version`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SeedSpec {
    /// The object that stores the spec tells this.
    #[serde(skip)]
    pub seed: Seed,
    pub version: u32,
    pub via: Via,
    /// Stored under the name that version 1 gave it.
    #[serde(rename = "route")]
    pub exposure: Exposure,
    pub port: u16,
    pub placement: Placement,
    /// Of the payload. Only version 1 has `None`, for a seed that never got one.
    pub index: Option<Digest>,
    /// Left out where they would not fit in an annotation.
    pub names: Option<Vec<String>>,
    /// A proxy refused full chunks.
    #[serde(default)]
    pub has_small_chunks: bool,
    /// The user chose the transport, so it stays under `--via auto`.
    pub is_via_chosen: bool,
    /// `None` for a stream.
    #[serde(default)]
    pub chunks: Option<Chunks>,
    #[serde(default)]
    pub injectors: InjectorIds,
    /// Where relays would run. `None` if neither the exposure nor a mirror needs them.
    #[serde(default)]
    pub relays: Option<Relays>,
    /// The cluster IP that Kubernetes gave the Service, once it is known.
    #[serde(default)]
    pub service_ip: Option<IpAddr>,
    #[serde(default)]
    pub mirror: Option<Mirror>,
    #[serde(default)]
    pub policy: Policy,
    /// OpenShift gives each pod a UID from its namespace's range, and refuses any other.
    #[serde(default)]
    pub leaves_uid_open: bool,
    #[serde(default = "one")]
    pub replicas: u32,
    /// Rises with each change of a stream's content. It is 0 where replicas do not copy from each other.
    #[serde(default)]
    pub generation: u64,
    /// The least memory limit for this many blobs.
    #[serde(default)]
    pub memory_mib: u64,
    /// The user may manage PodDisruptionBudgets.
    #[serde(default)]
    pub may_have_budget: bool,
    /// A node pulls from the replica that it has itself.
    #[serde(default)]
    pub prefers_own_node: bool,
    #[serde(default)]
    pub keep: Option<Keep>,
    #[serde(default)]
    pub asked: Asked,
}

fn one() -> u32 {
    1
}

/// What the user has fixed. `repair` may choose the rest anew.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Asked {
    pub replicas: Option<u32>,
    pub nodes: Selection,
    pub carrier: Option<String>,
    pub arch: Option<Arch>,
}

/// Pods that hold the images on the nodes.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Keep {
    pub nodes: Selection,
    /// How many each node of an architecture has.
    pub pods: BTreeMap<Arch, usize>,
}

/// How a node's loopback leads to the seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exposure {
    NodePort,
    /// Relays forward to the seed's cluster IP.
    Relayed,
    /// Relays forward to one node's address, where the seed is on the host network.
    Pinned,
}

/// Where the seed's pod may run, and inside what.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Placement {
    pub arch: Arch,
    pub carrier: String,
    pub pull_secrets: Vec<String>,
    pub preferred: Option<String>,
    /// The preferred node's, for a pinned seed.
    pub address: Option<IpAddr>,
    /// The other nodes of a pinned seed, each with its address.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub companions: BTreeMap<String, IpAddr>,
    pub allowed: Selection,
    pub avoided: Vec<String>,
    pub tolerated: Vec<Taint>,
}

/// A payload in ConfigMaps or Secrets. The start of a file's checksum is its ID, and names its object.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chunks {
    pub sha256: Digest,
    pub ids: Vec<String>,
    pub seed_file_id: String,
    /// The least memory limit: the kubelet makes a projected volume a tmpfs no larger than its pod's limit.
    pub memory_mib: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Relays {
    pub groups: Vec<RelayGroup>,
    /// The nodes that get no relay, each with the reason.
    pub uncovered: BTreeMap<String, String>,
}

/// Nodes that run the injector inside the same image, and so share a DaemonSet.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct RelayGroup {
    pub arch: Arch,
    pub carrier: String,
    /// `None` for an architecture's largest group. That takes all its other nodes, also those that join later.
    pub nodes: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Mirror {
    pub port: u16,
    /// In place of the runtime's usual one.
    pub folder: Option<String>,
    /// The registries that it stands for.
    #[serde(default)]
    pub hosts: BTreeSet<String>,
    #[serde(default, rename = "isManual")]
    pub is_manual: bool,
}

impl SeedSpec {
    pub fn registry(&self) -> String {
        registry_address(self.port)
    }

    pub fn is_pinned(&self) -> bool {
        self.exposure == Exposure::Pinned
    }

    /// The port on which a replica itself listens.
    pub fn pod_port(&self) -> u16 {
        if self.is_pinned() { self.port } else { POD_PORT }
    }

    /// Where relays forward to and empty replicas copy from, as far as that is known yet.
    pub fn upstreams(&self) -> Vec<SocketAddr> {
        let pinned = self.placement.address.iter().chain(self.placement.companions.values());
        let addresses = if self.is_pinned() { Vec::from_iter(pinned) } else { Vec::from_iter(&self.service_ip) };
        addresses.into_iter().map(|address| (*address, self.pod_port()).into()).collect()
    }
}

pub fn cluster_ip(service: &Service) -> Option<IpAddr> {
    service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()
}

pub fn node_port(service: &Service) -> Option<u16> {
    service.spec.as_ref()?.ports.iter().flatten().find_map(|port| port.node_port?.try_into().ok())
}

impl Exposure {
    /// As `--expose` and the JSON output call it.
    pub fn flag(self) -> Expose {
        if self == Self::NodePort { Expose::NodePort } else { Expose::HostNetwork }
    }
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NodePort => "node-port",
            Self::Relayed => "host-network",
            Self::Pinned => "host-network, pinned to one node",
        })
    }
}

impl Relays {
    pub fn group_of(&self, node: &Node) -> Option<&RelayGroup> {
        let is_covered = node.os == "linux" && !self.uncovered.contains_key(&node.name);
        let mut own = self.groups.iter().filter(|group| is_covered && group.arch.name() == node.arch);
        let named = own.clone().find(|group| group.nodes.as_ref().is_some_and(|names| names.contains(&node.name)));
        named.or_else(|| own.find(|group| group.nodes.is_none()))
    }
}
