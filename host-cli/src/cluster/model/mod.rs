//! What a seed is, what was asked of it, what the cluster is like, and what can go wrong. No I/O.

mod distribution;
mod facts;
mod fault;
mod first_record;
pub mod kubelet;
mod ledger;
pub mod mutation;
pub mod node;
pub mod options;
mod pod;
pub mod record;
pub mod rights;
mod running;
pub mod seed;
pub mod spec;
mod stored;

pub use distribution::Distribution;
pub use facts::{Content, Facts, Inputs, NamespaceState, OtherSeed, StandIn};
pub use fault::{Failure, Fault, Result};
pub use ledger::{Entry, Ledger};
pub use node::{Health, Node};
pub use options::Options;
pub use pod::{CONTAINER, OwnPod};
pub use record::Record;
pub use running::{Inventory, Running};
pub use seed::{Component, Seed};
pub use spec::{Exposure, SeedSpec};
pub use stored::Unreadable;
