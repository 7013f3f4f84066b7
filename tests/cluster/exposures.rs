//! `up` with no flags, on each kind of network.

use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::pool;
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => nftables_gets_relays_or_the_flag_that_allows_them, no_kube_proxy_gets_a_pinned_seed, ipv6_only_gets_relays, no_cni_gets_a_pinned_seed,
        a_pull_that_kube_proxy_drops_is_tried_again]
}

/// Seeds with no flags that shape it but `--probe all`, and runs the image on both nodes.
fn seed_and_run(cluster: &Testbed, message: &str, is_pinned: bool) {
    let (layout, api) = (app(message), cluster.proxy(""));
    let result =
        api.route(cluster.ociseed(&format!("up {} --probe all --yes -o json", layout.path().display()))).ok().json();
    assert_eq!((&result["expose"], &result["registry"]), (&json!("host-network"), &json!("127.0.0.1:30050")));
    assert_eq!(result["proved"].as_array().unwrap().len(), 2);
    assert_eq!(api.proxy.count(|request| request.creates("configmaps") && request.mentions("seed-chunk-")), 1);
    assert_eq!(cluster.seed_pod("ociseed")["spec"]["hostNetwork"] == true, is_pinned);
    let routed = cluster.items("services -n ociseed -l app.kubernetes.io/component=registry");
    assert!(routed.iter().all(|service| service["spec"]["type"] != "NodePort"));
    for node in ["node1", "node2"] {
        assert_eq!(
            cluster.run_with(node, &format!("127.0.0.1:30050/{APP}"), json!({"hostNetwork": true}), "Always"),
            message
        );
    }
    cluster.ociseed("status").ok();
}

fn nftables_gets_relays_or_the_flag_that_allows_them() {
    let (cluster, layout) = (Testbed::cluster("nftables", "--proxy nftables"), app("hello"));
    let before = cluster.objects(None);
    let as_on_talos = format!("up {} --pod-security baseline", layout.path().display());
    cluster.ociseed(&as_on_talos).fails(&["connection refused", "PodSecurity", "--pod-security privileged"]);
    cluster.assert_holds(&before, None);

    seed_and_run(&cluster, "hello", false);
    cluster.down_to(&before, None, "");
}

fn no_kube_proxy_gets_a_pinned_seed() {
    let cluster = Testbed::cluster("no-proxy", "--proxy none");
    let before = cluster.objects(None);
    seed_and_run(&cluster, "hello", true);
    cluster.ociseed("down").ok();

    // A pinned seed is another pod, so what was streamed to the first is lost.
    let (large, api) = (Layout::of_app(APP, "streamed", 16 << 20).0, cluster.proxy(""));
    let stream = |layout: &Layout| {
        api.route(cluster.ociseed(&format!("up {} --via stream --yes", layout.path().display()))).ok()
    };
    let run = || cluster.run_with("node2", &format!("127.0.0.1:30050/{APP}"), json!({"hostNetwork": true}), "Always");
    stream(&large);
    assert!(api.proxy.uploaded() < 24 << 20, "{}", api.proxy.uploaded());
    assert_eq!(run(), "streamed");
    stream(&app("again"));
    cluster.replace_each_replica("ociseed");
    assert_eq!(run(), "again");
    cluster.down_to(&before, None, "");
}

fn ipv6_only_gets_relays() {
    let cluster = Testbed::cluster("ipv6", "--ipv6");
    cluster.add_namespace("ociseed", "privileged");
    let before = cluster.objects(Some("ociseed"));
    seed_and_run(&cluster, "hello", false);

    cluster.ociseed("up --via stream").arg(app("hello").path()).ok();
    cluster.while_pulling("node1", 30050, "/v2/example.com/team/app/manifests/1", || {
        cluster.replace_each_replica("ociseed")
    });

    // A node that joins later gets its relay.
    cluster.control().words("join 3").ok();
    assert_eq!(cluster.run_after_move("node3", &format!("127.0.0.1:30050/{APP}")), "hello");
    cluster.down_to(&before, Some("ociseed"), "");
}

fn no_cni_gets_a_pinned_seed() {
    let cluster = Testbed::cluster("no-cni", "--no-cni");
    cluster.add_namespace("ociseed", "privileged");
    // A pinned seed has no Service, and one of its name is not its own to remove.
    cluster.kubectl("-n ociseed create service externalname seed --external-name example.com").ok();
    let before = cluster.objects(Some("ociseed"));
    seed_and_run(&cluster, "first", true);
    seed_and_run(&cluster, "second", true);
    cluster.down_to(&before, Some("ociseed"), "");
}

/// kube-proxy commits its filter table before its NAT table. Here the second waits until the first has dropped a pull.
fn a_pull_that_kube_proxy_drops_is_tried_again() {
    const SLOW_RESTORE: &str = r#"
        cp -P /etc/alternatives/iptables-restore /run/iptables-restore
        rm /etc/alternatives/iptables-restore
        install /dev/stdin /etc/alternatives/iptables-restore <<'END'"#;
    let (cluster, nodes) = (pool::borrow(), ["node1", "node2"]);
    let script = format!("{SLOW_RESTORE}\n{}END", include_str!("../testbed/slow-iptables-restore"));
    nodes.iter().for_each(|node| drop(cluster.on(node, &script).ok()));
    cluster.ociseed("up --expose node-port").arg(app("hello").path()).ok();
    let undo = "mv /run/iptables-restore /etc/alternatives/; touch /run/dropped; cat /run/dropped; rm /run/dropped";
    assert!(nodes.map(|node| cluster.on(node, undo).ok().stdout).concat().contains("DROP"));
    cluster.ociseed("down").ok();
}
