//! The client of the API server. It knows nothing of seeds.

mod client;
mod connect;
mod error;
pub mod forward;
mod protobuf;
mod tunnel;
mod watch;

pub use client::{Api, Filter, collection_path};
pub use connect::{Connection, connect};
pub use error::{ApiError, Cause, unless_forbidden};
pub use tunnel::Exec;
#[cfg(test)]
pub use tunnel::Tunnels;
pub use watch::Watch;
