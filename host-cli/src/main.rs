//! ociseed puts container images into a Kubernetes cluster that has no registry.
//!
//! This crate holds the arguments (`cli`), and the questions and the output (`commands`). The libraries in `crates/` do the work.
//! Start with `commands::run`. `CONTRIBUTING.md` has the map.

// These keep the code plain.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::from_iter_instead_of_collect,
    clippy::needless_for_each,
    clippy::struct_excessive_bools,
    clippy::too_many_lines
)]

mod cli;
mod commands;

use commands::Terminal;
use ociseed_base::{Interrupted, WrongCall};
use ociseed_net::tls;
use std::process::ExitCode;

/// With thousands of images, the C library's allocator takes a fifth of a command's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = cli::parse();
    let _ = tls::provider().as_ref().clone().install_default();
    #[cfg(target_os = "linux")]
    // SAFETY: no other thread has been started.
    let _authorities = unsafe { tls::stand_in_for_absent_authorities() };
    let terminal = Terminal::new(&cli.output);

    let Err(error) = run(cli.command, &terminal) else {
        terminal.finish();
        return ExitCode::SUCCESS;
    };
    terminal.error(&error);
    if error.is::<Interrupted>() {
        Interrupted::EXIT_STATUS.into()
    } else if error.is::<WrongCall>() {
        ExitCode::from(2)
    } else {
        ExitCode::FAILURE
    }
}

fn run(command: cli::Command, terminal: &Terminal) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(commands::run(command, terminal));
    if outcome.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
        // A thread that was abandoned may be in a download, and would panic if the runtime's timers went away.
        std::mem::forget(runtime);
    } else {
        // A thread may still be waiting for standard input.
        runtime.shutdown_background();
    }
    outcome?;
    terminal.require_nothing_left_out()
}
