//! The nodes' folders: what fills them, and what empties them.

use crate::site::{Site, app, names_in};
use libtest_mimic::Trial;
use ociseed_tests::cluster::{FOLDERS, Testbed};
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => folders_outlast_their_namespace, a_failed_first_up_leaves_no_volume_and_no_blob, an_add_that_would_cause_an_eviction_is_refused]
}

fn folders_outlast_their_namespace() {
    let (site, (mut layout, image)) = (Site::new("erased", "restricted"), Layout::of_app(APP, "hello", 8 << 20));
    layout.name(&image, "a.io/earlier:1");
    site.up(&layout, "--via stream --no-probe").ok();
    site.kubectl("delete namespace erased").ok();
    site.ociseed("status").fails(&["its record is gone", "ociseed repair -n erased"]);
    assert!(site.cluster.ociseed("status -A").outcome().stdout.contains("erased"));
    site.ociseed("down").fails(&["record is gone", "--yes"]);
    eventually("the namespace to go", || site.cluster.item("namespaces", "erased").is_none().then_some(()));
    let repaired = site.ociseed("repair -o json").ok().json();
    assert_eq!(repaired["registry"], format!("127.0.0.1:{}", site.port));
    assert_eq!(names_in(&repaired), ["a.io/earlier:1", APP]);
    assert_eq!(site.run_app(), "hello");
    site.kubectl("delete namespace erased").ok();

    let api = site.cluster.proxy("");
    let (again, _) = Layout::of_app(APP, "again", 8 << 20);
    site.up(&again, "--via stream").fails(&["the image a.io/earlier:1", "--yes"]);
    api.route(site.up(&again, "--via stream --yes")).ok();
    // The programs take 2 MiB.
    assert!(api.proxy.uploaded() < 3 << 20, "{}", api.proxy.uploaded());
    assert_eq!(site.run_app(), "again");
    assert!(!site.ociseed("status").ok().stdout.contains("earlier"));

    site.kubectl("delete namespace erased").ok();
    site.ociseed("down --yes").ok();
    assert_eq!(["node1", "node2"].map(|node| site.cluster.blobs_on(node, "erased").unwrap().len()), [0, 0]);
    assert_eq!(site.cluster.items("persistentvolumes -l ociseed/namespace=erased").len(), 0);
    site.kubectl("wait --for delete namespace/erased").ok();
}

fn a_failed_first_up_leaves_no_volume_and_no_blob() {
    let (site, (broken, image)) = (Site::new("unfinished", "restricted"), Layout::of_app(APP, "broken", 4 << 20));
    let message = broken.json_of(&image)["layers"][2].clone();
    std::fs::write(broken.file_of(&message), vec![0; message["size"].as_u64().unwrap() as usize]).unwrap();
    site.up(&broken, "--via stream").fails(&["does not match its digest"]);
    site.assert_as_found();
    assert_eq!(["node1", "node2"].map(|node| site.cluster.blobs_on(node, "unfinished").unwrap().len()), [0, 0]);
    site.up(&app("hello"), "--via stream --carrier a.io/absent:1").fails(&["a.io/absent:1 is not on the node"]);
    site.assert_as_found();

    site.up(&app("hello"), &format!("--storage-path {FOLDERS}/elsewhere --replicas 1 --node node1")).ok();
    let count = format!("find {FOLDERS}/elsewhere/unfinished_seed -mindepth 1 | wc -l");
    assert_ne!(site.cluster.on("node1", &count).ok().stdout, "0\n");
    site.down("");
    assert_eq!(site.cluster.on("node1", &count).ok().stdout, "0\n");
}

fn an_add_that_would_cause_an_eviction_is_refused() {
    let cluster = Testbed::cluster("threshold", "--nodes 1");
    let settings = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "evictionHard": {"nodefs.available": "50%"}});
    let small_disk = "cp -a /var/lib/kubelet/pki /run; mount -t tmpfs -o size=60m none /var/lib/kubelet; cp -a /run/pki /var/lib/kubelet";
    cluster.restart_kubelet("node1", &format!("{small_disk}; echo '{settings}' >/etc/kubernetes/kubelet.d/half.conf"));
    eventually("the node to report its disk", || {
        (cluster.items("nodes")[0]["status"]["capacity"]["ephemeral-storage"] == "60Mi").then_some(())
    });
    cluster.kubectl("apply --server-side -f").arg(repository().join("docs/rbac")).ok();
    for role in ["seed", "relays", "via-stream", "survey", "node-storage", "namespace"] {
        cluster.kubectl(&format!("create clusterrolebinding {role} --clusterrole ociseed-{role} --user operator")).ok();
    }
    cluster.ociseed("up --via stream").arg(Layout::of_app(APP, "hello", 15 << 20).0.path()).ok();

    let ((large, _), api) = (Layout::of_data("a.io/large:1", 20 << 20), cluster.proxy(""));
    for flags in ["", "--dry-run", "--as operator", "--as operator --dry-run"] {
        api.route(cluster.ociseed(&format!("add {} {flags}", large.path().display())))
            .fails(&["node1 has too little disk", "evicts pods below 30"]);
    }
    assert!(api.proxy.uploaded() < 1 << 20, "{}", api.proxy.uploaded());
    cluster.ociseed("add --as operator").arg(Layout::of_data("a.io/small:1", 5 << 20).0.path()).ok();
    assert_eq!(cluster.run_on("node1", &format!("127.0.0.1:30050/{APP}")), "hello");
}
