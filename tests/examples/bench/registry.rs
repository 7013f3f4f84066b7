//! A replica beside one nginx worker and docker-registry, under wrk.

use crate::measure::{Target, compare, image_of, medians, peak_memory, state};
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{Layout, OCI_MANIFEST, digest};
use ociseed_tests::process::{Run, Running, eventually, free_port};
use ociseed_tests::secrets;
use ociseed_tests::server::{Server, serve_arguments};
use ociseed_tests::tools::{agent, command};
use serde_json::json;
use std::process::Command;

const REPOSITORY: &str = "/v2/example.com/team/app";
const BLOB_MIB: usize = 16;

pub fn run() {
    let layout = image_of(BLOB_MIB, 1, "");
    // As in a cluster, each request is held against the rules of access.
    secrets::make(layout.folder());
    let mut replica = agent();
    serve_arguments(&mut replica, &layout.pack(), &layout.folder().join("data"));
    let mut ours = Server::of(replica.words("--quiet --access rules --key replica.pem").current_dir(layout.folder()));
    let manifest = ours.get(&format!("{REPOSITORY}/manifests/1"));
    let blob = format!("blobs/{}", digest(&manifest.json()["layers"][0]));
    let nginx =
        nginx(&layout, [("manifests/1", manifest.body), (&blob, ours.get(&format!("{REPOSITORY}/{blob}")).body)]);
    let registry = DockerRegistry::start(|_, config| config["log"]["accesslog"] = json!({"disabled": true}));
    layout.shell(&format!("$OCISEED push layout --plain-http --to {}", registry.address)).ok();

    for (what, path, connections, unit, each, target) in [
        ("Blobs, 1 connection", blob.as_str(), 1, "MiB/s", BLOB_MIB as f64, 1.0),
        ("Blobs, 16 connections", &blob, 16, "MiB/s", BLOB_MIB as f64, 1.5),
        ("Manifests, 64 connections", "manifests/1", 64, "a second", 1.0, 1.5),
    ] {
        let rate = |scheme: &str, address: &str| {
            requests_a_second(&format!("{scheme}://{address}{REPOSITORY}/{path}"), connections) * each
        };
        let [plain, plain_nginx, registry, tls, tls_nginx] = medians(
            5,
            [
                &|| rate("http", &ours.address),
                &|| rate("http", &nginx.plain),
                &|| rate("http", &registry.address),
                &|| rate("https", &ours.address),
                &|| rate("https", &nginx.tls),
            ],
        );
        compare(what, unit, plain, ("nginx", plain_nginx), plain / plain_nginx, Target::AtLeast(target));
        compare(what, unit, plain, ("docker-registry", registry), plain / registry, Target::None);
        compare(&format!("{what}, TLS"), unit, tls, ("nginx", tls_nginx), tls / tls_nginx, Target::AtLeast(target));
    }

    let peak = memory_under_load(&mut ours.process, &format!("https://{}{REPOSITORY}/{blob}", ours.address), 1000);
    state("A replica's anonymous memory, 1,000 downloads at once by TLS", "MiB", peak, Target::AtMost(64.0));
    let address = format!("127.0.0.1:{}", free_port());
    let arguments = format!("relay {address} {} --access rules", ours.address.replace(':', " "));
    let mut relay = agent().words(&arguments).current_dir(layout.folder()).start();
    relay.after("relaying");
    let peak = memory_under_load(&mut relay, &format!("http://{address}{REPOSITORY}/{blob}"), 200);
    state("A relay's anonymous memory, 200 downloads at once, which is its limit", "MiB", peak, Target::AtMost(16.0));
}

fn wrk(url: &str, connections: usize) -> Command {
    let mut wrk = command("wrk");
    wrk.words(&format!("-t 1 -c {connections} -d 3s --timeout 9s {url} -H")).arg(format!("Accept: {OCI_MANIFEST}"));
    wrk
}

fn requests_a_second(url: &str, connections: usize) -> f64 {
    let report = wrk(url, connections).ok().stdout;
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok()).unwrap()
}

fn memory_under_load(server: &mut Running, url: &str, connections: usize) -> f64 {
    let mut load = wrk(url, connections);
    let load = std::thread::spawn(move || load.ok());
    let peak = peak_memory(server, || load.is_finished());
    let report = load.join().unwrap().stdout;
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    peak
}

struct Nginx {
    plain: String,
    tls: String,
    _process: Running,
}

/// It serves the same bytes at the same paths, as plain files, and has the same key.
fn nginx(layout: &Layout, files: [(&str, Vec<u8>); 2]) -> Nginx {
    let folder = layout.folder();
    let [plain, tls] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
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
         http {{ access_log off; sendfile on; tcp_nopush on; keepalive_requests 100000000; {temporary}
           ssl_protocols TLSv1.3; ssl_certificate server.crt; ssl_certificate_key server.key;
           server {{ listen {plain}; listen {tls} ssl; root www; }} }}"
    );
    std::fs::write(folder.join("nginx.conf"), config).unwrap();
    let process = layout.shell("exec nginx -e stderr -p . -c nginx.conf").start();
    eventually("nginx to listen", || std::net::TcpStream::connect(&tls).ok());
    Nginx { plain, tls, _process: process }
}
