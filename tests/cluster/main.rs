//! End-to-end tests on real clusters. Each ends by showing that no object is left.

mod exposures;
mod faults;
mod lifecycle;
mod nodes;
mod preflight;
mod site;
mod stream;

fn main() -> std::process::ExitCode {
    let trials = [exposures::all(), nodes::all(), lifecycle::all(), faults::all(), preflight::all(), stream::all()];
    let conclusion = ociseed_tests::suite::run(4, trials);
    site::stop_shared_cluster();
    conclusion.exit_code()
}
