//! End-to-end tests on real clusters. Each ends by showing that no object is left.

mod access;
mod admission;
mod applications;
mod changes;
mod damage;
mod distributions;
mod drift;
mod exposures;
mod faults;
mod guide;
mod kubeconfig;
mod kubelet;
mod lasting;
mod lifecycle;
mod limits;
mod load;
mod losses;
mod matrix;
mod mirror;
mod nodes;
mod preflight;
mod recovery;
mod released;
mod replacement;
mod replicas;
mod safeguards;
mod site;
mod storage;
mod stream;
mod survival;
mod terminal;
mod tls;
mod unattended;

fn main() -> std::process::ExitCode {
    let trials = [
        applications::all(),
        matrix::all(),
        unattended::all(),
        survival::all(),
        storage::all(),
        lasting::all(),
        access::all(),
        tls::all(),
        damage::all(),
        safeguards::all(),
        recovery::all(),
        losses::all(),
        distributions::all(),
        kubelet::all(),
        mirror::all(),
        load::all(),
        exposures::all(),
        nodes::all(),
        guide::all(),
        released::all(),
        replacement::all(),
        changes::all(),
        drift::all(),
        replicas::all(),
        kubeconfig::all(),
        lifecycle::all(),
        faults::all(),
        preflight::all(),
        admission::all(),
        limits::all(),
        stream::all(),
        terminal::all(),
    ];
    let conclusion = ociseed_tests::suite::run(4, trials);
    site::stop_shared_cluster();
    ociseed_tests::pool::stop();
    conclusion.exit_code()
}
