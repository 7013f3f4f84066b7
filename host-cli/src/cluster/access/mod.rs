//! How nodes reach a seed: the Service, the relays, and the proof that a pull works.

pub mod exposure;
mod groups;
mod objects;
pub mod prove;
pub mod relays;
pub mod route;

pub use exposure::{how_to_allow_the_host, new_namespace_refusal};
pub use groups::groups;
pub use objects::{Relay, cover, group_id, network_policy, own_relays, port_trial, relay_prefix, relays_on, service};
pub use prove::{NODES_AT_ONCE, PULL_PATIENCE, until_routed};
pub use relays::RelaySets;
