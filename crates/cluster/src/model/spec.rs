//! All that defines a seed. It is stored in the record, so later releases must be able to read it: add fields with
//! defaults, raise the record's version, and never rename one.

use super::admission::Admission;
use super::identity::{Seed, registry_address};
use super::last_add::LastAdd;
use super::node::{Node, Taint};
use super::safeguard::Safeguard;
use super::settings::{Expose, Selection, Settings, Via};
use super::volumes::{Claims, Folders, Medium, Storage};
use k8s_openapi::api::core::v1::Service;
use ociseed_node::Arch;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// Where the injector listens in a pod of its own network.
pub const POD_PORT: u16 = 5000;

/// The start of each injector's checksum, which names its ConfigMap.
pub type InjectorIds = BTreeMap<Arch, String>;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SeedSpec {
    /// The object that stores the spec tells this.
    #[serde(skip)]
    pub seed: Seed,
    /// Tells this seed from an earlier one of the same name, whose volumes may still be there.
    #[serde(default)]
    pub id: String,
    #[serde(default, rename = "request")]
    pub settings: Settings,
    pub via: Via,
    /// Stored under the name that version 1 gave it.
    #[serde(rename = "route")]
    pub exposure: Exposure,
    pub port: u16,
    pub placement: Placement,
    /// Of the payload. `None` for a seed that never got one.
    pub index: Option<Digest>,
    /// Left out where they would not fit in an annotation.
    pub names: Option<Vec<String>>,
    /// The generation in which each of `names` came. An earlier release did not note that.
    #[serde(default)]
    pub added: Vec<u64>,
    #[serde(default)]
    pub last_add: LastAdd,
    /// A proxy refused full chunks.
    #[serde(default)]
    pub has_small_chunks: bool,
    /// `None` for a stream.
    #[serde(default)]
    pub chunks: Option<Chunks>,
    /// `None` for chunks.
    #[serde(default)]
    pub storage: Option<Storage>,
    /// Follows the seed's name in that of its Deployment. A new one starts beside the old, so it needs another name.
    #[serde(default)]
    pub deployment_suffix: String,
    #[serde(default)]
    pub injectors: InjectorIds,
    /// Where relays would run. `None` if neither the exposure nor a mirror needs them.
    #[serde(default)]
    pub relays: Option<Relays>,
    /// The cluster IP that Kubernetes gave the Service, once it is known.
    #[serde(default)]
    pub service_ip: Option<IpAddr>,
    /// `None` for an earlier release's seed, which has no password.
    #[serde(default)]
    pub admission: Option<Admission>,
    #[serde(default)]
    pub mirror: Option<Mirror>,
    /// OpenShift gives each pod a UID from its namespace's range, and refuses any other.
    #[serde(default)]
    pub leaves_uid_open: bool,
    #[serde(default = "one")]
    pub replicas: u32,
    /// The temporary replicas that a `load` adds for its own run.
    #[serde(skip)]
    pub spread: Option<Spread>,
    /// Rises with each change of the images.
    #[serde(default)]
    pub generation: u64,
    /// The least memory limit for this many blobs.
    #[serde(default)]
    pub memory_mib: u64,
    /// The user may manage PodDisruptionBudgets.
    #[serde(default)]
    pub may_have_budget: bool,
    /// The API server is too old for a budget that lets unready pods go.
    #[serde(default)]
    pub has_plain_budget: bool,
    /// A Service that keeps others from taking the relays' port as a NodePort.
    #[serde(default)]
    pub port_reservation: Safeguard,
    /// An admission policy that holds the drain of a lone node once another has joined.
    #[serde(default)]
    pub drain_hold: Safeguard,
    /// The user may manage NetworkPolicies.
    #[serde(default)]
    pub may_have_network_policy: bool,
    /// The cluster has a single node, so no drain could ever wait for another replica.
    #[serde(default)]
    pub has_one_node: bool,
    /// A node pulls from the replica that it has itself.
    #[serde(default)]
    pub prefers_own_node: bool,
    #[serde(default)]
    pub keep: Option<Keep>,
    /// Somebody else applies and deletes its objects.
    #[serde(default)]
    pub is_rendered: bool,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spread {
    pub replicas: u32,
    /// The nodes that must get none.
    pub avoided: Vec<String>,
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
    /// The nodes that are to have it. Only `load` leaves some out.
    #[serde(default)]
    pub nodes: Selection,
}

impl SeedSpec {
    pub fn registry(&self) -> String {
        registry_address(self.port)
    }

    pub fn is_pinned(&self) -> bool {
        self.exposure == Exposure::Pinned
    }

    /// Whether nodes have no password, and get in by their addresses.
    pub fn admits_nodes_by_address(&self) -> bool {
        self.admission.is_some() && self.exposure == Exposure::NodePort && !self.settings.is_open()
    }

    /// Whether the replicas or our NetworkPolicy must know the nodes' addresses.
    pub fn needs_node_addresses(&self) -> bool {
        let is_isolated =
            self.admission.as_ref().is_some_and(|own| own.isolation.ingress) && self.may_have_network_policy;
        self.admits_nodes_by_address() || (is_isolated && !self.is_pinned() && !self.settings.is_open())
    }

    /// Where a pod reaches it. A pinned seed has no Service.
    pub fn service_address(&self) -> Option<String> {
        (!self.is_pinned()).then(|| format!("{}.{}.svc:{POD_PORT}", self.seed.name, self.seed.namespace))
    }

    /// By name: the generation in which it came.
    pub fn generations(&self) -> BTreeMap<&str, u64> {
        self.names
            .iter()
            .flatten()
            .map(String::as_str)
            .zip(self.added.iter().copied().chain(std::iter::repeat(0)))
            .collect()
    }

    pub fn folders(&self) -> Option<&Folders> {
        if let Some(Storage::Node(folders)) = &self.storage { Some(folders) } else { None }
    }

    pub fn claims(&self) -> Option<&Claims> {
        if let Some(Storage::Class(claims)) = &self.storage { Some(claims) } else { None }
    }

    /// Whether its images outlast its pods without being in etcd.
    pub fn has_volumes(&self) -> bool {
        self.folders().is_some() || self.claims().is_some()
    }

    pub fn has_the_volumes_of(&self, other: &Self) -> bool {
        match (&self.storage, &other.storage) {
            (Some(Storage::Node(one)), Some(Storage::Node(other))) => one.path == other.path,
            (Some(Storage::Class(one)), Some(Storage::Class(other))) => {
                one.class == other.class && one.serial == other.serial
            }
            _ => false,
        }
    }

    pub fn medium(&self) -> Medium {
        match self.storage {
            Some(Storage::Node(_)) => Medium::Node,
            Some(Storage::Class(_)) => Medium::Class,
            Some(Storage::Temporary) => Medium::Temporary,
            None => Medium::Api,
        }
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
