//! `--mirror`. These tests change the nodes' files, so each has a cluster of its own.

use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::proxy::Verdict;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => original_names_work_and_the_files_come_back, a_mirror_is_undone_after_a_failure_or_a_crash]
}

/// Each node's containerd folder: every path, mode and content.
pub fn files(cluster: &Testbed) -> [String; 2] {
    let script = "cd /etc/containerd; find . -printf '%p %m\\n' | sort; find . -type f | sort | xargs cat";
    ["node1", "node2"].map(|node| cluster.on(node, script).ok().stdout)
}

fn original_names_work_and_the_files_come_back() {
    let cluster = pool::borrow();
    let (mut layout, image) = Layout::of_app(APP, "seeded", 1000);
    layout.name(&image, "docker.io/library/web:1");
    // The site's own mirror, for every host, is a second seed that has another tag of the same repository.
    cluster.add_namespace("site", "restricted");
    let (sites, _) = Layout::of_app("example.com/team/app:site", "the site's", 1000);
    cluster.ociseed(&format!("up {} -n site --port 30060 --no-probe", sites.path().display())).ok();
    let default = r#"printf '[host."http://127.0.0.1:30060"]\ncapabilities = ["pull", "resolve"]' | tee _default/hosts.toml >docker.io/hosts.toml"#;
    cluster
        .on("node1", &format!("cd /etc/containerd/certs.d; mkdir _default docker.io; {default}; chmod 640 docker.io/*"))
        .ok();
    cluster.on("node2", "rmdir /etc/containerd/certs.d").ok();

    cluster.add_namespace("ociseed", "privileged");
    cluster.kubectl("apply --server-side -f").arg(repository().join("docs/rbac")).ok();
    cluster.kubectl("create clusterrolebinding survey --clusterrole ociseed-survey --user operator").ok();
    for role in ["seed", "relays", "mirror"] {
        cluster
            .kubectl(&format!("-n ociseed create rolebinding {role} --clusterrole ociseed-{role} --user operator"))
            .ok();
    }
    let (before, files_before) = (cluster.objects(Some("ociseed")), files(&cluster));
    let up = |flags: &str| cluster.ociseed(&format!("up {} {flags}", layout.path().display()));
    let result = up("--mirror --probe all --as operator -o json").ok().says(&["shadow"]).json();
    assert_shape("up.txt", &result);
    assert_eq!(result["mirror"], json!({"registry": "127.0.0.1:5051", "hosts": ["docker.io", "example.com"]}));
    assert_eq!(cluster.ociseed("status -o json").ok().json()["mirror"], result["mirror"]);
    for (node, name, message) in
        [("node1", "web:1", "seeded"), ("node2", APP, "seeded"), ("node1", "example.com/team/app:site", "the site's")]
    {
        assert_eq!(cluster.run_on(node, name), message);
    }
    // Only a joiner's init container, which ends at once, sees a folder of the node.
    for pod in cluster.items("pods -n ociseed") {
        let volumes = pod["spec"]["volumes"].as_array().unwrap();
        for volume in volumes.iter().filter(|volume| volume["hostPath"].is_object()) {
            assert!(!pod["spec"]["containers"].to_string().contains(&volume["name"].to_string()), "{pod}");
        }
    }
    up("--mirror -n site --port 30060").fails(&["ociseed/seed already mirrors", "kubectl label namespace site"]);

    up("--no-probe").fails(&["the mirror of docker.io,example.com", "--yes"]);
    up("--no-probe --yes").ok().says(&["no longer lead to the seed"]);
    assert_eq!(files(&cluster), files_before);
    up("--no-probe --mirror --mirror-port 5052").ok();
    assert_eq!(cluster.run_after_move("node2", "web:1"), "seeded");
    for (name, image) in [("mirrored", "web:1"), ("other", "web:2")] {
        cluster.kubectl(&format!("create cronjob {name} --image {image} --schedule @yearly")).ok();
    }
    cluster.ociseed("down --dry-run").ok().says(&["CronJob default/mirrored"]).never_says("default/other");
    assert_shape("down.txt", &cluster.down_to(&before, Some("ociseed"), "--as operator --yes -o json").json());
    assert_eq!(files(&cluster), files_before);
}

fn a_mirror_is_undone_after_a_failure_or_a_crash() {
    let (cluster, layout) = (pool::take(), app("hello"));
    cluster.add_namespace("ociseed", "privileged");
    let (before, files_before) = (cluster.objects(Some("ociseed")), files(&cluster));
    let up = |flags: &str| cluster.ociseed(&format!("up {} --mirror {flags}", layout.path().display()));
    up("--mirror-port 30051").outcome().exits(2);
    up("--mirror-port 29500").fails(&["this cluster's NodePort range"]);
    up("--mirror-dir /etc/containerd/un$(read)").fails(&["no config_path", "--mirror-dir"]);
    up("--mirror-dir /etc/absent/certs.d").fails(&["node1: /etc/absent is not a directory", "--mirror-dir"]);
    cluster.assert_holds(&before, Some("ociseed"));
    assert_eq!(files(&cluster), files_before);

    let old = app("old");
    cluster.ociseed(&format!("up {} --via stream", old.path().display())).ok();
    up("--via stream --yes --mirror-dir /etc/containerd/wrong")
        .fails(&["no config_path", "The old seed goes on serving"]);
    assert_eq!(cluster.run_on("node2", &format!("127.0.0.1:30050/{APP}")), "old");
    assert_eq!(files(&cluster), files_before);
    cluster.down_to(&before, Some("ociseed"), "");

    // It is killed while it waits to delete its writers.
    let api = cluster.proxy("");
    api.proxy.set(|request| {
        if request.method == "DELETE" && request.path.contains("writer") { Verdict::Status(503) } else { Verdict::Pass }
    });
    let crashing = api.route(up("--no-probe")).start();
    eventually("both nodes to be written", || {
        files(&cluster).iter().all(|text| text.contains("BEGIN ociseed")).then_some(())
    });
    drop(crashing);
    let spec = cluster.items("pods -n ociseed -l app.kubernetes.io/component=writer")[0]["spec"].clone();
    // One folder of the node, and no emptyDir, for which a drain would need a flag.
    let volumes = spec["volumes"].as_array().unwrap();
    let names: Vec<_> = volumes.iter().map(|volume| &volume["name"]).collect();
    assert_eq!(names, ["injector", "agent-chunks", "registries"]);
    assert_eq!(
        volumes[2],
        json!({"name": "registries", "hostPath": {"path": "/etc/containerd/certs.d", "type": "Directory"}})
    );
    assert_eq!(spec["containers"][0]["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
    cluster.down_to(&before, Some("ociseed"), "");
    assert_eq!(files(&cluster), files_before);

    // Ctrl-C, and then a kill, strike `down` when the nodes' files are restored and their writers are still there.
    up("--no-probe").ok();
    let mirrored = files(&cluster);
    let stuck_down = || {
        api.proxy.set(|request| {
            if request.method == "DELETE" && request.path.contains("writer") {
                Verdict::Status(503)
            } else {
                Verdict::Pass
            }
        });
        let down = api.route(cluster.ociseed("down")).start();
        eventually("both nodes to be restored", || (files(&cluster) == files_before).then_some(()));
        down
    };
    let interrupted = stuck_down();
    interrupted.signal(libc::SIGINT);
    api.proxy.pass_all();
    interrupted.wait().exits(130).says(&["The seed stays, with its mirror"]);
    assert_eq!(files(&cluster), mirrored);
    eventually("the seed to be healthy", || cluster.ociseed("status").outcome().is_ok().then_some(()));
    drop(stuck_down());
    cluster.ociseed("status").fails(&["may not have the mirror", "node1", "node2"]);
    cluster.ociseed("repair --probe none").ok();
    assert_eq!(files(&cluster), mirrored);
    cluster.down_to(&before, Some("ociseed"), "");

    up("--no-probe --node node1").ok();
    cluster.control().words("kill node2").ok();
    cluster.ociseed("down --timeout 10s").fails(&["node2", "keeps the mirror's port", "--force"]).never_says("node1:");
    assert_eq!(cluster.on("node1", "ls -A /etc/containerd/certs.d").ok().stdout, "");
    assert_eq!(cluster.items("daemonsets -n ociseed -l app.kubernetes.io/component!=relay").len(), 1);
    cluster.ociseed("down --force --timeout 5s").fails(&["node2", "by hand"]);
    cluster.assert_holds(&before, Some("ociseed"));
}
