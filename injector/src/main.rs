//! The injector: verifies a payload, unpacks it and serves it. Runs as PID 1 in an image that has nothing for it.

mod access;
mod arguments;
mod ask;
mod content;
mod follow;
mod mirror;
mod pump;
mod relay;
mod scrub;
mod serve;
mod signals;
mod stream;
mod volume;

use arguments::Command;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::log;
use std::io::Write;
use std::process::ExitCode;

/// Where Kubernetes looks for a container's last words.
const TERMINATION_LOG: &str = "/dev/termination-log";

fn main() -> ExitCode {
    signals::install();
    let outcome = match arguments::parse(std::env::args_os().skip(1), &|name| std::env::var_os(name)) {
        Ok(Command::Help) => print(arguments::HELP),
        Ok(Command::Version) => print(concat!("ociseed-injector ", env!("CARGO_PKG_VERSION"), "\n")),
        Ok(Command::Serve(options)) => serve::run(options),
        Ok(Command::Relay { listen, seeds, access }) => relay::run(listen, seeds, access),
        Ok(Command::Sleep) => loop {
            std::thread::park();
        },
        Ok(Command::Receive { socket }) => stream::forward(&socket).map_err(Fatal::from),
        Ok(Command::Clear { data, seed }) => volume::clear(&data, seed.as_deref()),
        Ok(Command::Mirror(request)) => mirror::run(&request),
        Ok(Command::Join(request)) => {
            request.mirror.iter().for_each(|mirror| ask::await_seed(mirror.address));
            mirror::run(&request)
        }
        Ok(Command::Ask { seed, path }) => ask::get(seed, &path).map_err(Fatal::from).and_then(|body| print(&body)),
        Err(cause) => {
            report(&format!("{cause}; see --help").into());
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(report).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn print(text: &str) -> Result<(), Fatal> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => Err(cause.to_string().into()),
        _ => Ok(()),
    }
}

fn report(fatal: &Fatal) {
    let text = fatal.to_string();
    log::line(&text);
    if let Ok(mut file) = std::fs::File::options().write(true).truncate(true).open(TERMINATION_LOG) {
        let _ = file.write_all(text.as_bytes());
    }
}
