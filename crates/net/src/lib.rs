//! What the registry client and the Kubernetes client share: TLS that takes the certificates which Docker and kubectl take, and
//! a private socket that leads a library into a tunnel. Start with [`tls::provider`].

mod loopback;
mod private_socket;
pub mod tls;

pub use loopback::is_loopback;
pub use private_socket::PrivateSocket;
