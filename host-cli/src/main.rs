//! ociseed puts container images into a Kubernetes cluster that has no registry.
//!
//! Data flows one way: `sources` give `images`, `pack` gives a payload, and `cluster` or `remote` deliver it.
//! Only `commands` print. `CONTRIBUTING.md` has the map.

mod artifacts;
mod bootstrap;
mod cache;
mod cli;
mod cluster;
mod commands;
mod compression;
mod declaration;
mod events;
mod extent;
mod images;
mod injectors;
mod interrupt;
mod lfs;
mod loopback;
mod manifests;
mod pack;
mod patches;
mod private_socket;
mod problem;
mod remote;
mod runtime;
mod signatures;
mod sources;
mod spool;
mod staging;
#[cfg(test)]
mod tests;
mod tls;
mod yaml;

use commands::Terminal;
use interrupt::Interrupted;
use problem::WrongCall;
use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::parse();
    let _ = tls::provider().as_ref().clone().install_default();
    #[cfg(target_os = "linux")]
    // SAFETY: no other thread has been started.
    let _authorities = unsafe { tls::stand_in_for_absent_authorities() };
    let terminal = Terminal::new(&cli.output);

    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(commands::run(cli.command, &terminal));
        if outcome.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
            // A thread that was abandoned may be in a download, and would panic if the runtime's timers went away.
            std::mem::forget(runtime);
        } else {
            // A thread may still be waiting for standard input.
            runtime.shutdown_background();
        }
        outcome
    });
    let Err(error) = outcome.and_then(|()| terminal.require_nothing_left_out()) else {
        terminal.finish();
        return ExitCode::SUCCESS;
    };
    terminal.error(&error);
    match error {
        _ if error.is::<Interrupted>() => Interrupted::EXIT_STATUS.into(),
        _ if error.is::<WrongCall>() => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}
