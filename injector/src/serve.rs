//! Gets the content, and only then listens.

use crate::arguments::{DEFAULT_PORT, Payload, Serve, Streamed};
use crate::{access, scrub, signals, stream};
use ociseed_registry::catalog::Catalog;
use ociseed_registry::fatal::Fatal;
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

pub fn run(options: Serve) -> Result<(), Fatal> {
    let shares_port = matches!(options.probe, Probe::Tagged(_));
    let lingers = if options.lingers { LINGER } else { Duration::ZERO };
    let (Payload::Stream(Streamed { data, .. }) | Payload::Ours { data, .. } | Payload::Zarfs { data, .. }) =
        &options.payload;
    let data = data.clone();
    let (catalog, replica) = load(options.payload, options.probe, options.access)?;
    replica.metrics.report_disk_of(&data);
    scrub::start(replica.clone(), options.checks_every)?;
    let listener = match options.listen {
        Some(address) => http::listen(address, shares_port).map_err(|cause| Fatal::cannot_listen(&address, &cause)),
        None => http::listen_everywhere(DEFAULT_PORT)
            .map_err(|cause| Fatal::cannot_listen(&format_args!("port {DEFAULT_PORT}"), &cause)),
    }?;
    let stopper = signals::stop_gracefully();
    if let Ok(address) = listener.local_addr() {
        log::line(&format!("serving on {address}"));
    }
    Server { catalog, access_log: !options.quiet, stopper }
        .run_as(listener, replica, lingers)
        .map_err(|cause| Fatal::of_io("cannot serve", &cause))
}

fn load(
    payload: Payload,
    probe: Probe,
    access: Option<PathBuf>,
) -> Result<(Arc<RwLock<Catalog>>, Arc<Replica>), Fatal> {
    let (chunks, data, dialect) = match payload {
        Payload::Stream(streamed) => return stream::listen(streamed, probe, access),
        Payload::Ours { chunks, data, sha256 } => (Chunks::open(Arc::new(chunks), sha256), data, Dialect::Ociseed),
        Payload::Zarfs { chunks, data, sha256 } => (Chunks::open_zarf(Arc::new(chunks), sha256), data, Dialect::Zarf),
    };
    let (chunks, replica) = (chunks?, Arc::<Replica>::default());
    let folder = data.clone();
    let read = move || {
        let store = unpack(&chunks, &folder)?;
        let blobs = Vec::from_iter(store.digests().cloned());
        Ok::<_, ociseed_registry::Error>((Catalog::new(store, dialect, &probe)?, blobs))
    };
    let (first, blobs) = read()?;
    let catalog = Arc::new(RwLock::new(first));
    // Only a seed in a cluster has rules of access, and only there are the chunks sure to stay.
    let Some(file) = access else { return Ok((catalog, replica)) };
    access::follow(replica.clone(), file)?;
    replica.integrity.watch(&data);
    blobs.iter().for_each(|digest| replica.integrity.trust(digest));
    let (current, own) = (catalog.clone(), replica.clone());
    let read_again = move || match (read(), current.write()) {
        (Ok((new, blobs)), Ok(mut current)) => {
            *current = new;
            blobs.iter().for_each(|digest| own.integrity.trust(digest));
        }
        // The kubelet starts the next try, which says what is wrong.
        _ => std::process::exit(1),
    };
    scrub::keep_unpacked(replica.clone(), Box::new(read_again))?;
    Ok((catalog, replica))
}
