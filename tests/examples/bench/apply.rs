//! `apply`, beside the separate commands that do the same.

use crate::measure::{MIB, Target, compare, median, pause_before, seconds, state};
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::noise;
use ociseed_tests::process::Run;
use ociseed_tests::tools::{HOST_ARCH, hello_program};
use ociseed_tests::vendor::{STABLE, Vendor};
use std::time::Duration;

const ROUNDS: usize = 9;
const IMAGES: u64 = 5;
const MONTHS: [&str; 3] = ["first, 200 MiB", "update of one layer", "update that also removes a version"];
const HELM: &str = "helm upgrade --install shop app/shop-1.0.0.tgz --values app/shop/values.yaml -n shop --create-namespace \
    --wait --history-max 2 --post-renderer ociseed --post-renderer-args --pin --post-renderer-args";

/// Each month changes one layer, of 1 MiB, in one of five images.
fn pack_the_sticks() -> Vendor {
    let mut vendor = Vendor::new(&["ours"]);
    let mut names = vec![STABLE.to_owned()];
    names.extend((1..IMAGES).map(|number| format!("example.com/team/sidecar:{number}")));
    vendor.write("values.yaml", &format!("sidecars: {:?}", &names[1..]));
    for month in 0..MONTHS.len() {
        let layout = &mut vendor.layout;
        layout.clear();
        for (number, name) in (0..).zip(&names) {
            let version = if number == 0 { 100 + month as u64 } else { 10 + number };
            let layers = [
                layout.layer(&[("ballast", &noise(number, 39 * MIB))]),
                layout.layer(&[("hello", hello_program())]),
                layout.layer(&[("message", b"hello"), ("data", &noise(version, MIB))]),
            ];
            layout.name(&layout.image(HOST_ARCH, &layers), name);
        }
        let entry = "{from: ./shop, values: [values.yaml], namespace: shop}";
        let declaration =
            format!("{{name: shop, version: 1.{month}.0, install: [{entry}], files: [{{from: values.yaml}}]}}");
        let since = if month == 0 { String::new() } else { format!("--since month-{}", month - 1) };
        vendor.pack(&declaration, &format!("{since} --sign-key ours.key --to month-{month}")).exits(0);
    }
    vendor.shell("ociseed helm-plugin --to plugin; helm plugin install plugin").ok();
    vendor
}

pub fn run() {
    let vendor = pack_the_sticks();
    let cluster = Testbed::cluster("bench", "--nodes 2");
    let timed = |script: &str| seconds(&mut cluster.aim(vendor.shell(script)));
    // A kubelet looks at its containers once a second, so the rounds start at moments spread evenly over that second.
    let get_ready = |round: usize| pause_before(round, ROUNDS, Duration::from_secs(1));
    let clear = || {
        cluster
            .aim(vendor.shell("kubectl delete namespace shop --wait=false; ociseed down --yes; rm -rf app sites"))
            .ok();
        cluster.kubectl("wait --for delete namespace/shop namespace/ociseed").ok();
    };

    let mut ours = MONTHS.map(|_| Vec::new());
    let mut separate = MONTHS.map(|_| Vec::new());
    let mut helm = MONTHS.map(|_| Vec::new());
    // The first round is not counted, since the nodes have pulled no layer before it.
    for round in 0..=ROUNDS {
        for (month, times) in ours.iter_mut().enumerate() {
            get_ready(round);
            times.push(timed(&format!("ociseed apply month-{month} --signed-by ours.pub")));
        }
        clear();
        for month in 0..MONTHS.len() {
            let verb = if month == 0 { "up" } else { "add" };
            let stick = format!("month-{month} --signed-by ours.pub");
            get_ready(round);
            let before = timed(&format!("ociseed {verb} {stick}; ociseed extract {stick} --to app"));
            let of_helm = timed(&format!("{HELM} month-{month}"));
            let prune = if month == 2 { "ociseed prune --yes;" } else { "" };
            let after = timed(&format!("{prune} ociseed inspect seed://seed --inventory site.txt"));
            separate[month].push(before + of_helm + after);
            helm[month].push(of_helm);
        }
        clear();
    }
    for (month, name) in MONTHS.iter().enumerate() {
        let [ours, separate, helm] = [&ours, &separate, &helm].map(|times| median(times[month][1..].to_vec()));
        let peer = ("the separate commands", separate);
        compare(&format!("`apply`: time, {name}"), "s", ours, peer, ours / separate, Target::AtMost(1.0));
        if month > 0 {
            state(&format!("The same, on top of Helm's {helm:.2} s"), "s", ours - helm, Target::AtMost(3.0));
        }
    }
}
