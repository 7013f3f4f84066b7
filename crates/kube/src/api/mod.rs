//! The client of the API server. It knows nothing of seeds.

mod client;
mod connect;
pub mod controller;
mod error;
pub mod forward;
mod kubeconfig;
mod outage;
mod protobuf;
mod tunnel;
mod watch;

pub use client::{Api, Filter, Grace, collection};
pub use connect::connect;
pub use error::{ApiError, Cause, unless_forbidden};
pub use kubeconfig::Connection;
pub use tunnel::{Exec, Tunnels};
pub use watch::Watch;
