//! What TLS costs a node's pull and an `up`, beside a release that has none.

use crate::cluster::{KUBELET_TICK, await_namespace};
use crate::measure::{Target, compare, image_of, medians, seconds, staggered_medians};
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::APP;
use ociseed_tests::process::Run;
use ociseed_tests::tools::command;
use std::process::Command;

/// Names another program than release 0.3.0 as the peer.
const PEER_VARIABLE: &str = "BENCH_PEER";

pub fn run() {
    let cluster = Testbed::cluster("bench", "--nodes 2");
    let peer = std::env::var(PEER_VARIABLE).unwrap_or("ociseed-0.3.0".into());
    let ours = |line: &str| cluster.ociseed(line);
    let theirs = |line: &str| {
        let mut program = cluster.aim(command(&peer));
        program.words(line);
        program
    };

    let small = image_of(20, 4, "");
    let up = |ociseed: &dyn Fn(&str) -> Command| {
        let taken = seconds(ociseed("up").arg(small.path()));
        ociseed("down").ok();
        await_namespace(&cluster);
        taken
    };
    let [with_tls, without] = staggered_medians(9, KUBELET_TICK, [&|| up(&ours), &|| up(&theirs)]);
    compare("`up`: time, 20 MiB", "s", with_tls, (&peer, without), with_tls / without, Target::None);

    for mib in [20, 500] {
        let layout = image_of(mib, 4, "");
        let flags = "--via stream --replicas 1 --node node1";
        ours(&format!("up {flags} --name ours --port 30050")).arg(layout.path()).ok();
        theirs(&format!("up {flags} --name theirs --port 30052")).arg(layout.path()).ok();
        let [with_tls, without] = medians(9, [&|| pull(&cluster, 30050), &|| pull(&cluster, 30052)]);
        let what = format!("A pull by containerd through a relay: time, {mib} MiB");
        compare(&what, "s", with_tls, (&peer, without), with_tls / without, Target::AtMost(1.15));
        ours("down --name ours").ok();
        theirs("down --name theirs").ok();
        await_namespace(&cluster);
    }
}

/// On the node that has no replica. The time includes unpacking. Without `--debug`, ctr ends only at a tick of its
/// progress display, which comes each 100 ms.
fn pull(cluster: &Testbed, port: u16) -> f64 {
    let image = format!("127.0.0.1:{port}/{APP}");
    let taken = seconds(&mut cluster.on("node2", &format!("ctr --debug -n bench images pull --plain-http {image}")));
    cluster.on("node2", &format!("ctr -n bench images rm --sync {image}")).ok();
    taken
}
