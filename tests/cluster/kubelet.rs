//! The kubelet's queue of pulls, its pull records, its disk thresholds, and its restarts.

use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::layout::Layout;
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use ociseed_tests::webhook::Webhook;
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => a_slow_pull_fails_only_itself, preloaded_images_and_disks_are_spared,
        a_node_that_changes_during_up_is_awaited_or_named]
}

/// A mirror on the node that has nothing, and takes its time to say so of a repository called `slow`.
const SLOW_MIRROR: &str = r#"
    cat >/run/answer <<'END'
read -r line
case $line in HEAD*/slow/*) for _ in $(seq 125); do [ -e /run/hurry ] || sleep 0.2; done ;; esac
printf 'HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n'
END
    setsid -f socat TCP-LISTEN:5999,bind=127.0.0.1,fork,reuseaddr 'EXEC:sh /run/answer' >/dev/null 2>&1 </dev/null
    mkdir /etc/containerd/certs.d/_default
    echo '[host."http://127.0.0.1:5999"]' >/etc/containerd/certs.d/_default/hosts.toml"#;

fn a_slow_pull_fails_only_itself() {
    let (cluster, mut layout) = (pool::take(), Layout::default());
    for name in ["a.io/early:1", "a.io/slow:1", "a.io/tardy:1"] {
        layout.name(&layout.app(name, 1000), name);
    }
    let up = |flags: &str| cluster.ociseed(&format!("up {} --node node1 {flags}", layout.path().display()));
    up("").ok();
    cluster.on("node2", SLOW_MIRROR).ok();
    // A slow pull lasts only as long as containerd waits for an answer, so each run gets a new one.
    let start_a_slow_pull = |name: &str| {
        cluster.on("node2", "rm -f /run/hurry").ok();
        cluster
            .kubectl(&format!(r#"run {name} --image b.io/slow:1 --overrides {{"spec":{{"nodeName":"node2"}}}}"#))
            .ok();
        let pulls = format!("events --field-selector reason=Pulling,involvedObject.name={name}");
        eventually("the tenant's pull to begin", || cluster.items(&pulls).pop());
    };
    start_a_slow_pull("early");
    let result = up("-o json").ok().says(&["node2 cannot tell", "default/early"]).never_says("). Trying ").json();
    assert_eq!(result["proved"], json!(["node1"]));
    cluster.on("node2", "touch /run/hurry").ok();
    cluster.kubectl("delete pod early").ok();
    start_a_slow_pull("tenant");
    let mut waiting = up("--probe all").start();
    waiting.after("ours waits for that of the pod default/tenant");
    cluster.on("node2", "touch /run/hurry").ok();
    waiting.wait().exits(0).never_says("). Trying ");
    cluster.kubectl("delete pod tenant").ok();

    cluster.on("node2", "rm /run/hurry").ok();
    let result = cluster.ociseed("load --node node2 --timeout 18s -o json").fails(&["did not get every image"]).json();
    let outcomes = result["nodes"][0]["images"].as_array().unwrap().iter().map(|image| &image["outcome"]);
    assert_eq!(Vec::from_iter(outcomes), ["loaded", "failed", "loaded"], "{result}");

    cluster.add_namespace("meshed", "baseline");
    let webhook = Webhook::new(&cluster, "mesh", "pods", "meshed");
    webhook.await_call("-n meshed run trial --image a.io/b --dry-run=server");
    webhook.set(
        |_| json!([{"op": "add", "path": "/spec/initContainers", "value": [{"name": "mesh", "image": "b.io/slow:2"}]}]),
    );
    let meshed = format!("up {} -n meshed --port 30060 --node node2", layout.path().display());
    cluster.ociseed(&meshed).fails(&["a webhook changed", "b.io/slow:2, which the node has not pulled within 15 s"]);
}

fn preloaded_images_and_disks_are_spared() {
    let (cluster, layout) = (Testbed::cluster("pull-records", "--nodes 1"), app("hello"));
    let (before, pause) = (cluster.objects(None), cluster.file("pause.tar").display().to_string());
    let run = |command: &str| cluster.ociseed(&format!("{command} {} {pause}", layout.path().display()));
    let preloaded_starts = |name: &str| {
        cluster.kubectl(&format!("run {name} --image {PAUSE} --image-pull-policy Never")).ok();
        let starts = eventually("the pod to start or not", || {
            let pod = cluster.item("pods", name)?;
            let state = &pod["status"]["containerStatuses"][0]["state"];
            (state["running"].is_object() || state["waiting"]["reason"] == "ErrImageNeverPull")
                .then(|| state["running"].is_object())
        });
        cluster.kubectl(&format!("delete pod {name}")).ok();
        starts
    };
    run("up --dry-run").ok().says(&["KubeletEnsureSecretPulledImages", PAUSE]).never_says("threshold");
    assert!(run("load").ok().stdout.contains(&format!("skipped: the node has it as {PAUSE}")));
    run("load --mirror").ok();
    assert!(preloaded_starts("spared"));

    // The carrier's own name is spoilt while a mirror still needs it, to be taken out.
    cluster.restart_kubelet("node1", "rm -r /var/lib/kubelet/image_manager");
    run("up --mirror").ok();
    cluster.ociseed("load --force").ok();
    assert!(!preloaded_starts("spoilt"));
    eventually("the node to list the pulled name", || {
        json!(cluster.items("nodes")).to_string().contains("30050/registry.k8s.io/pause").then_some(())
    });
    cluster.down_to(&before, None, "");
    assert_eq!(cluster.on("node1", "ls -A /etc/containerd/certs.d").ok().stdout, "");
    let carrier = run("up -o json").ok().json()["carrier"].take();
    assert!(carrier.as_str().unwrap().starts_with("127.0.0.1:30050/registry.k8s.io/pause"), "{carrier}");

    let settings = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "imageGCHighThresholdPercent": 2, "imageGCLowThresholdPercent": 1});
    cluster.restart_kubelet("node1", &format!("echo '{settings}' >/etc/kubernetes/kubelet.d/gc.conf"));
    let warned = cluster.ociseed("up --dry-run").arg(app("another").path()).ok();
    warned.says(&["node1: it needs about", "garbage collection of unused images starts below"]);
}

fn a_node_that_changes_during_up_is_awaited_or_named() {
    let (cluster, layout) = (Testbed::cluster("restart", "--nodes 1"), app("hello"));
    let before = cluster.objects(None);
    // With the scheduler held, the change falls between the choice of the node and the placing of the pod.
    let up_during = |change: &dyn Fn()| {
        cluster.without_scheduler(|| {
            let mut up = cluster.ociseed("up").arg(layout.path()).start();
            up.after("Starting the seed");
            change();
            up
        })
    };
    let not_ready = || {
        cluster.stop_kubelet("node1");
        let ready = json!({"type": "Ready", "status": "False", "message": "still starting"});
        let patch = json!({"status": {"conditions": [ready]}});
        cluster.kubectl("patch node node1 --subresource status -p").arg(patch.to_string()).ok();
        eventually("the taint", || cluster.items("nodes")[0]["spec"]["taints"].is_array().then_some(()));
    };

    let tainted = up_during(&|| drop(cluster.kubectl("taint node node1 repair:NoSchedule").ok()));
    tainted
        .wait()
        .exits(1)
        .says(&["node1: has the taint repair", "describe node node1"])
        .never_says("Waiting for node1");
    cluster.kubectl("taint node node1 repair-").ok();
    cluster.assert_holds(&before, None);

    up_during(&not_ready).wait().exits(1).says(&["node1: is not ready: still starting"]).never_says("--selector");
    cluster.start_kubelet("node1");

    let mut awaiting = up_during(&not_ready);
    awaiting.after("Waiting for node1, which is not ready");
    cluster.start_kubelet("node1");
    awaiting.wait().exits(0);
}
