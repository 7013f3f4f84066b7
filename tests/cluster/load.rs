//! `load`. These tests change the nodes' images, so each has a cluster of its own.

use crate::mirror::files;
use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::pool;
use ociseed_tests::process::Run;
use ociseed_tests::proxy::Verdict;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => every_node_gets_every_image_and_nothing_stays, a_running_seed_stays_and_a_dead_node_stops_no_other]
}

/// For each node, the outcome of each image.
fn outcomes(result: &Value) -> Value {
    let of_node = |node: &Value| {
        (
            node["name"].as_str().unwrap().to_owned(),
            node["images"].as_array().unwrap().iter().map(|image| image["outcome"].clone()).collect::<Value>(),
        )
    };
    result["nodes"].as_array().unwrap().iter().map(of_node).collect()
}

fn every_node_gets_every_image_and_nothing_stays() {
    let cluster = pool::borrow();
    cluster.kubectl("taint node node2 reserved=a:NoExecute").ok();
    // The index and its child share a config, so the node reports one digest for both.
    let (mut layout, image) = Layout::of_app(APP, "hello", 1000);
    layout.name(&layout.index(&[&image, &layout.data_image("s390x", 1, 8 << 20)]), "docker.io/library/multi:1");
    layout.name(&layout.artifact("application/vnd.example.sbom", b"parts", &image), "a.io/sbom:1");
    layout.name(&layout.data_image(HOST_ARCH, 2, 1000), "a.io/no-program:1");
    let (before, files_before) = (cluster.objects(None), files(&cluster));

    let api = cluster.proxy("");
    let (running, most) = (AtomicI32::new(0), Arc::new(AtomicI32::new(0)));
    let seen = most.clone();
    api.proxy.set(move |request| {
        if request.creates("pods") && request.mentions("seed-pull-") {
            let pod: Value = serde_json::from_slice(&request.body).unwrap();
            assert!(
                pod["spec"]["containers"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|container| container["command"][0] == "/seed/bin/ociseed-injector")
            );
            seen.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
        } else if request.method == "DELETE" && request.path.contains("seed-pull-") {
            running.fetch_sub(1, Relaxed);
        }
        Verdict::Pass
    });
    let load = cluster.ociseed(&format!("load {} --mirror --parallel 1 -o json", layout.path().display()));
    let result = api.route(load).ok().says(&["may evict", "IfNotPresent"]).json();
    let each = json!(["loaded", "skipped", "loaded", "loaded"]);
    assert_eq!(outcomes(&result), json!({"node1": each, "node2": each}));
    assert_shape("load.txt", &result);
    assert_eq!(most.load(Relaxed), 1);
    assert!(api.proxy.uploaded() < 5 << 20, "the other platform stays behind");

    cluster.assert_holds(&before, None);
    assert_eq!(files(&cluster), files_before);
    for (node, name) in [("node1", APP), ("node2", "multi:1")] {
        assert_eq!(cluster.run_with(node, name, json!({}), "Never"), "hello");
        assert_eq!(
            cluster.on(node, "ctr -n k8s.io images ls -q | grep 127.0.0.1 | grep -v /probe || true").ok().stdout,
            ""
        );
    }
}

fn a_running_seed_stays_and_a_dead_node_stops_no_other() {
    let (cluster, layout) = (Testbed::cluster("load-faults", "--nodes 3"), app("hello"));
    cluster.add_namespace("ociseed", "restricted");
    let (before, source) = (cluster.objects(Some("ociseed")), layout.path().display().to_string());
    cluster.ociseed("load").fails(&["there is no seed"]);
    cluster.ociseed(&format!("load {source} --node node9")).fails(&["there is no node node9"]);

    let pull = cluster.ociseed(&format!("up {source} --no-probe --node node1")).ok().stdout;
    let seeded = cluster.objects(Some("ociseed"));
    cluster.ociseed(&format!("load {source}")).fails(&["never replaces"]);
    let table = cluster.ociseed("load -l kubernetes.io/hostname=node2").ok().stdout;
    assert_eq!(
        table.split_whitespace().collect::<Vec<_>>(),
        ["NODE", "IMAGE", "OUTCOME", "node2", pull.trim(), "loaded"]
    );
    cluster.assert_holds(&seeded, Some("ociseed"));
    cluster.down_to(&before, Some("ociseed"), "");
    assert_eq!(cluster.run_with("node2", pull.trim(), json!({}), "Never"), "hello");

    // A site's mirror answers node2 with another image under the same name.
    let (impostor, _) = Layout::of_app(pull.trim(), "impostor", 1000);
    cluster.ociseed(&format!("up {} -n default --port 30060 --no-probe --node node1", impostor.path().display())).ok();
    let hosts = r#"printf '[host."http://127.0.0.1:30060"]\ncapabilities = ["pull", "resolve"]' >_default/hosts.toml"#;
    cluster.on("node2", &format!("cd /etc/containerd/certs.d; mkdir _default; {hosts}")).ok();
    let result = cluster.ociseed(&format!("load {source} --node node2 -o json")).fails(&["1 of 1 node"]).json();
    assert!(result["nodes"][0]["images"][0]["reason"].as_str().unwrap().contains("another image"), "{result}");
    cluster.on("node2", "rm -r /etc/containerd/certs.d/_default").ok();
    cluster.ociseed("down -n default").ok();

    cluster.control().words("kill node3").ok();
    let result = cluster.ociseed(&format!("load {source} -o json")).fails(&["1 of 3 nodes", "node3"]).json();
    assert_eq!(outcomes(&result), json!({"node1": ["loaded"], "node2": ["loaded"], "node3": ["failed"]}));
    cluster.assert_holds(&before, Some("ociseed"));
}
