//! `make demo`: applies two versions of a small application to a local test cluster, goes back, and cleans up.

use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tools::{Need, ociseed};
use ociseed_tests::vendor::{STABLE, Vendor};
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
    println!("Starting a cluster of two nodes that hold only the pause image.");
    let cluster = Testbed::cluster("demo", "--nodes 2");
    let mut vendor = Vendor::new(&["cosign"]);
    let at_the_site = |vendor: &Vendor, line: &str| {
        println!("\n$ {line}");
        assert!(cluster.aim(vendor.shell(line)).status().unwrap().success());
    };
    let logs = "kubectl -n shop logs deployment/shop";
    for (version, since, flags) in
        [("1.0.0", "", " --signed-by cosign.pub --site demo"), ("1.1.0", "--since usb/sites", "")]
    {
        println!("\nOn the connected side: packing and signing shop {version}.");
        vendor.publish(&[(STABLE, &format!("Hello from shop {version}, in a cluster that has no registry."))]);
        let declaration = format!("{{name: shop, version: {version}, install: [{{from: ./shop, namespace: shop}}]}}");
        vendor.pack(&declaration, &format!("{since} --sign-key cosign.key --to usb/seed")).exits(0);
        at_the_site(&vendor, &format!("ociseed apply usb/seed{flags}"));
        at_the_site(&vendor, logs);
    }
    for line in ["ociseed rollback shop", logs, "ociseed history", "ociseed status", "ociseed down --yes"] {
        at_the_site(&vendor, line);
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
