//! How long the injector takes to verify and unpack, and the memory that it needs.

use crate::measure::{Target, compare, image_of, medians, peak_memory, seconds, state};
use ociseed_tests::http::{self, Response};
use ociseed_tests::layout::{Layout, digest, scratch};
use ociseed_tests::process::{Run, Running, free_port};
use ociseed_tests::tools::{HOST_ARCH, injector};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

pub fn run() {
    let [small, medium] = [20, 200].map(|mib| packed(image_of(mib, 10, "")));
    medium.shell("cat payload/chunk-* >joined").ok();
    let openssl = || seconds(&mut medium.shell("exec openssl dgst -sha256 joined"));
    let [tenth, ours, openssl] = medians(9, [&|| start_time(&small), &|| start_time(&medium), &openssl]);
    compare(
        "Start, 200 MiB of compressed layers",
        "s",
        ours,
        ("openssl", openssl),
        ours / openssl,
        Target::AtMost(3.5),
    );
    compare("Start, ten times the payload", "s", ours, ("20 MiB", tenth), ours / tenth, Target::AtMost(12.0));

    let [hundred, thousand] = [100, 1000].map(|count| {
        let mut layout = Layout::default();
        (0..count).for_each(|number| {
            layout.name(&layout.data_image(HOST_ARCH, number, 10_000), &format!("a.io/image-{number}:1"))
        });
        packed(layout)
    });
    let [tenth, ours] = medians(9, [&|| start_time(&hundred), &|| start_time(&thousand)]);
    compare("Start, 1,000 images", "s", ours, ("100 images", tenth), ours / tenth, Target::AtMost(12.0));
    state(
        "Anonymous memory, 1 GiB, through 100 pulls at once",
        "MiB",
        memory(&packed(image_of(1024, 16, ""))),
        Target::AtMost(16.0),
    );
}

fn packed(layout: Layout) -> Layout {
    layout.pack();
    layout
}

fn launch(layout: &Layout, data: &Path) -> (Running, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let mut injector = injector();
    injector
        .words(&format!("serve --quiet --listen {address} --chunks"))
        .arg(layout.folder().join("payload"))
        .arg("--data")
        .arg(data);
    (injector.start(), address)
}

/// Waits for the seed to listen.
fn get(address: &str, path: &str) -> Response {
    let start = Instant::now();
    while TcpStream::connect(address).is_err() {
        assert!(start.elapsed().as_secs() < 120, "the injector does not listen");
        std::thread::sleep(Duration::from_millis(1));
    }
    let response = http::exchange(address, http::request_text("GET", path, &[]).as_bytes());
    assert_eq!(response.status, 200);
    response
}

fn start_time(layout: &Layout) -> f64 {
    let (data, start) = (scratch(), Instant::now());
    let (_process, address) = launch(layout, data.path());
    get(&address, "/v2/");
    start.elapsed().as_secs_f64()
}

fn memory(layout: &Layout) -> f64 {
    let data = scratch();
    let (mut process, address) = launch(layout, data.path());
    let pulls = std::thread::spawn(move || {
        let manifest = get(&address, "/v2/team/app/manifests/1").json();
        let open = |number: usize| {
            let layer = &manifest["layers"][number % 16];
            let request = http::request_text("GET", &format!("/v2/team/app/blobs/{}", digest(layer)), &[]);
            (http::connect(&address, request.as_bytes()), layer["size"].as_u64().unwrap())
        };
        std::thread::scope(|scope| {
            for (mut connection, size) in (0..100).map(open).collect::<Vec<_>>() {
                scope.spawn(move || {
                    Response::read_head(&mut connection);
                    assert_eq!(std::io::copy(&mut connection, &mut std::io::sink()).unwrap(), size);
                });
            }
        });
    });
    let peak = peak_memory(&mut process, || pulls.is_finished());
    pulls.join().unwrap();
    peak
}
