//! `up` and `load` on the testbed.

use crate::baseline;
use crate::measure::{MIB, Target, compare, image_of, median, medians, peak_memory, seconds, staggered_medians, state};
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::Run;
use serde_json::json;
use std::cell::{Cell, RefCell};
use std::process::Command;
use std::time::Duration;

/// How often a kubelet asks its runtime what has changed.
pub const KUBELET_TICK: Duration = Duration::from_secs(1);

fn ociseed(cluster: &Testbed, command: &str, layout: &Layout) -> Command {
    cluster.ociseed(&format!("{command} {} -n default", layout.path().display()))
}

/// `down` does not wait for Kubernetes to delete the namespace, and the next `up` would.
pub fn await_namespace(cluster: &Testbed) {
    cluster.kubectl("wait --for delete namespace/ociseed").ok();
}

pub fn up() {
    let cluster = Testbed::cluster("bench", "--nodes 2");
    let downs = RefCell::new(Vec::new());
    // With no flags, so the run makes its own namespace and proves the seed.
    let as_typed = |layout: &Layout| {
        let taken = seconds(&mut cluster.ociseed(&format!("up {}", layout.path().display())));
        downs.borrow_mut().push(seconds(&mut cluster.ociseed("down")));
        await_namespace(&cluster);
        taken
    };
    for (mib, rounds, target) in [(20, 15, 2.5), (100, 3, 9.0)] {
        let layout = image_of(mib, 4, "");
        let slowest = Cell::new(0.0f64);
        let ours = || {
            let taken = as_typed(&layout);
            slowest.update(|slowest| slowest.max(taken));
            taken
        };
        let [ours, theirs] = staggered_medians(rounds, KUBELET_TICK, [&ours, &|| baseline::seconds(&cluster, &layout)]);
        compare(
            &format!("`up`: speed, {mib} MiB"),
            "s",
            ours,
            ("Zarf's procedure", theirs),
            theirs / ours,
            Target::AtLeast(target),
        );
        if rounds == 15 {
            let slowest = slowest.get();
            compare(
                "The slowest of those",
                "s",
                slowest,
                ("its median", theirs),
                theirs / slowest,
                Target::AtLeast(2.0),
            );
        }
    }
    state("`down` after those: time", "s", median(downs.take()), Target::None);

    let layout = image_of(1024, 8, "first");
    start_sink(&cluster);
    let pipe = || {
        seconds(
            &mut cluster
                .aim(layout.shell("kubectl exec -i sink -- /usr/bin/wc -c <joined | grep -x $(stat -c %s joined)")),
        )
    };
    layout.shell("cat layout/blobs/*/* >joined").ok();
    let [ours, theirs] = medians(3, [&|| as_typed(&layout), &pipe]);
    compare("`up`: time, 1 GiB", "s", ours, ("kubectl exec", theirs), ours / theirs, Target::AtMost(1.25));

    ociseed(&cluster, "up --no-probe", &layout).ok();
    let api = cluster.proxy("");
    api.route(ociseed(&cluster, "up --yes", &image_of(1024, 8, "second"))).ok();
    state(
        "`up` again, one small layer of 1 GiB changed: sent",
        "%",
        api.proxy.uploaded() as f64 / (1024 * MIB) as f64 * 100.0,
        Target::AtMost(2.0),
    );
    cluster.ociseed("down -n default").ok();

    for (size, layout) in [("1 GiB", layout), ("2 GiB", image_of(2048, 8, "first"))] {
        let mut up = ociseed(&cluster, "up --limits memory=64Mi", &layout).start();
        let peak = peak_memory(&mut up, || false);
        up.wait().exits(0);
        assert_eq!(cluster.run_on("node2", &format!("127.0.0.1:30050/{APP}")), "first");
        assert_eq!(cluster.seed_pod("default")["status"]["containerStatuses"][0]["restartCount"], 0);
        state(
            &format!("`up`, {size} into a pod of 64 MiB, then run: the CLI's anonymous memory"),
            "MiB",
            peak,
            Target::None,
        );
        cluster.ociseed("down -n default").ok();
    }
}

/// A pod that borrows the node's `wc`.
fn start_sink(cluster: &Testbed) {
    let folders: Vec<&str> =
        ["usr", "lib", "lib64"].into_iter().filter(|name| std::path::Path::new("/").join(name).exists()).collect();
    let volumes: Vec<_> =
        folders.iter().map(|name| json!({"name": name, "hostPath": {"path": format!("/{name}")}})).collect();
    let mounts: Vec<_> =
        folders.iter().map(|name| json!({"name": name, "mountPath": format!("/{name}"), "readOnly": true})).collect();
    let spec = json!({"containers": [{"name": "sink", "image": PAUSE, "volumeMounts": mounts}], "volumes": volumes});
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "sink"}, "spec": spec})]);
    cluster.kubectl("wait pod/sink --for condition=Ready").ok();
}

pub fn load() {
    let (cluster, layout) = (Testbed::cluster("bench", "--nodes 8"), image_of(100, 4, ""));
    let timed = |nodes: usize| {
        let names: Vec<String> = (1..=nodes).map(|number| format!("node{number}")).collect();
        let taken = seconds(ociseed(&cluster, "load", &layout).args(["--node", &names.join(",")]));
        for node in &names {
            // containerd also lists the image under its ID, and keeps the layers while any name is left.
            let forget = "digest=$(ctr images ls | awk '/team.app:/ {print $3}'); ctr images rm --sync $(ctr images ls | grep $digest | cut -d' ' -f1)";
            cluster.on(node, forget).env("CONTAINERD_NAMESPACE", "k8s.io").ok();
        }
        taken
    };
    let [two, eight] = medians(3, [&|| timed(2), &|| timed(8)]);
    compare("`load`: time, 100 MiB, 8 nodes", "s", eight, ("2 nodes", two), eight / two, Target::None);
}
