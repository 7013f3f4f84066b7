//! Gets the content, and only then listens.

use crate::arguments::{DEFAULT_PORT, Payload, Serve, Streamed};
use crate::{access, signals, stream};
use ociseed_registry::catalog::Catalog;
use ociseed_registry::http::{self, Replica, Server};
use ociseed_registry::index::Dialect;
use ociseed_registry::log;
use ociseed_registry::payload::{Chunks, unpack};
use ociseed_registry::probe::Probe;
use std::path::PathBuf;
use std::sync::{Arc, RwLock};
use std::time::Duration;

/// kube-proxy goes on sending pulls to a pod for a moment after that has been told to stop.
const LINGER: Duration = Duration::from_secs(3);

pub fn run(options: Serve) -> Result<(), String> {
    let shares_port = matches!(options.probe, Probe::Tagged(_));
    let lingers = if options.lingers { LINGER } else { Duration::ZERO };
    let (Payload::Stream(Streamed { data, .. }) | Payload::Ours { data, .. } | Payload::Zarfs { data, .. }) =
        &options.payload;
    let data = data.clone();
    let (catalog, replica) = load(options.payload, options.probe, options.access)?;
    replica.metrics.report_disk_of(&data);
    let listener = match options.listen {
        Some(address) => {
            http::listen(address, shares_port).map_err(|cause| format!("cannot listen on {address}: {cause}"))
        }
        None => http::listen_everywhere(DEFAULT_PORT)
            .map_err(|cause| format!("cannot listen on port {DEFAULT_PORT}: {cause}")),
    }?;
    let stopper = signals::stop_gracefully();
    if let Ok(address) = listener.local_addr() {
        log::line(&format!("serving on {address}"));
    }
    Server { catalog, access_log: !options.quiet, stopper }
        .run_as(listener, replica, lingers)
        .map_err(|cause| format!("cannot serve: {cause}"))
}

fn load(
    payload: Payload,
    probe: Probe,
    access: Option<PathBuf>,
) -> Result<(Arc<RwLock<Catalog>>, Arc<Replica>), String> {
    let (store, dialect) = match payload {
        Payload::Stream(streamed) => return stream::listen(streamed, probe, access),
        Payload::Ours { chunks, data, sha256 } => {
            (Chunks::open(Arc::new(chunks), sha256).and_then(|chunks| unpack(&chunks, &data)), Dialect::Ociseed)
        }
        Payload::Zarfs { chunks, data, sha256 } => {
            (Chunks::open_zarf(Arc::new(chunks), sha256).and_then(|chunks| unpack(&chunks, &data)), Dialect::Zarf)
        }
    };
    let catalog = store.and_then(|store| Catalog::new(store, dialect, &probe)).map_err(|cause| cause.to_string())?;
    let replica = Arc::<Replica>::default();
    access.map_or(Ok(()), |file| access::follow(replica.clone(), file))?;
    Ok((Arc::new(RwLock::new(catalog)), replica))
}
