//! The commands that need no cluster, on small and large inputs, each beside a floor or a peer.

use crate::measure::{MIB, Target, compare, image_of, many_images, medians, seconds};
use ociseed_tests::layout::{Layout, noise};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use std::fmt::Write;
use std::fs;
use std::time::Instant;

const ROUNDS: usize = 5;
const HASH: &str = "cat payload/chunk-* | openssl dgst -sha256";

pub fn run() {
    payload("1 MiB", &image_of(1, 1, ""));
    payload("1 GiB", &image_of(1024, 8, ""));
    payload("10,000 images", &many_images(10_000));
    extract("a file of 1 MiB", 1, MIB);
    extract("a file of 1 GiB", 1, 1024 * MIB);
    extract("10,000 files of 4 KiB", 10_000, 4096);
    manifests("1 Deployment", 1);
    manifests("10,000 Deployments", 10_000);
}

fn row(measure: &str, peer: &str, [ours, theirs]: [f64; 2]) {
    compare(measure, "s", ours, (peer, theirs), ours / theirs, Target::None);
}

fn payload(what: &str, layout: &Layout) {
    let payload = layout.pack();
    let hash = || seconds(&mut layout.shell(HASH));
    let inspect = || seconds(&mut layout.shell("exec $OCISEED inspect payload"));
    let serve = || {
        let start = Instant::now();
        let server = Server::cli([&payload]);
        assert_eq!(server.get("/v2/").status, 200);
        start.elapsed().as_secs_f64()
    };
    let [inspect, serve, hash] = medians(ROUNDS, [&inspect, &serve, &hash]);
    row(&format!("`inspect`, {what}"), "one sha256 pass", [inspect, hash]);
    row(&format!("`serve`, until it answers, {what}"), "one sha256 pass", [serve, hash]);
}

fn extract(what: &str, count: u64, size: usize) {
    let layout = Layout::default();
    fs::create_dir(layout.folder().join("files")).unwrap();
    for number in 0..count {
        fs::write(layout.folder().join(format!("files/{number}")), noise(number, size)).unwrap();
    }
    layout.shell("$OCISEED pack --file files --to payload").ok();
    let timed = |script: &str| {
        layout.shell("rm -rf out; sync").ok();
        seconds(&mut layout.shell(script))
    };
    let times = medians(
        ROUNDS,
        [&|| timed("exec $OCISEED extract payload --to out"), &|| timed("cp -r files out; sync -f out")],
    );
    row(&format!("`extract`, {what}"), "cp and sync", times);
}

fn manifests(what: &str, count: usize) {
    let mut text = String::new();
    for number in 0..count {
        let deployment = format!(
            "apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-{number}
  labels: {{app: app-{number}}}
spec:
  selector:
    matchLabels: {{app: app-{number}}}
  template:
    metadata:
      labels: {{app: app-{number}}}
    spec:
      containers:
        - name: app
          image: example.com/team/app-{number}:1.{number}
          args: [--port, '8080']
          env:
            - {{name: MODE, value: production}}
          resources:
            limits: {{memory: 64Mi}}"
        );
        writeln!(text, "---\n{deployment}").unwrap();
    }
    let layout = Layout::default();
    fs::write(layout.folder().join("all.yaml"), text).unwrap();
    let timed = |script: &str| seconds(&mut layout.shell(script));
    let [images, rewrite, kubectl] = medians(
        ROUNDS,
        [
            &|| timed("exec $OCISEED images all.yaml >images.txt"),
            &|| timed("exec $OCISEED rewrite all.yaml --registry 127.0.0.1:30050 >rewritten.yaml"),
            &|| timed("exec kubectl set image --local -f all.yaml app=other -o yaml >set.yaml"),
        ],
    );
    row(&format!("`images`, {what}"), "kubectl set image --local", [images, kubectl]);
    row(&format!("`rewrite`, {what}"), "kubectl set image --local", [rewrite, kubectl]);
}
