//! What a seed is, what was asked of it, what the cluster is like, and what can go wrong. No I/O.

mod admission;
mod damage;
mod distribution;
pub mod earlier_records;
mod facts;
mod fault;
mod identity;
pub mod index_copy;
pub mod kubelet;
mod last_add;
mod ledger;
pub mod mutation;
mod node;
mod on_replicas;
mod options;
mod pod;
pub mod record;
mod rights;
mod running;
mod safeguard;
mod settings;
mod spec;
mod stored;
pub mod template;
mod volumes;

pub use admission::{Admission, EVERYBODY, Isolation, NodeAddresses};
pub use damage::Damage;
pub use distribution::Distribution;
pub use facts::{Classes, Content, Facts, Inputs, NamespaceState, OtherSeed, StandIn};
pub use fault::{Failure, Fault, Result};
pub use identity::{
    COMPONENT, CREATED, Component, GROUP, INSTANCE, MANAGED_BY, NAMESPACE, OCISEED, POD_SECURITY, REVISION, Seed,
    registry_address,
};
pub use kubelet::{Disk, Space};
pub use last_add::LastAdd;
pub use ledger::{Entry, Ledger};
pub use mutation::Mutation;
pub use node::{Access, Health, Node, Taint, Tenant, combine, is_on_loopback};
pub use on_replicas::{Found, StoredSettings};
pub use options::{Change, Command, Load, Options, Probe};
pub use pod::{CONTAINER, OwnPod};
pub use record::Record;
pub use rights::{NEEDS, Purpose, Rights};
pub use running::{Inventory, Running};
pub use safeguard::Safeguard;
pub use settings::{
    DEFAULT_MIRROR_PORT, DEFAULT_PORT, Expose, MirrorConfig, MirrorOptions, Policy, Selection, Settings, StorageChoice,
    Via,
};
pub use spec::{
    Chunks, Exposure, InjectorIds, Keep, Mirror, POD_PORT, Placement, RelayGroup, Relays, SeedSpec, Spread, cluster_ip,
    node_port,
};
pub use stored::Unreadable;
pub use volumes::{Claims, FolderSet, Folders, Host, Medium, Storage};

#[cfg(test)]
pub use {kubelet::Disks, node::NodeImage};
