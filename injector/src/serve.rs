//! Unpacks the payload, and only then listens.

use crate::arguments::{Payload, Serve};
use ociseed_injector::signals;
use ociseed_registry::catalog::Catalog;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::{self, Server, Standalone};
use ociseed_registry::index::Dialect;
use ociseed_registry::payload::{Chunks, unpack};
use ociseed_registry::probe::Probe;
use std::sync::{Arc, RwLock};

pub fn run(options: Serve) -> Result<(), Fatal> {
    let folder = Arc::new(options.chunks);
    let (chunks, dialect) = match options.payload {
        Payload::Ours(sha256) => (Chunks::open(folder, sha256)?, Dialect::Ociseed),
        Payload::Zarfs(sha256) => (Chunks::open_zarf(folder, sha256)?, Dialect::Zarf),
    };
    let catalog = Catalog::new(unpack(&chunks, &options.data)?, dialect, &Probe::Absent)?;
    let listener = http::listen_or_default(options.listen, false)?;
    let server = Server {
        catalog: Arc::new(RwLock::new(catalog)),
        access_log: !options.quiet,
        stopper: signals::stop_gracefully(),
    };
    let standalone = Standalone::default();
    standalone.metrics.report_disk_of(&options.data);
    http::announce(&listener);
    server.run(listener, standalone).map_err(|cause| Fatal::of_io("cannot serve", &cause))
}
