//! `ociseed bootstrap`, and the script that it writes.

mod host;
mod output;
mod script;

/// Every kind of character that means something to a shell, systemd, YAML or MIME.
const AWKWARD: &str = "a b'c\"d $(touch pwned) `id` ${HOME} %h \\n # *\n--: ä\n";

fn main() -> std::process::ExitCode {
    ociseed_tests::suite::run(4, [host::all(), script::all(), output::all()]).exit_code()
}
