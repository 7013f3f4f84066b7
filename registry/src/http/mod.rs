//! The pull side of the OCI distribution specification 1.1, over HTTP/1.1.

mod access;
mod connection;
mod guard;
mod health;
mod listener;
mod metrics;
mod missing;
pub mod range;
mod replica;
mod respond;
mod retired;
pub mod route;
mod server;
mod session;
mod standalone;

pub use access::Access;
pub use connection::Socket;
pub use listener::{DEFAULT_PORT, announce, listen, listen_or_default};
pub use missing::MAX_NAMES as MAX_MISSING_NAMES;
pub use replica::Replica;
pub use respond::respond;
pub use server::{STOP_WITHIN, Server, Stopper, Transport};
pub use session::{Responder, Session};
pub use standalone::Standalone;

/// An extension to the specification: gives the payload's `index.json`.
pub const INDEX_PATH: &str = "/v2/_ociseed/seed/index";
/// Answers with 200 once pulls should come to this replica.
pub const READY_PATH: &str = "/v2/_ociseed/seed/ready";
/// Lists the names that were asked for and not found.
pub const MISSING_PATH: &str = "/v2/_ociseed/seed/missing";
/// Gives a line for each thing that is wrong with the replica's disk.
pub const DAMAGE_PATH: &str = "/v2/_ociseed/seed/damage";
/// Has the replica hash the blob `digest` again, or all of them.
pub const CHECK_PATH: &str = "/v2/_ociseed/seed/check";
/// Gives what has arrived of the blob `digest`, from `offset` on. Nothing of that is verified yet.
pub const INCOMING_PATH: &str = "/v2/_ociseed/seed/incoming";
pub const METRICS_PATH: &str = "/metrics";
/// A request with the password admits all later ones on its connection.
pub const LOGIN_PATH: &str = "/v2/_ociseed/seed/login";
/// Gives the version of the rules that the replica has and that of the relay's, and then a line for each caller.
pub const ACCESS_PATH: &str = "/v2/_ociseed/seed/access";
/// Gives the digest of the certificate that the replica shows.
pub const CERTIFICATE_PATH: &str = "/v2/_ociseed/seed/certificate";
/// A replica notes who asks for such a tag of the probe image. That is how the CLI learns where a node's pulls come from.
pub const CALLER_TAG: &str = "caller-";
