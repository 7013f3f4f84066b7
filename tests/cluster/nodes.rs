//! Nodes that are tainted, drained, broken or dead. These tests change them, so each has a cluster of its own.

use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::PAUSE;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, injector_path};
use serde_json::json;
use std::time::{Duration, Instant};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => a_seed_outlasts_taints_a_drain_and_a_dead_node, a_failing_carrier_or_node_gives_way_to_the_next,
        up_leaves_a_node_that_is_dead_but_shows_ready]
}

fn a_seed_outlasts_taints_a_drain_and_a_dead_node() {
    let (cluster, layout) = (pool::take(), app("hello"));
    let before = cluster.objects(None);
    // As on a hardened host. The runtime drops the flag when it mounts the injector read-only.
    for node in ["node1", "node2"] {
        cluster.on(node, "mount -o remount,bind,noexec /var/lib/kubelet").ok();
    }
    cluster.kubectl("taint node node1 reserved=a:NoSchedule").ok();
    cluster.kubectl("taint node node2 other=b:NoExecute").ok();
    let up = cluster.ociseed(&format!("up {}", layout.path().display())).ok();
    assert_eq!(up.stdout, format!("127.0.0.1:30050/{APP}\n"));

    let node_of_seed = || cluster.seed_pod("ociseed")["spec"]["nodeName"].as_str().unwrap().to_owned();
    let first = node_of_seed();
    cluster.kubectl(&format!("drain {first} --delete-emptydir-data --ignore-daemonsets")).ok();
    let second = node_of_seed();
    assert_ne!(first, second);
    assert_eq!(cluster.run_after_move(&first, up.stdout.trim()), "hello");

    cluster.control().args(["kill", &second]).ok();
    cluster.down_to(&before, None, "").says(&[&format!("{second} does not answer")]);
}

fn up_leaves_a_node_that_is_dead_but_shows_ready() {
    let (cluster, layout) = (pool::take(), app("hello"));
    let up = || cluster.ociseed(&format!("up {} -n default -o json", layout.path().display())).ok();
    let (before, first) = (cluster.objects(Some("default")), up().json());
    let dead = cluster.seed_pod("default")["spec"]["nodeName"].as_str().unwrap().to_owned();
    cluster.control().args(["kill", &dead]).ok();

    let started = Instant::now();
    let second = up().says(&[&format!("node {dead} does not answer")]).never_says("). Trying ").json();
    assert!(started.elapsed() < Duration::from_secs(90), "{:?}", started.elapsed());
    let node = cluster.seed_pod("default")["spec"]["nodeName"].take();
    assert_eq!((&second["expose"], &second["proved"]), (&first["expose"], &json!([node])));
    assert_ne!(node, dead);
    cluster.down_to(&before, Some("default"), "");
}

fn a_failing_carrier_or_node_gives_way_to_the_next() {
    let (cluster, layout) = (pool::take(), app("hello"));
    cluster.add_namespace("ociseed", "restricted");
    let before = cluster.objects(Some("ociseed"));
    let up = |flags: &str| cluster.ociseed(&format!("up {} --no-probe {flags}", layout.path().display()));

    // It ranks first, as the smaller pause image, but has a file where the seed needs a folder.
    let mut unusable = Layout::default();
    unusable.name(&unusable.image(HOST_ARCH, &[unusable.layer(&[("seed", b"")])]), "a.io/pause:1");
    cluster.on("node2", &format!("tar -C {} -c . | ctr -n k8s.io images import -", unusable.path().display())).ok();
    eventually("node2 to list it", || {
        cluster.items("nodes")[1]["status"]["images"].to_string().contains("a.io/pause:1").then_some(())
    });
    cluster.on("node1", "mount -t tmpfs -o size=4m none /var/lib/kubelet/pods").ok();
    let (large, _) = Layout::of_data(APP, 5 << 20);
    let stream = format!("up {} --no-probe --node node1 --storage temporary", large.path().display());
    cluster.ociseed(&stream).fails(&["node1 has too little disk"]).never_says("Streaming");
    cluster.on("node1", "mount -t tmpfs -o size=100k none /var/lib/kubelet/pods").ok();

    up("--node node1").fails(&["the disk is full"]);
    let result = up("-o json").ok().says(&["cannot start on node1", "the carrier a.io/pause:1 cannot be used"]).json();
    assert_eq!(
        (&result["carrier"], &cluster.seed_pod("ociseed")["spec"]["nodeName"]),
        (&json!(PAUSE), &json!("node2"))
    );
    cluster.down_to(&before, Some("ociseed"), "");

    // The node's label says one architecture, and its kernel runs another.
    let foreign = layout.folder().join("foreign");
    let mut binary = std::fs::read(injector_path(HOST_ARCH).unwrap()).unwrap();
    binary[16] = 1;
    std::fs::write(&foreign, binary).unwrap();
    up(&format!("--node node2 --carrier {PAUSE} --injector {HOST_ARCH}={}", foreign.display()))
        .fails(&["another architecture"]);
    cluster.down_to(&before, Some("ociseed"), "");
}
