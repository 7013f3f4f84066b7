//! A seed that is left running: through a drain, power cuts, new nodes and the kubelet's garbage collection.

use crate::mirror::files;
use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => a_seed_outlives_a_drain_and_power_cuts, later_nodes_get_the_mirror_and_keep_the_images]
}

fn states(status: &Value) -> Vec<String> {
    let state = |pod: &Value| format!("{} {}", pod["node"].as_str().unwrap_or("-"), pod["state"].as_str().unwrap());
    let mut states = Vec::from_iter(status["replicas"]["pods"].as_array().unwrap().iter().map(state));
    states.sort();
    states
}

fn a_seed_outlives_a_drain_and_power_cuts() {
    let (cluster, image) = (pool::take(), format!("127.0.0.1:30050/{APP}"));
    let status = || cluster.ociseed("status -o json").outcome().json();
    cluster.ociseed("up --via stream").arg(app("streamed").path()).ok();

    cluster.while_pulling("node2", 30050, "/v2/example.com/team/app/manifests/1", || {
        cluster.kubectl("drain node1 --ignore-daemonsets").ok();
        cluster.kubectl("drain node2 --ignore-daemonsets --timeout 3s").fails(&["disruption budget"]);
        cluster.kubectl("uncordon node1 node2").ok();
        cluster.seed_pods("ociseed");
    });

    cluster.ociseed("up -n default --port 30060 --no-probe").arg(app("stored").path()).ok();
    let dead = cluster.seed_pod("default")["spec"]["nodeName"].as_str().unwrap().to_owned();
    let alive = if dead == "node1" { "node2" } else { "node1" };
    cluster.control().args(["kill", &dead]).ok();
    cluster.control().words("join 3").ok();
    // Unaided, Kubernetes would wait for six minutes, which is longer than this does.
    eventually("the seed in ConfigMaps to move", || {
        let ready = cluster.items("endpointslices -l kubernetes.io/service-name=seed")[0]["endpoints"].take();
        ready.as_array()?.iter().find(|own| own["nodeName"] != *dead && own["conditions"]["ready"] == true).map(drop)
    });
    assert_eq!(cluster.run_after_move("node3", &format!("127.0.0.1:30060/{APP}")), "stored");
    cluster.ociseed("down -n default").ok();
    assert_eq!(cluster.run_on("node3", &image), "streamed");
    let found = status();
    assert!(states(&found).contains(&format!("{dead} lost")) && found["healthy"] == false, "{found}");
    let repaired = cluster.ociseed("repair -o json").ok().json();
    assert_eq!(states(&repaired), [format!("{alive} full"), "node3 full".into()]);

    let pods = || Vec::from_iter(cluster.seed_pods("ociseed").iter().map(|pod| pod["metadata"]["uid"].clone()));
    let before = pods();
    for node in [alive, "node3"] {
        cluster.control().args(["kill", node]).ok();
    }
    cluster.boot(&["node1", "node2", "node3"]);
    eventually("the dead node's folder to be found", || {
        status()["problems"].to_string().contains("no longer needs").then_some(())
    });
    cluster.seed_pods("ociseed");
    cluster.ociseed("repair").ok();
    assert_eq!(cluster.blobs_on(&dead, "ociseed"), Some([].into()));
    eventually("the seed to be whole", || (status()["healthy"] == true).then_some(()));
    assert_eq!((cluster.run_after_move(&dead, &image).as_str(), pods()), ("streamed", before));
}

fn later_nodes_get_the_mirror_and_keep_the_images() {
    let cluster = Testbed::cluster("later", "--nodes 3");
    cluster.add_namespace("ociseed", "privileged");
    let (before, files_before) = (cluster.objects(Some("ociseed")), files(&cluster));
    cluster.ociseed("load --mirror --keep --via stream").arg(app("kept").path()).ok();

    cluster.control().words("join 4").ok();
    let images = || cluster.on("node4", "ctr -n k8s.io images ls -q").ok().stdout;
    let keepers = "pods -n ociseed -l app.kubernetes.io/component=keeper --field-selector status.phase=Running";
    eventually("node4 to hold the image", || (cluster.items(keepers).len() == 4).then_some(()));
    assert_eq!(cluster.run_with("node4", APP, json!({}), "Never"), "kept");
    let status = cluster.ociseed("status --nodes -o json").ok().json();
    assert_eq!(status["nodes"][3], json!({"name": "node4", "reach": true, "mirror": true}));

    // With four nodes, each gets a replica. This image is not kept, so its end shows that the kubelet has collected.
    let (loose, _) = Layout::of_app("a.io/loose:1", "loose", 1000);
    cluster
        .ociseed(&format!("load {} -n default --port 30060", loose.path().display()))
        .ok()
        .says(&["Copying to 3 more replicas"]);
    assert!(images().contains("a.io/loose:1"));
    let pressure = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "evictionHard": {"imagefs.available": "99.9%"}, "imageMinimumGCAge": "1s"});
    cluster.restart_kubelet("node4", &format!("echo '{pressure}' >/etc/kubernetes/kubelet.d/full.conf"));
    eventually("the kubelet to collect images", || (!images().contains("a.io/loose:1")).then_some(()));
    assert!(images().contains(APP));
    let pause = cluster.file("pause.tar");
    let relief = format!("rm /etc/kubernetes/kubelet.d/*; ctr -n k8s.io images import {}", pause.display());
    cluster.restart_kubelet("node4", &relief);
    eventually("the pressure to end", || cluster.items("nodes")[3]["spec"]["taints"].is_null().then_some(()));

    cluster.down_to(&before, Some("ociseed"), "");
    assert_eq!(files(&cluster), files_before);
    assert_eq!(cluster.on("node4", "ls -A /etc/containerd/certs.d").ok().stdout, "");
}
