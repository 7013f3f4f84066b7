//! `make demo`: builds a small image, seeds a local test cluster with it, runs it there, and cleans up.

use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tools::{Need, ociseed};
use std::process::Command;

fn main() {
    match Need::Testbed.unmet() {
        None => with_a_cluster(),
        Some(reason) => {
            println!("No test cluster can start here, since {reason}. This shows pack, serve and pull instead.");
            without_a_cluster();
        }
    }
}

/// Prints the command as a user would type it, and runs it.
fn show(layout: &Layout, mut command: Command) {
    let program = std::path::Path::new(command.get_program()).file_name().unwrap();
    let words: Vec<_> = [program].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    println!("\n$ {}", words.join(" "));
    assert!(command.current_dir(layout.folder()).status().unwrap().success());
}

fn with_a_cluster() {
    println!("Building app.tar, and starting a cluster of two nodes that hold only the pause image.");
    let (layout, _) = Layout::of_app(APP, "Hello from a cluster that has no registry.", 4 << 20);
    layout.shell("tar -C layout -cf app.tar .").ok();
    let cluster = Testbed::cluster("demo", "--nodes 2");
    show(&layout, cluster.ociseed("up app.tar"));
    show(&layout, cluster.kubectl(&format!("run app --restart Never --image 127.0.0.1:30050/{APP}")));
    cluster.kubectl("wait pod/app --for jsonpath={.status.phase}=Succeeded --timeout 2m").ok();
    for command in [
        cluster.kubectl("logs app"),
        cluster.kubectl("delete pod app"),
        cluster.ociseed("status"),
        cluster.ociseed("down"),
    ] {
        show(&layout, command);
    }
    println!("\nStopping the cluster.");
}

fn without_a_cluster() {
    let (layout, image) = Layout::of_data(APP, 4 << 20);
    let mut pack = ociseed();
    pack.words("pack layout --to payload");
    show(&layout, pack);
    println!("\n$ ociseed serve payload &");
    let server = Server::cli([layout.folder().join("payload")]);
    let mut pull = ociseed();
    pull.words(&format!("inspect docker://{}/{APP} --plain-http", server.address));
    show(&layout, pull);
    assert_eq!(server.digest("team/app", "1").as_deref(), Some(digest(&image)));
    println!("\nThe image was pulled back with the digest that it went in with.");
}
