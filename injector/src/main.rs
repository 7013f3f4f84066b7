//! The injector: verifies a payload, unpacks it and serves it. In a cluster it does the same for the agent, and starts that.

mod agent;
mod arguments;
mod receive;
mod serve;

use arguments::Command;
use ociseed_injector::{ask, exit, signals, volume};
use ociseed_registry::fatal::Fatal;
use std::process::ExitCode;

fn main() -> ExitCode {
    signals::install();
    match arguments::parse(std::env::args_os().skip(1), &|name| std::env::var_os(name)) {
        Ok(command) => exit::with(run(command)),
        Err(cause) => exit::with_wrong_usage(&cause),
    }
}

fn run(command: Command) -> Result<(), Fatal> {
    match command {
        Command::Help => exit::print(arguments::HELP),
        Command::Version => exit::print(concat!("ociseed-injector ", env!("CARGO_PKG_VERSION"), "\n")),
        Command::Serve(options) => serve::run(options),
        Command::Agent(launch) => Err(agent::start(&launch)),
        Command::Sleep => loop {
            std::thread::park();
        },
        Command::Receive { socket } => Ok(receive::forward(&socket)?),
        Command::Clear { data, seed } => volume::clear(&data, seed.as_deref()),
        Command::Ask { seed, path } => exit::print(&ask::get(seed, &path)?),
    }
}
