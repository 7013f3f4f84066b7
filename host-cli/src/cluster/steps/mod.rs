//! The steps of a run. Each takes what it needs, does one thing to the cluster, and can be run again.

pub mod claim;
pub mod expose;
pub mod finish;
pub mod load;
pub mod mirror;
pub mod open;
mod payload;
pub mod preflight;
pub mod prove;
mod pull;
pub mod relays;
pub mod start;
pub mod stream;
pub mod upload;
pub mod wait;
pub mod writers;

pub use payload::Payload;
