//! How nodes reach a seed: the Service, the relays, the password, and the proof that a pull works.

pub mod admission;
pub mod exposure;
mod groups;
pub mod learn;
mod objects;
pub mod password;
pub mod prove;
pub mod relays;
pub mod route;
pub mod secret;

pub use exposure::{how_to_allow_the_host, new_namespace_refusal};
pub use groups::groups;
pub use objects::{
    Relay, cover, group_id, holding_node_port, network_policy, own_relays, port_trial, relay_prefix, relays_on, service,
};
pub use prove::{NODES_AT_ONCE, PULL_PATIENCE, until_routed};
pub use relays::RelaySets;
