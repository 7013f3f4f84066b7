//! What a seed is, what was asked of it, what the cluster is like, and what can go wrong. No I/O.

mod admission;
mod content;
mod damage;
mod distribution;
mod exposure;
mod fault;
mod identity;
pub mod index_copy;
pub mod kubelet;
mod last_add;
mod ledger;
pub mod mutation;
mod node;
mod observed;
mod on_replicas;
mod pod;
mod pod_requests;
mod quota_fit;
pub mod record;
mod request;
mod rights;
mod running;
mod safeguard;
mod settings;
mod spec;
mod storage;
mod stored;
pub mod template;

pub use admission::{Admission, EVERYBODY, Isolation, NodeAddresses, digest_of};
pub use content::Content;
pub use damage::Damage;
pub use distribution::Distribution;
pub use exposure::{Exposure, PinnedNode, RelayGroup, Relays, Route, ServiceState, cluster_ip, node_port};
pub use fault::{Failure, Fault, Result};
pub use identity::{
    COMPONENT, CREATED, Component, GROUP, INSTANCE, MANAGED_BY, NAMESPACE, OCISEED, POD_SECURITY, REVISION, Seed,
    registry_address,
};
pub use kubelet::{Disk, Space};
pub use last_add::LastAdd;
pub use ledger::{Entry, Ledger};
pub use mutation::Mutation;
pub use node::{Access, Health, Node, NodeImage, Taint, Tenant, combine, is_on_loopback};
pub use observed::{Classes, NamespaceState, Observed, OtherSeed, StandIn};
pub use on_replicas::{Found, StoredSettings};
pub use pod::{CONTAINER, OwnPod};
pub use quota_fit::{ProofTime, QuotaFit, Saving};
pub use record::Record;
pub use request::{Command, Initiator, Load, OnFailure, Probe, Request};
pub use rights::{NEEDS, Purpose, Rights};
pub use running::{Inventory, Running};
pub use safeguard::{Budget, Safeguard, Safeguards};
pub use settings::{
    DEFAULT_MIRROR_PORT, DEFAULT_PORT, Expose, MirrorConfig, MirrorOptions, Policy, Selection, Settings, StorageChoice,
    Via, key_fingerprint,
};
pub use spec::{
    AgentId, Catalog, Keep, Mirror, POD_PORT, Placement, PodOptions, ProgramIds, SeedSpec, SelfRepair, Spread,
};
pub use storage::{ChunkKind, Chunks, Claims, Etcd, FolderSet, Folders, Host, Medium, Storage};
pub use stored::Unreadable;

#[cfg(test)]
pub use kubelet::Disks;
