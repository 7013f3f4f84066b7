//! The pull side of the OCI distribution specification 1.1, over HTTP/1.1.

mod connection;
mod listener;
pub mod range;
mod respond;
pub mod route;
mod server;

pub use listener::{listen, listen_everywhere};
pub use respond::respond;
pub use server::{Server, Stopper};

/// An extension to the specification: gives the payload's `index.json`.
pub const INDEX_PATH: &str = "/v2/_ociseed/seed/index";
