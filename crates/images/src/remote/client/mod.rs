//! Gets one request to a registry's host and back: TLS, redirects, passwords and tokens, waiting and trying again.

mod certificates;
mod credentials;
mod failure;
mod host;
mod login;
mod pace;
mod pipeline;
mod transport;

pub use certificates::settings as tls_settings;
pub use credentials::Credentials;
pub use failure::Failure;
pub use host::Host;
pub use transport::{Answer, Body, Request, Transport, next_piece, successful};
