//! A replica: it gets its content, and only then listens.

mod content;
mod follow;
mod peer;
mod scrub;
mod secrets;
mod stream;
mod unpacked;

use crate::tls::server::Port;
use ociseed_injector::signals;
use ociseed_registry::digest::Digest;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::{self, Replica, Server};
use ociseed_registry::probe::Probe;
use ociseed_registry::stream::Encryption;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
pub use stream::Streamed;

/// kube-proxy goes on sending pulls to a pod for a moment after that has been told to stop.
const LINGER: Duration = Duration::from_secs(3);

pub struct Options {
    pub payload: Payload,
    pub data: PathBuf,
    pub listen: Option<SocketAddr>,
    pub is_quiet: bool,
    pub probe: Probe,
    /// It has other replicas, to which pulls move when it stops.
    pub lingers: bool,
    /// Says who may read. Without one, everybody may.
    pub rules_file: Option<PathBuf>,
    /// Has its certificate and key. Every replica in a cluster has one. Without one, it speaks no TLS.
    pub key_file: Option<PathBuf>,
    /// How often it hashes all its blobs again.
    pub checks_every: Duration,
}

pub enum Payload {
    Stream(Streamed),
    Chunks { folder: PathBuf, sha256: Option<Digest> },
}

pub fn run(options: Options) -> Result<(), Fatal> {
    let shares_port = matches!(options.probe, Probe::Tagged(_));
    let encryption = if options.key_file.is_some() { Encryption::Tls } else { Encryption::None };
    let port = Port::new().map_err(|cause| Fatal::of_io("cannot make a pipe", &cause))?;
    let follow_secrets =
        |replica: &Arc<Replica>| secrets::follow(replica, &port, options.rules_file.clone(), options.key_file.clone());
    let (catalog, replica) = match options.payload {
        Payload::Stream(streamed) => {
            let opened = stream::open(&options.data, streamed, options.probe, peer::dial(encryption))?;
            let replica = opened.replica();
            follow_secrets(&replica)?;
            (opened.await_content()?, replica)
        }
        Payload::Chunks { folder, sha256 } => {
            let replica = Arc::<Replica>::default();
            follow_secrets(&replica)?;
            (unpacked::start(&replica, folder, sha256, &options.data, options.probe)?, replica)
        }
    };
    replica.metrics().report_disk_of(&options.data);
    scrub::start(replica.clone(), options.checks_every)?;

    let listener = http::listen_or_default(options.listen, shares_port)?;
    let server = Server { catalog, access_log: !options.is_quiet, stopper: signals::stop_gracefully() };
    http::announce(&listener);
    let lingers = if options.lingers { LINGER } else { Duration::ZERO };
    server.run_as(listener, replica, port, lingers).map_err(|cause| Fatal::of_io("cannot serve", &cause))
}
