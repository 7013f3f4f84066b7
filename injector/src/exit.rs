//! How a program says its last words, and ends.

use ociseed_registry::fatal::Fatal;
use ociseed_registry::log;
use std::io::Write;
use std::process::ExitCode;

/// Where Kubernetes looks for a container's last words.
const TERMINATION_LOG: &str = "/dev/termination-log";

pub fn with(outcome: Result<(), Fatal>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(fatal) => {
            report(&fatal);
            ExitCode::FAILURE
        }
    }
}

pub fn with_wrong_usage(cause: &str) -> ExitCode {
    report(&format!("{cause}; see --help").into());
    ExitCode::from(2)
}

pub fn print(text: &str) -> Result<(), Fatal> {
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
