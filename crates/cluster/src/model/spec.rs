//! What has been decided for a seed. A spec is never changed: a retry resolves a new one.

use super::admission::Admission;
use super::exposure::{Exposure, Relays, Route};
use super::identity::Seed;
use super::last_add::LastAdd;
use super::node::{Node, Taint};
use super::quota_fit::QuotaFit;
use super::safeguard::{Safeguard, Safeguards};
use super::settings::{Selection, Settings, Via};
use super::storage::Storage;
use ociseed_node::Arch;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

/// Where a replica listens in a pod of its own network.
pub const POD_PORT: u16 = 5000;

/// Which builds of the two programs the seed's pods run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgramIds {
    /// The start of each one's checksum, which names its ConfigMap.
    pub injectors: BTreeMap<Arch, String>,
    /// Empty for the seed of an earlier release, whose injector does it all.
    pub agents: BTreeMap<Arch, AgentId>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct AgentId {
    pub sha256: Digest,
    pub chunks: usize,
}

/// Each feature has one field. `record::flat` says how the record stores them.
#[derive(Clone, Debug, PartialEq)]
pub struct SeedSpec {
    pub seed: Seed,
    /// Tells this seed from an earlier one of the same name, whose volumes may still be there.
    pub id: String,
    /// What the user has asked for, so that later runs keep to it.
    pub settings: Settings,
    /// The port in the image names.
    pub port: u16,
    pub catalog: Catalog,
    pub storage: Storage,
    pub exposure: Exposure,
    /// Where relays run. `None` if neither the exposure nor a mirror needs them.
    pub relays: Option<Relays>,
    /// `None` for a seed that has no password.
    pub admission: Option<Admission>,
    pub placement: Placement,
    pub replicas: u32,
    /// The temporary replicas that a `load` adds for its own run. They are not stored.
    pub spread: Option<Spread>,
    /// What the run does without for the sake of a quota. It is not stored.
    pub quota_fit: QuotaFit,
    pub pods: PodOptions,
    pub safeguards: Safeguards,
    pub mirror: Option<Mirror>,
    pub keep: Option<Keep>,
    pub self_repair: Option<SelfRepair>,
    /// `render` has printed it, so somebody else applies and deletes its objects.
    pub is_rendered: bool,
}

/// Which images the seed serves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// The digest of `index.json`. `None` for a seed that never got one.
    pub index: Option<Digest>,
    /// `None` if they are too many for the record.
    pub names: Option<Vec<String>>,
    /// The generation in which each of `names` was added, as far as that is known.
    pub added: Vec<u64>,
    pub last_add: LastAdd,
    /// Rises with each change of the images.
    pub generation: u64,
}

/// What the seed's pods are made of, beside the user's settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodOptions {
    pub programs: ProgramIds,
    /// OpenShift gives each pod a UID from its namespace's range, and refuses any other.
    pub leaves_uid_open: bool,
    /// The least memory limit for the number of blobs.
    pub memory_mib: u64,
    /// Follows the seed's name in that of its Deployment. A new one starts beside the old, so it needs another name.
    pub deployment_suffix: String,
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

/// Pods that run `repair --watch`, from an image that the seed serves.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SelfRepair {
    /// It names the release of the program, and its checksum.
    pub tag: String,
    pub digest: Digest,
    pub arch: Arch,
    pub pods: u32,
}

/// Where the replicas may run, and inside which image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub arch: Arch,
    pub carrier: String,
    pub pull_secrets: Vec<String>,
    pub preferred: Option<String>,
    pub allowed: Selection,
    pub avoided: Vec<String>,
    pub tolerated: Vec<Taint>,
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
    /// Some node runs CRI-O, which is given the seed's authority and speaks TLS to its relay.
    #[serde(default, rename = "hasTlsOnLoopback", skip_serializing_if = "std::ops::Not::not")]
    pub has_tls_on_loopback: bool,
}

impl Placement {
    /// On any node of this architecture.
    pub fn anywhere(arch: Arch, carrier: String) -> Self {
        Self {
            arch,
            carrier,
            pull_secrets: Vec::new(),
            preferred: None,
            allowed: Selection::default(),
            avoided: Vec::new(),
            tolerated: Vec::new(),
        }
    }
}

impl Catalog {
    /// By name: the generation in which it was added, or 0 if that is not known.
    pub fn generations(&self) -> BTreeMap<&str, u64> {
        let mut generations = BTreeMap::new();
        for (position, name) in self.names.iter().flatten().enumerate() {
            generations.insert(name.as_str(), self.added.get(position).copied().unwrap_or(0));
        }
        generations
    }
}

impl SeedSpec {
    /// As every node's runtime reaches the seed.
    pub fn registry(&self) -> String {
        super::registry_address(self.port)
    }

    pub fn via(&self) -> Via {
        self.storage.via()
    }

    pub fn is_stream(&self) -> bool {
        self.via() == Via::Stream
    }

    pub fn route(&self) -> Route {
        self.exposure.route()
    }

    pub fn is_pinned(&self) -> bool {
        self.route() == Route::Pinned
    }

    pub fn has_relay_group_for(&self, node: &Node) -> bool {
        self.relays.as_ref().is_some_and(|relays| relays.group_of(node).is_some())
    }

    /// Whether its replicas have a key. Those of earlier releases have none.
    pub fn has_tls(&self) -> bool {
        self.admission.as_ref().is_some_and(|admission| admission.has_tls)
    }

    /// Whether all pulls and copies cross the network in TLS. Behind a NodePort, a runtime may speak plain HTTP.
    pub fn is_encrypted(&self) -> bool {
        self.has_tls() && self.route() != Route::NodePort
    }

    pub fn has_tls_on_loopback(&self) -> bool {
        self.has_tls() && self.mirror.as_ref().is_some_and(|mirror| mirror.has_tls_on_loopback)
    }

    /// Whether nodes have no password, and get in by their addresses.
    pub fn admits_nodes_by_address(&self) -> bool {
        self.admission.is_some() && self.route() == Route::NodePort && !self.settings.is_open()
    }

    /// Whether the replicas or our NetworkPolicy must know the nodes' addresses.
    pub fn needs_node_addresses(&self) -> bool {
        self.admission.as_ref().is_some_and(|admission| admission.goes_by_addresses(self.route(), &self.settings))
    }

    /// Where a pod reaches the seed. A pinned one has no Service.
    pub fn service_address(&self) -> Option<String> {
        self.exposure.service()?;
        Some(format!("{}.{}.svc:{POD_PORT}", self.seed.name, self.seed.namespace))
    }

    /// The port on which a replica itself listens.
    pub fn pod_port(&self) -> u16 {
        if self.is_pinned() { self.port } else { POD_PORT }
    }

    /// A port-forward to a replica on the host network reaches that node's relay, which takes the replicas in turn. So it takes
    /// this many questions to hear from the one that is meant.
    pub fn questions_for_each_replica(&self) -> u32 {
        if self.is_pinned() { self.replicas } else { 1 }
    }

    /// Where relays forward to and empty replicas copy from, as far as that is known yet.
    pub fn upstreams(&self) -> Vec<SocketAddr> {
        let addresses = self.exposure.addresses();
        addresses.into_iter().map(|address| SocketAddr::new(address, self.pod_port())).collect()
    }

    pub fn with_port_reservation(&self, port_reservation: Safeguard) -> Self {
        let safeguards = Safeguards { port_reservation, ..self.safeguards.clone() };
        Self { safeguards, ..self.clone() }
    }
}
