//! The injector: verifies a payload, unpacks it and serves it. Runs as PID 1 in an image that has nothing for it.

mod arguments;
mod signals;

use arguments::{Command, Payload, Serve};
use ociseed_registry::catalog::Catalog;
use ociseed_registry::http::{self, Server};
use ociseed_registry::index::Dialect;
use ociseed_registry::log;
use ociseed_registry::payload::{self, Chunks};
use ociseed_registry::store::Store;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

const DEFAULT_PORT: u16 = 5000;
/// Where Kubernetes looks for a container's last words.
const TERMINATION_LOG: &str = "/dev/termination-log";

fn main() -> ExitCode {
    signals::install();
    let print = |text: &str| drop(std::io::stdout().write_all(text.as_bytes()));
    match arguments::parse(std::env::args_os().skip(1), &|name| std::env::var_os(name)) {
        Ok(Command::Help) => print(arguments::HELP),
        Ok(Command::Version) => print(concat!("ociseed-injector ", env!("CARGO_PKG_VERSION"), "\n")),
        Ok(Command::Serve(options)) => {
            if let Err(cause) = serve(options) {
                report(&cause);
                return ExitCode::FAILURE;
            }
        }
        Err(cause) => {
            report(&format!("{cause}; see --help"));
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

fn report(error: &str) {
    let text = format!("error: {}", error.replace('\n', " "));
    log::line(&text);
    if let Ok(mut file) = std::fs::File::options().write(true).truncate(true).open(TERMINATION_LOG) {
        let _ = file.write_all(text.as_bytes());
    }
}

fn serve(options: Serve) -> Result<(), String> {
    let catalog = load(options.payload, options.probe).map_err(|cause| cause.to_string())?;
    let listener = match options.listen {
        Some(address) => http::listen(address).map_err(|cause| format!("cannot listen on {address}: {cause}")),
        None => http::listen_everywhere(DEFAULT_PORT)
            .map_err(|cause| format!("cannot listen on port {DEFAULT_PORT}: {cause}")),
    }?;
    let stopper = signals::stop_gracefully();
    if let Ok(address) = listener.local_addr() {
        log::line(&format!("serving {} repositories on {address}", catalog.names().count()));
    }
    Server { catalog, access_log: !options.quiet, stopper }
        .run(listener)
        .map_err(|cause| format!("cannot serve: {cause}"))
}

fn load(payload: Payload, with_probe: bool) -> ociseed_registry::Result<Catalog> {
    let (store, dialect) = match payload {
        Payload::Absent => (Store::default(), Dialect::Ociseed),
        Payload::Ours { chunks, data, sha256 } => {
            (payload::unpack(&Chunks::open(Arc::new(chunks), sha256)?, &data)?, Dialect::Ociseed)
        }
        Payload::Zarfs { chunks, data, sha256 } => {
            (payload::unpack(&Chunks::open_zarf(Arc::new(chunks), sha256)?, &data)?, Dialect::Zarf)
        }
    };
    Catalog::new(store, dialect, with_probe)
}
