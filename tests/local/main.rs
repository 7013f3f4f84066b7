//! End-to-end tests that need no Kubernetes.

mod agent;
mod agreement;
mod applications;
mod argo;
mod arguments;
mod bad_sources;
mod carried_charts;
mod charts;
mod choice;
mod clients;
mod damage;
mod declarations;
mod deltas;
mod endurance;
mod files;
mod flux;
mod gitops;
mod injector;
mod kubeconfigs;
mod lists;
mod names;
mod pack;
mod patches;
mod quirks;
mod real_tools;
mod released;
mod remote;
mod replicas;
mod signatures;
mod sources;
mod sticks;
mod tls;
mod versions;
mod workshop;

fn main() -> std::process::ExitCode {
    let trials = [
        endurance::all(),
        files::all(),
        applications::all(),
        declarations::all(),
        clients::all(),
        injector::all(),
        agent::all(),
        tls::all(),
        sources::all(),
        real_tools::all(),
        bad_sources::all(),
        names::all(),
        pack::all(),
        choice::all(),
        charts::all(),
        signatures::all(),
        damage::all(),
        agreement::all(),
        gitops::all(),
        flux::all(),
        argo::all(),
        carried_charts::all(),
        versions::all(),
        sticks::all(),
        deltas::all(),
        patches::all(),
        remote::all(),
        quirks::all(),
        lists::all(),
        kubeconfigs::all(),
        arguments::all(),
        released::all(),
        replicas::all(),
    ];
    ociseed_tests::suite::run(4, trials).exit_code()
}
