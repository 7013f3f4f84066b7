//! How nodes reach a seed: the Service, the relays, the password, the keys, and the proof that a pull works.

pub mod admission;
mod groups;
pub mod keys;
pub mod learn;
mod objects;
pub mod password;
pub mod peers;
mod prove;
pub mod relays;
pub mod routes;
pub mod secret;
pub mod service;

pub use groups::groups;
pub use keys::Keys;
pub use objects::{
    Coverage, Relay, group_id, holding_node_port, network_policy, own_relays, port_trial, relays_on,
    sample_of_a_critical_relay, service_object,
};
pub use prove::{Diversion, NODES_AT_ONCE, PULL_PATIENCE, Prover, until_routed};
pub use relays::RelaySets;
pub use routes::{Routes, how_to_allow_the_host};
pub use secret::Credentials;
