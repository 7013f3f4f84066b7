//! The agent: the program of a seed that stays. It is a replica, a relay, or the editor of a node's registry files.
//!
//! The injector starts it, and only the CLI and its scripts give it arguments.

mod access;
mod arguments;
mod http_client;
mod mirror;
mod relay;
mod replica;
mod threads;
mod tls;

use arguments::Command;
use ociseed_injector::{ask, exit, signals};
use ociseed_registry::fatal::Fatal;
use std::process::ExitCode;

/// musl's allocator gives each TLS record's buffer back to the kernel, which costs more than encrypting it. mimalloc would need a C
/// library for each architecture.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> ExitCode {
    signals::install();
    match arguments::parse(std::env::args_os().skip(1)) {
        Ok(command) => exit::with(run(command)),
        Err(cause) => exit::with_wrong_usage(&cause),
    }
}

fn run(command: Command) -> Result<(), Fatal> {
    match command {
        Command::Help => exit::print("A part of ociseed, which starts it. Its arguments are internal.\n"),
        Command::Version => exit::print(concat!("ociseed-agent ", env!("CARGO_PKG_VERSION"), "\n")),
        Command::Serve(options) => replica::run(options),
        Command::Relay(options) => relay::run(options),
        Command::Mirror(request) => mirror::run(&request),
        Command::Join(request) => {
            if let Some(mirror) = &request.mirror {
                ask::await_seed(mirror.address);
            }
            mirror::run(&request)
        }
    }
}
