//! The injector beside one nginx worker and docker-registry, under wrk.

use crate::measure::{Target, compare, image_of, medians};
use ociseed_tests::docker_registry::{BASIC_AUTH, DockerRegistry};
use ociseed_tests::layout::{Layout, OCI_MANIFEST, digest};
use ociseed_tests::process::{Run, Running, eventually, free_port};
use ociseed_tests::server::{Server, serve_arguments};
use ociseed_tests::tools::{command, injector};
use serde_json::json;

const REPOSITORY: &str = "/v2/example.com/team/app";
const BLOB_MIB: usize = 16;

pub fn run() {
    let layout = image_of(BLOB_MIB, 1, "");
    // As in a cluster, each request is held against the rules of access.
    let access = layout.folder().join("access");
    std::fs::write(&access, format!("login {BASIC_AUTH}\n")).unwrap();
    let ours = Server::of(
        serve_arguments(&mut injector(), &layout.pack(), &layout.folder().join("data"))
            .args(["--quiet", "--access"])
            .arg(access),
    );
    let manifest = ours.get(&format!("{REPOSITORY}/manifests/1"));
    let blob = format!("blobs/{}", digest(&manifest.json()["layers"][0]));
    let (_nginx, nginx) =
        nginx(&layout, [("manifests/1", manifest.body), (&blob, ours.get(&format!("{REPOSITORY}/{blob}")).body)]);
    let registry = DockerRegistry::start(|_, config| config["log"]["accesslog"] = json!({"disabled": true}));
    layout.shell(&format!("$OCISEED push layout --plain-http --to {}", registry.address)).ok();

    for (what, path, connections, unit, each, target) in [
        ("Blobs, 1 connection", blob.as_str(), 1, "MiB/s", BLOB_MIB as f64, 1.0),
        ("Blobs, 16 connections", &blob, 16, "MiB/s", BLOB_MIB as f64, 1.0),
        ("Manifests, 64 connections", "manifests/1", 64, "a second", 1.0, 1.3),
    ] {
        let rate =
            |address: &str| requests_a_second(&format!("http://{address}{REPOSITORY}/{path}"), connections) * each;
        let [ours, nginx, registry] =
            medians(5, [&|| rate(&ours.address), &|| rate(&nginx), &|| rate(&registry.address)]);
        compare(what, unit, ours, ("nginx", nginx), ours / nginx, Target::AtLeast(target));
        compare(what, unit, ours, ("docker-registry", registry), ours / registry, Target::None);
    }
}

fn requests_a_second(url: &str, connections: usize) -> f64 {
    let report = command("wrk")
        .words(&format!("-t 1 -c {connections} -d 3s --timeout 9s {url} -H"))
        .arg(format!("Accept: {OCI_MANIFEST}"))
        .ok()
        .stdout;
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok()).unwrap()
}

/// It serves the same bytes at the same paths, as plain files.
fn nginx(layout: &Layout, files: [(&str, Vec<u8>); 2]) -> (Running, String) {
    let (address, folder) = (format!("127.0.0.1:{}", free_port()), layout.folder());
    for (name, content) in files {
        let path = folder.join(format!("www{REPOSITORY}/{name}"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temporary;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; sendfile on; tcp_nopush on; keepalive_requests 100000000; {temporary} server {{ listen {address}; root www; }} }}"
    );
    std::fs::write(folder.join("nginx.conf"), config).unwrap();
    let process = layout.shell("exec nginx -e stderr -p . -c nginx.conf").start();
    eventually("nginx to listen", || std::net::TcpStream::connect(&address).ok());
    (process, address)
}
