//! Nodes come and go, and nobody is there.

use crate::site::{app, name_of};
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually, free_port};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, command, static_ociseed_path};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub const AT_THE_SEED: &str = "127.0.0.1:30050/example.com/team/app:1";

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[Testbed, StaticProgram] => self_repair_outlasts_its_only_node];
    trials.extend(
        tests![[Testbed] => one_repair_serves_later_nodes_and_their_network_plugin, the_watch_repairs_and_tells],
    );
    trials
}

/// A seed with self-repair. No ociseed runs outside the cluster between `up` and `assert_whole`.
pub struct Unattended<'a> {
    cluster: &'a Testbed,
    layer: String,
    rights_before: BTreeSet<String>,
}

impl<'a> Unattended<'a> {
    pub fn up(cluster: &'a Testbed, flags: &str) -> Self {
        let rights_before = rights(cluster);
        let (layout, image) = Layout::of_app(APP, "unattended", 1 << 20);
        let mut up = cluster.ociseed(&format!("up {} --self-repair {flags}", layout.path().display()));
        up.arg("--program").arg(static_ociseed_path()).ok();
        Self { cluster, layer: digest(&layout.first_layer(&image)).into(), rights_before }
    }

    /// Gives the time from when the node was ready until it had pulled `image`.
    pub fn join(&self, number: u32, pause: &str, image: &str) -> Duration {
        self.cluster.control().words(&format!("join {number} {pause}")).ok();
        let joined = Instant::now();
        assert_eq!(self.cluster.run_once_possible(&format!("node{number}"), image), "unattended");
        joined.elapsed()
    }

    /// Gives the time that it took. It fails after two minutes.
    pub fn drain(&self, number: u32) -> Duration {
        let started = Instant::now();
        let drain = format!("drain node{number} --ignore-daemonsets --force --timeout 2m");
        self.cluster.kubectl(&drain).ok();
        started.elapsed()
    }

    /// Gives the time that the drain took.
    pub fn retire(&self, number: u32) -> Duration {
        let taken = self.drain(number);
        self.remove(number);
        taken
    }

    pub fn remove(&self, number: u32) {
        self.cluster.control().words(&format!("kill node{number}")).ok();
        self.cluster.kubectl(&format!("delete node node{number}")).ok();
    }

    /// `status` changes nothing, so the seed has got there by itself.
    pub fn assert_whole(&self) -> Value {
        let status = eventually("the seed to be healthy", || {
            std::thread::sleep(Duration::from_secs(2));
            let status = self.cluster.ociseed("status -o json").outcome();
            // A seed can be healthy in the middle of a repair, which then goes on to start the mirror's pods anew.
            let is_under_repair = self.cluster.item("leases -n ociseed", "seed-lock").is_some();
            (status.is_ok() && !is_under_repair).then(|| status.json())
        });
        let fetch =
            format!("curl -fsS --noproxy '*' http://127.0.0.1:30050/v2/team/app/blobs/{} | sha256sum", self.layer);
        for node in self.cluster.items("nodes") {
            self.cluster.on(name_of(&node), &fetch).ok().prints(&[&self.layer[7..]]);
        }
        status
    }

    pub fn down(&self) {
        self.cluster.ociseed("down --yes").ok().says(&["Removing self-repair"]);
        assert_eq!(rights(self.cluster), self.rights_before);
    }
}

impl Drop for Unattended<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in ["get pods,pdb -o wide", "logs -l app.kubernetes.io/component=repair --prefix --tail 80"] {
                eprintln!("{}", self.cluster.kubectl(&format!("-n ociseed {line}")).outcome().stdout);
            }
            eprintln!("{}", self.cluster.ociseed("status").outcome().stderr);
        }
    }
}

fn rights(cluster: &Testbed) -> BTreeSet<String> {
    let all = cluster.items("clusterroles,clusterrolebindings");
    all.iter().map(|object| name_of(object).to_owned()).filter(|name| name.contains("seed")).collect()
}

fn self_repair_outlasts_its_only_node() {
    let cluster = Testbed::cluster("unattended", "--nodes 1");
    cluster.ociseed("up --self-repair").arg(app("x").path()).fails(&["static Linux program", "--program FILE"]);
    let seed = Unattended::up(&cluster, "--storage node");
    let pod = cluster.items("pods -n ociseed -l app.kubernetes.io/component=repair").remove(0);
    cluster.add_namespace("strict", "restricted");
    let mut spec = pod["spec"].clone();
    spec["serviceAccountName"] = "default".into();
    let copy =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "copy", "namespace": "strict"}, "spec": spec});
    cluster.kubectl("create --dry-run=server -f -").ok_with_input(&copy.to_string());
    let account = "--as system:serviceaccount:ociseed:seed-repair";
    for denied in ["get secrets -n default", "list pods -n default", "patch nodes", "create rolebindings -n ociseed"] {
        cluster.kubectl(&format!("auth can-i {denied} {account}")).outcome().exits(1).prints(&["no"]);
    }

    seed.join(2, "3.11", AT_THE_SEED);
    seed.retire(1);
    seed.assert_whole();
    assert!(!cluster.items("events -n ociseed --field-selector reason=Repaired").is_empty());

    // No command takes its image, and another program takes the place of the first.
    let its_images = || {
        let status = cluster.ociseed("status -o json").outcome().json();
        let names = status["images"].as_array().unwrap().iter().map(|image| image["name"].to_string());
        Vec::from_iter(names.filter(|name| name.contains("self-repair")))
    };
    let first = its_images();
    cluster.ociseed("rm ociseed.local/self-repair").fails(&["add --no-self-repair"]);
    let next = cluster.file("next-program");
    std::fs::write(&next, [std::fs::read(static_ociseed_path()).unwrap(), vec![0]].concat()).unwrap();
    cluster.ociseed("repair --program").arg(next).ok().says(&["Giving self-repair this release"]);
    let second = its_images();
    assert!(first.len() == 1 && second.len() == 1 && first != second, "{first:?} {second:?}");
    cluster.ociseed("up").arg(app("unattended").path()).fails(&["its self-repair"]);
    seed.down();
}

fn one_repair_serves_later_nodes_and_their_network_plugin() {
    let cluster = pool::take();
    let (mut layout, _) = Layout::of_app(APP, "hello", 1000);
    layout.name(&layout.app("installed", 1000), "a.io/network:1");
    cluster.ociseed("up").arg(layout.path()).ok();
    let relays = cluster.items("pods -n ociseed -l app.kubernetes.io/component=relay");
    assert!(relays.iter().all(|pod| pod["spec"]["priorityClassName"] == "system-node-critical"));

    let labels = json!({"app": "network"});
    let pod = json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}], "automountServiceAccountToken": false,
        "nodeSelector": {"kubernetes.io/hostname": "node3"},
        "volumes": [{"name": "cni", "hostPath": {"path": "/etc/cni/net.d", "type": "DirectoryOrCreate"}}],
        "containers": [{"name": "install", "image": "127.0.0.1:30050/a.io/network:1"}]});
    cluster.apply(&[json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "network-plugin"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})]);
    let risks = || cluster.ociseed("status -o json").outcome().json()["risks"].to_string();
    assert!(!risks().contains("circle"));
    cluster.control().words("join-bare 3").ok();
    assert_eq!(cluster.run_after_move("node3", AT_THE_SEED), "hello");

    cluster.control().words("join 4 3.11").ok();
    cluster.kubectl("annotate node node4 cluster.x-k8s.io/machine=any").ok();
    assert!(risks().contains("--self-repair"));
    cluster.ociseed("repair").ok();
    cluster.control().words("join 5 3.11").ok();
    assert_eq!(cluster.run_once_possible("node5", AT_THE_SEED), "hello");

    cluster.ociseed("add --expose node-port --no-probe").ok();
    assert!(risks().contains("default/network-plugin"), "{}", risks());
    cluster.ociseed("down --yes").ok();
}

fn the_watch_repairs_and_tells() {
    let site = crate::site::Site::new("watched", "restricted");
    site.up(&app("hello"), "").ok();
    let port = free_port();
    let mut watch = site.ociseed(&format!("repair --watch --metrics-port {port}")).start();
    watch.after("The seed is healthy");
    let metrics = || command("curl").words(&format!("-fsS --noproxy * http://127.0.0.1:{port}/metrics")).ok();
    metrics().prints(&["ociseed_healthy 1", "ociseed_repairs_total 0"]);

    site.kubectl("delete service seed").ok();
    watch.after("The repair has ended");
    assert_eq!(site.run_moved_app(), "hello");
    let event = eventually("an Event", || site.items("events --field-selector reason=Repaired").pop());
    assert!(event["message"].as_str().unwrap().contains("its Service is gone"), "{event}");
    eventually("the count", || metrics().stdout.contains("ociseed_repairs_total 1").then_some(()));
    site.down("");
    watch.after("there is no seed");
    watch.signal(libc::SIGTERM);
    watch.wait().exits(0);
    site.assert_as_found();
}
