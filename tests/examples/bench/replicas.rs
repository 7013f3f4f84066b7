//! How a `load` spreads over the nodes' links, and what refilling costs a replica.

use crate::measure::{MIB, Target, compare, image_of, peak_memory, state};
use ociseed_registry::digest::Digest;
use ociseed_registry::http::INDEX_PATH;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{Layout, OCI_MANIFEST};
use ociseed_tests::process::Run;
use ociseed_tests::replica::Replica;
use ociseed_tests::server::Server;
use serde_json::json;
use std::time::Instant;

const PAYLOAD_MIB: usize = 80;
const SHAPE: &str = "tc qdisc replace dev eth0 root tbf rate 100mbit burst 256k latency 200ms";
const FORGET: &str = "ctr -n k8s.io images rm --sync $(ctr -n k8s.io images ls | grep $(ctr -n k8s.io images ls | awk '/team.app:/ {print $3}') | cut -d' ' -f1)";

pub fn fan_out() {
    let (cluster, layout) = (Testbed::cluster("bench", "--nodes 4"), image_of(PAYLOAD_MIB, 16, ""));
    for (count, target) in [(4, Target::None), (8, Target::None), (12, Target::AtMost(5.5))] {
        for number in (count - 3..=count).filter(|number| *number > 4) {
            cluster.control().words(&format!("join {number}")).ok();
        }
        let on_each = |script: &str| {
            Vec::from_iter((1..=count).map(|number| cluster.on(&format!("node{number}"), script).ok().stdout))
        };
        on_each(SHAPE);
        let sent = || {
            let bytes = |link: String| {
                serde_json::from_str::<serde_json::Value>(&link).unwrap()[0]["stats64"]["tx"]["bytes"].as_f64().unwrap()
            };
            Vec::from_iter(on_each("ip -json -stats link show eth0").into_iter().map(bytes))
        };
        let copies = |flags: &str| {
            let before = sent();
            cluster.ociseed(&format!("load {} {flags}", layout.path().display())).ok();
            let most = sent().iter().zip(before).map(|(now, before)| now - before).fold(0.0, f64::max);
            on_each(FORGET);
            most / (PAYLOAD_MIB * MIB) as f64
        };
        let (spread, single) = (copies(""), copies("--replicas 1"));
        state(&format!("`load`, {count} nodes: copies that the busiest node sends"), "", spread, target);
        compare(
            &format!("The same, {count} nodes"),
            "",
            spread,
            ("one replica", single),
            spread / single,
            Target::None,
        );
    }
}

pub fn refill() {
    let mut many = Layout::default();
    for image in 0..1000 {
        let layers = Vec::from_iter(
            (0..40).map(|layer| many.blob("application/octet-stream", format!("{image} {layer}").as_bytes())),
        );
        let manifest = json!({"config": many.blob("application/vnd.oci.empty.v1+json", b"{}"), "layers": layers});
        many.name(&many.document(OCI_MANIFEST, manifest), &format!("a.io/image-{image}:1"));
    }
    for (what, layout, target) in
        [("10 GiB", image_of(10 << 10, 40, ""), Target::AtMost(16.0)), ("41,000 blobs", many, Target::None)]
    {
        let (peer, mut replica) = (Server::cli([layout.path()]), Replica::start());
        replica.tell(1, &Digest::of(&peer.get(INDEX_PATH).body), &peer);
        let index = replica.data().join("generation");
        let peak = peak_memory(&mut replica.server.process, || index.exists());
        replica.await_ready();
        state(&format!("Refilling {what}: anonymous memory"), "MiB", peak, target);

        let (folder, start) = (replica.stop(), Instant::now());
        let replica = Replica::start_in(folder);
        replica.await_ready();
        state(
            &format!("A replica with {what}: time from a restart until it serves"),
            "s",
            start.elapsed().as_secs_f64(),
            Target::AtMost(5.0),
        );
    }
}
