//! The steps of a run. Each takes what it needs, does one thing to the cluster, and can be run again.

pub mod allowance;
pub mod claim;
pub mod complete;
pub mod expose;
pub mod finish;
mod frames;
pub mod keep;
pub mod load;
pub mod mirror;
pub mod nodes;
pub mod open;
mod payload;
pub mod preflight;
pub mod prove;
mod pull;
mod rehearsal;
pub mod relays;
pub mod spread;
pub mod start;
pub mod stream;
pub mod upload;
pub mod wait;
pub mod writers;

pub use payload::Payload;
