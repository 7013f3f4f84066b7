//! A spec as the record stores it. Later releases must be able to read this: add fields with defaults, raise the record's
//! version, and never rename one.

use crate::model::{
    Admission, AgentId, Budget, Catalog, ChunkKind, Chunks, Claims, Etcd, Exposure, Folders, Keep, LastAdd, Mirror,
    PinnedNode, Placement, PodOptions, ProgramIds, QuotaFit, Relays, Route, Safeguard, Safeguards, Seed, SeedSpec,
    Selection, SelfRepair, ServiceState, Settings, Storage, Taint, Via,
};
use ociseed_node::Arch;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "it is a released format")]
pub struct FlatSpec {
    #[serde(default)]
    id: String,
    #[serde(default)]
    request: Settings,
    via: Via,
    route: Route,
    port: u16,
    placement: FlatPlacement,
    index: Option<Digest>,
    names: Option<Vec<String>>,
    #[serde(default)]
    added: Vec<u64>,
    #[serde(default)]
    last_add: LastAdd,
    #[serde(default)]
    has_small_chunks: bool,
    chunks: Option<Chunks>,
    storage: Option<StreamStorage>,
    #[serde(default)]
    deployment_suffix: String,
    #[serde(default)]
    injectors: BTreeMap<Arch, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    agents: BTreeMap<Arch, AgentId>,
    relays: Option<Relays>,
    service_ip: Option<IpAddr>,
    admission: Option<Admission>,
    mirror: Option<Mirror>,
    #[serde(default)]
    leaves_uid_open: bool,
    replicas: Option<u32>,
    #[serde(default)]
    generation: u64,
    #[serde(default)]
    memory_mib: u64,
    #[serde(default)]
    may_have_budget: bool,
    #[serde(default)]
    has_plain_budget: bool,
    #[serde(default)]
    port_reservation: Safeguard,
    #[serde(default)]
    drain_hold: Safeguard,
    #[serde(default)]
    may_have_network_policy: bool,
    #[serde(default)]
    has_one_node: bool,
    #[serde(default)]
    prefers_own_node: bool,
    keep: Option<Keep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    self_repair: Option<SelfRepair>,
    #[serde(default)]
    is_rendered: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct FlatPlacement {
    arch: Arch,
    carrier: String,
    pull_secrets: Vec<String>,
    preferred: Option<String>,
    /// That of the preferred node. Only a pinned seed uses it.
    address: Option<IpAddr>,
    /// The other nodes of a pinned seed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    companions: BTreeMap<String, IpAddr>,
    allowed: Selection,
    avoided: Vec<String>,
    tolerated: Vec<Taint>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum StreamStorage {
    Temporary,
    Node(Folders),
    Class(Claims),
}

impl FlatSpec {
    pub fn of(spec: &SeedSpec) -> Self {
        let spec = spec.clone();
        let service = spec.exposure.service().unwrap_or_default();
        Self {
            via: spec.via(),
            route: spec.route(),
            id: spec.id,
            request: spec.settings,
            port: spec.port,
            placement: FlatPlacement::of(spec.placement, spec.exposure.pinned_nodes()),
            index: spec.catalog.index,
            names: spec.catalog.names,
            added: spec.catalog.added,
            last_add: spec.catalog.last_add,
            generation: spec.catalog.generation,
            has_small_chunks: spec.storage.has_small_chunks(),
            chunks: spec.storage.chunks().cloned(),
            storage: match spec.storage {
                Storage::Etcd(_) => None,
                Storage::Temporary => Some(StreamStorage::Temporary),
                Storage::Node(folders) => Some(StreamStorage::Node(folders)),
                Storage::Class(claims) => Some(StreamStorage::Class(claims)),
            },
            service_ip: service.cluster_ip,
            prefers_own_node: service.prefers_own_node,
            relays: spec.relays,
            may_have_network_policy: spec.admission.as_ref().is_some_and(|admission| admission.may_have_network_policy),
            admission: spec.admission,
            replicas: Some(spec.replicas),
            deployment_suffix: spec.pods.deployment_suffix,
            injectors: spec.pods.programs.injectors,
            agents: spec.pods.programs.agents,
            leaves_uid_open: spec.pods.leaves_uid_open,
            memory_mib: spec.pods.memory_mib,
            may_have_budget: spec.safeguards.budget != Budget::NotAllowed,
            has_plain_budget: spec.safeguards.budget == Budget::Plain,
            port_reservation: spec.safeguards.port_reservation,
            drain_hold: spec.safeguards.drain_hold,
            has_one_node: spec.safeguards.has_one_node,
            mirror: spec.mirror,
            keep: spec.keep,
            self_repair: spec.self_repair,
            is_rendered: spec.is_rendered,
        }
    }

    /// The seed is not stored: it is the name and namespace of the object that holds the record.
    pub fn into_spec(self, seed: &Seed) -> SeedSpec {
        let etcd = |kind| Storage::Etcd(Etcd { kind, chunks: self.chunks, has_small_chunks: self.has_small_chunks });
        let storage = match (self.via, self.storage) {
            (Via::ConfigMap, _) => etcd(ChunkKind::ConfigMap),
            (Via::Secret, _) => etcd(ChunkKind::Secret),
            (Via::Stream, Some(StreamStorage::Node(folders))) => Storage::Node(folders),
            (Via::Stream, Some(StreamStorage::Class(claims))) => Storage::Class(claims),
            (Via::Stream, Some(StreamStorage::Temporary) | None) => Storage::Temporary,
        };
        let budget = match (self.may_have_budget, self.has_plain_budget) {
            (false, _) => Budget::NotAllowed,
            (true, true) => Budget::Plain,
            (true, false) => Budget::Full,
        };
        let service = ServiceState { cluster_ip: self.service_ip, prefers_own_node: self.prefers_own_node };
        let (placement, pinned_nodes) = self.placement.split();
        let may_have_network_policy = self.may_have_network_policy;
        SeedSpec {
            seed: seed.clone(),
            id: self.id,
            settings: self.request,
            port: self.port,
            catalog: Catalog {
                index: self.index,
                names: self.names,
                added: self.added,
                last_add: self.last_add,
                generation: self.generation,
            },
            storage,
            exposure: Exposure::new(self.route, service, pinned_nodes),
            relays: self.relays,
            admission: self.admission.map(|admission| Admission { may_have_network_policy, ..admission }),
            placement,
            replicas: self.replicas.unwrap_or(1),
            spread: None,
            quota_fit: QuotaFit::default(),
            pods: PodOptions {
                programs: ProgramIds { injectors: self.injectors, agents: self.agents },
                leaves_uid_open: self.leaves_uid_open,
                memory_mib: self.memory_mib,
                deployment_suffix: self.deployment_suffix,
            },
            safeguards: Safeguards {
                budget,
                port_reservation: self.port_reservation,
                drain_hold: self.drain_hold,
                has_one_node: self.has_one_node,
            },
            mirror: self.mirror,
            keep: self.keep,
            self_repair: self.self_repair,
            is_rendered: self.is_rendered,
        }
    }
}

impl FlatPlacement {
    fn of(placement: Placement, pinned_nodes: &[PinnedNode]) -> Self {
        let Placement { arch, carrier, pull_secrets, preferred, allowed, avoided, tolerated } = placement;
        let address = pinned_nodes.first().map(|node| node.address);
        let companions = pinned_nodes.iter().skip(1).map(|node| (node.name.clone(), node.address)).collect();
        Self { arch, carrier, pull_secrets, preferred, address, companions, allowed, avoided, tolerated }
    }

    fn split(self) -> (Placement, Vec<PinnedNode>) {
        let Self { arch, carrier, pull_secrets, preferred, address, companions, allowed, avoided, tolerated } = self;
        let pinned_nodes = match (preferred.clone(), address) {
            (Some(name), Some(address)) => PinnedNode::list(PinnedNode { name, address }, companions),
            _ => Vec::new(),
        };
        (Placement { arch, carrier, pull_secrets, preferred, allowed, avoided, tolerated }, pinned_nodes)
    }
}
