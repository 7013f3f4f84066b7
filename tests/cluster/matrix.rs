//! What takes too long for every change. `make matrix` runs these, two at a time.

use crate::site::{app, name_of};
use crate::unattended::{AT_THE_SEED, Unattended};
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::provisioner::while_provisioning;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::json;
use std::time::Duration;

pub fn all() -> Vec<Trial> {
    let trials = tests![[Testbed, StaticProgram] =>
        three_nodes_are_replaced_twice, one_node_is_replaced_twice, nodes_with_a_class_are_replaced,
        a_node_reboots_and_then_dies, on_kubernetes_1_25, on_kubernetes_1_29, on_vxlan];
    trials.into_iter().map(|trial| trial.with_ignored_flag(true)).collect()
}

/// Each generation has another `pause`. A new node joins before an old one goes, as in a surge upgrade.
fn replace_all(seed: &Unattended, nodes: u32, generations: u32, image: &str) {
    for old in 1..=nodes * generations {
        let pause = format!("3.{}", 11 + (old - 1) / nodes);
        let until_a_pull = seed.join(old + nodes, &pause, image);
        let drain = seed.retire(old);
        println!(
            "of {nodes}: node{} pulled after {until_a_pull:.0?}, and node{old} drained in {drain:.0?}",
            old + nodes
        );
        assert!(until_a_pull < Duration::from_secs(60));
    }
}

fn three_nodes_are_replaced_twice() {
    let cluster = Testbed::cluster("replaced-three", "--nodes 3");
    let seed = Unattended::up(&cluster, "--storage node --mirror");
    // It ends at once, and each restart is a pull.
    let labels = json!({"app": "puller"});
    let pod = json!({"containers": [{"name": "app", "image": APP, "imagePullPolicy": "Always"}]});
    cluster.apply(&[json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "puller"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})]);
    replace_all(&seed, 3, 2, APP);
    seed.assert_whole();
    eventually("the pod to have run on a node of the last generation", || {
        let said = cluster.kubectl("logs -l app=puller").outcome().stdout;
        said.contains("unattended").then_some(())
    });
    assert_eq!(cluster.seed_pods("ociseed").len(), 2);
    seed.down();
}

fn one_node_is_replaced_twice() {
    let cluster = Testbed::cluster("replaced-one", "--nodes 1");
    let seed = Unattended::up(&cluster, "--storage node --mirror");
    // With no other node, a drain for a reboot does not wait.
    seed.drain(1);
    cluster.kubectl("uncordon node1").ok();
    seed.assert_whole();
    replace_all(&seed, 1, 2, APP);
    seed.assert_whole();
    seed.down();
}

fn nodes_with_a_class_are_replaced() {
    let cluster = Testbed::cluster("replaced-class", "--nodes 2");
    cluster.kubectl("annotate nodes --all cluster.x-k8s.io/machine=any").ok();
    while_provisioning(&cluster, || {
        let seed = Unattended::up(&cluster, "--via stream");
        replace_all(&seed, 2, 1, AT_THE_SEED);
        assert_eq!(seed.assert_whole()["storage"], "class");
        seed.down();
    });
}

fn a_node_reboots_and_then_dies() {
    let cluster = Testbed::cluster("dying", "--nodes 3");
    let seed = Unattended::up(&cluster, "--storage node");
    let hosts = || {
        let pods = cluster.seed_pods("ociseed");
        let mut hosts = Vec::from_iter(pods.iter().map(|pod| pod["spec"]["nodeName"].as_str().unwrap().to_owned()));
        hosts.sort();
        hosts
    };
    let before = hosts();
    let victim = &before[0];
    cluster.control().args(["kill", victim]).ok();
    eventually("the watch to see that", || {
        std::thread::sleep(Duration::from_secs(2));
        let is_tainted = cluster.item("nodes", victim)?["spec"].to_string().contains("unreachable");
        is_tainted.then_some(())
    });
    // Longer than it takes the watch to repair anything else.
    std::thread::sleep(Duration::from_secs(30));
    cluster.boot(&[victim]);
    seed.assert_whole();
    assert_eq!(hosts(), before);

    // A cloud deletes the Node of a machine that has gone.
    seed.remove(victim.trim_start_matches("node").parse().unwrap());
    assert!(seed.join(4, "3.11", AT_THE_SEED) < Duration::from_secs(60));
    seed.assert_whole();
    assert!(hosts().len() == 2 && !hosts().contains(victim));
    seed.down();
}

/// Each transport and each exposure, a change, a mirror, a drain and a repair.
fn main_path(name: &str, flags: &str, version: &str) {
    let cluster = Testbed::cluster(name, flags);
    for node in cluster.items("nodes") {
        assert!(
            node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().starts_with(version),
            "{}",
            name_of(&node)
        );
    }
    cluster.ociseed("up --expose node-port --probe all").arg(app("hello").path()).ok().says(&["Nodes can pull"]);
    assert_eq!(cluster.run_on("node2", AT_THE_SEED), "hello");
    cluster.ociseed("down").ok();

    let seed = Unattended::up(&cluster, "--via stream --mirror --probe all");
    assert_eq!(cluster.items("poddisruptionbudgets -n ociseed").len(), 2);
    let (other, _) = Layout::of_app("a.io/other:1", "other", 1000);
    cluster.ociseed("add").arg(other.path()).ok();
    assert_eq!(cluster.run_on("node1", "a.io/other:1"), "other");
    seed.drain(1);
    cluster.kubectl("uncordon node1").ok();
    cluster.kubectl("-n ociseed delete daemonsets -l app.kubernetes.io/component=relay").ok();
    seed.assert_whole();
    cluster.ociseed("status --nodes").ok();
    seed.down();
}

fn on_kubernetes_1_25() {
    main_path("v1-25", "--kubernetes 1.25", "v1.25.");
}

fn on_kubernetes_1_29() {
    main_path("v1-29", "--kubernetes 1.29", "v1.29.");
}

fn on_vxlan() {
    main_path("vxlan", "--vxlan", "v1.34.");
}
