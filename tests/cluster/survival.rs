//! A seed made with no flags meets all that is ordinary in a cluster's life. Its sources are gone by then.

use crate::site::name_of;
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::provisioner::{CLASS, while_provisioning};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => on_three_nodes, on_one_node, every_node_is_replaced_in_turn, on_a_class_where_nodes_get_replaced]
}

struct Seed<'a> {
    cluster: &'a Testbed,
    layer: String,
}

impl<'a> Seed<'a> {
    /// Just too large for ConfigMaps.
    fn up(cluster: &'a Testbed, storage: &str) -> Self {
        let (layout, image) = Layout::of_app(APP, "lasting", 65 << 20);
        assert_eq!(cluster.ociseed("up -o json").arg(layout.path()).ok().json()["storage"], storage);
        Self { cluster, layer: digest(&layout.first_layer(&image)).into() }
    }

    fn nodes(&self) -> Vec<String> {
        self.cluster.items("nodes").iter().map(|node| name_of(node).into()).collect()
    }

    fn pods(&self) -> Vec<Value> {
        self.cluster.items("pods -n ociseed -l app.kubernetes.io/component=registry")
    }

    fn hosts(&self) -> Vec<String> {
        self.cluster.seed_pods("ociseed").iter().map(|pod| pod["spec"]["nodeName"].as_str().unwrap().into()).collect()
    }

    fn kubectl(&self, line: &str) {
        self.cluster.kubectl(&format!("-n ociseed {line}")).ok();
    }

    /// A node that has the layer already would not fetch it in a pull.
    fn await_whole(&self, after: &str) {
        let fetch = format!(
            "curl -fsS -m 20 --noproxy '*' http://127.0.0.1:30050/v2/team/app/blobs/{} | sha256sum",
            self.layer
        );
        let node = self.nodes().pop().unwrap();
        eventually(&format!("the seed to be whole after {after}"), || {
            self.cluster.seed_pods("ociseed");
            let is_healthy = self.cluster.ociseed("status").outcome().is_ok();
            (is_healthy && self.cluster.on(&node, &fetch).outcome().stdout.starts_with(&self.layer[7..])).then_some(())
        });
    }

    fn await_other_pods(&self, old: &[Value]) {
        let is_old = |pod: &Value| old.iter().any(|own| own["metadata"]["uid"] == pod["metadata"]["uid"]);
        eventually("the old pods to go", || (!self.pods().iter().any(is_old)).then_some(()));
    }

    fn cut_power(&self) {
        let nodes = self.nodes();
        nodes.iter().for_each(|node| drop(self.cluster.control().args(["kill", node]).ok()));
        self.cluster.boot(&Vec::from_iter(nodes.iter().map(String::as_str)));
    }

    /// These nodes have no systemd to tell their kubelets of a shutdown, so this does what a kubelet then would.
    fn shut_down_in_order(&self) {
        let pods = self.pods();
        self.nodes().iter().for_each(|node| self.cluster.stop_kubelet(node));
        for pod in &pods {
            let id = pod["status"]["containerStatuses"][0]["containerID"]
                .as_str()
                .unwrap()
                .trim_start_matches("containerd://");
            self.cluster.on(pod["spec"]["nodeName"].as_str().unwrap(), &format!("ctr -n k8s.io tasks kill {id}")).ok();
            let ended = json!({"status": {"phase": "Failed", "reason": "Terminated"}});
            self.cluster.api().merge(&format!("{}/status", self.cluster.api().path_of(pod)), &ended).unwrap();
        }
        self.await_other_pods(&pods);
        self.cut_power();
    }

    fn evict_for_disk_pressure(&self) {
        let (hosts, pods) = (self.hosts(), self.pods());
        let pressure = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "evictionHard": {"nodefs.available": "99.9%"}});
        let on_each = |script: &str| {
            std::thread::scope(|scope| {
                for node in &hosts {
                    scope.spawn(|| self.cluster.restart_kubelet(node, script));
                }
            })
        };
        on_each(&format!("echo '{pressure}' >/etc/kubernetes/kubelet.d/full.conf"));
        self.await_other_pods(&pods);
        assert!(!self.cluster.items("events -n ociseed --field-selector reason=Evicted").is_empty());
        // A real node's pause image is pinned against the garbage collection that came first.
        on_each(&format!(
            "rm /etc/kubernetes/kubelet.d/*; ctr -n k8s.io images import {}",
            self.cluster.file("pause.tar").display()
        ));
    }

    fn drain(&self, node: &str) {
        self.kubectl(&format!("drain {node} --ignore-daemonsets --timeout 2m"));
    }

    fn remove(&self, node: &str) {
        self.cluster.control().args(["kill", node]).ok();
        self.kubectl(&format!("delete node {node}"));
    }

    fn meets_all_that_is_ordinary(&self) {
        self.kubectl("delete pods --all");
        self.await_whole("every pod was deleted");
        for node in self.nodes() {
            self.drain(&node);
            self.kubectl(&format!("uncordon {node}"));
        }
        self.await_whole("a drain of every node");

        let pods = self.pods();
        self.kubectl("scale statefulset seed --replicas 0");
        self.await_other_pods(&pods);
        self.kubectl(&format!("scale statefulset seed --replicas {}", pods.len()));
        self.await_whole("scaling to zero");

        // The controller forgets the old template as soon as no pod is left that has it.
        let pods = self.pods();
        self.cluster.without_scheduler(|| {
            self.kubectl("rollout restart statefulset seed");
            self.await_other_pods(&pods[pods.len() - 1..]);
            self.kubectl("rollout undo statefulset seed");
        });
        self.await_whole("a rollout was undone");
        let pods = self.pods();
        self.kubectl("rollout restart statefulset seed");
        self.await_other_pods(&pods);
        self.await_whole("a rollout");

        let (other, _) = Layout::of_app("a.io/other:1", "other", 1000);
        self.cluster.ociseed("load").arg(other.path()).fails(&["never replaces"]);
        self.cluster.ociseed("add --no-probe").arg(other.path()).ok();
        drop(other);

        self.cut_power();
        self.await_whole("a power cut");
        self.shut_down_in_order();
        self.await_whole("an orderly shutdown");
        self.evict_for_disk_pressure();
        self.await_whole("disk pressure");
        for (name, message) in [(APP, "lasting"), ("a.io/other:1", "other")] {
            assert_eq!(self.cluster.run_after_move("node1", &format!("127.0.0.1:30050/{name}")), message);
        }
    }

    fn down(&self) {
        self.cluster.ociseed("down").ok();
        eventually("the volumes to go", || self.cluster.items("persistentvolumes").is_empty().then_some(()));
        for node in self.nodes() {
            assert_eq!(self.cluster.blobs_on(&node, "ociseed").unwrap_or_default().len(), 0, "{node}");
        }
    }
}

fn on_one_node() {
    let cluster = Testbed::cluster("one-node", "--nodes 1");
    let seed = Seed::up(&cluster, "node");
    seed.meets_all_that_is_ordinary();
    seed.down();
}

fn on_three_nodes() {
    let cluster = Testbed::cluster("three-nodes", "--nodes 3");
    let seed = Seed::up(&cluster, "node");
    seed.meets_all_that_is_ordinary();

    let hosts = seed.hosts();
    cluster.control().args(["kill", &hosts[0]]).ok();
    let folder = format!("/var/lib/kubelet/ociseed/ociseed_seed on {}", hosts[0]);
    cluster.ociseed("down").fails(&[&folder, "`ociseed down` again"]);
    assert_eq!(cluster.blobs_on(&hosts[1], "ociseed").unwrap().len(), 0);
    cluster.boot(&[&hosts[0]]);
    seed.down();
}

fn every_node_is_replaced_in_turn() {
    let cluster = pool::take();
    let seed = Seed::up(&cluster, "node");
    let advice = |words: &str| {
        let status = cluster.ociseed("status -o json").fails(&[words]).json();
        assert_eq!(status["problems"][0]["command"], "ociseed repair");
    };
    // The new nodes have another tag of the carrier.
    cluster.control().words("join 3 3.11").ok();
    seed.drain("node1");
    seed.remove("node1");
    cluster.kubectl("drain node2 --ignore-daemonsets --timeout 3s").fails(&["disruption budget"]);
    advice("a drain of node2 waits");
    cluster.ociseed("repair").ok();
    cluster.control().words("join 4 3.11").ok();
    seed.drain("node2");
    seed.remove("node2");
    advice("has left the cluster");
    cluster.ociseed("repair").ok();
    seed.await_whole("every node was replaced");
    assert_eq!(cluster.run_after_move("node4", &format!("127.0.0.1:30050/{APP}")), "lasting");
    assert_eq!((seed.hosts().len(), cluster.items("persistentvolumes").len()), (2, 4));
    seed.down();
}

fn on_a_class_where_nodes_get_replaced() {
    let cluster = pool::take();
    cluster.kubectl("annotate nodes --all cluster.x-k8s.io/machine=any").ok();
    while_provisioning(&cluster, || {
        let seed = Seed::up(&cluster, "class");
        for (old, new) in [("node1", "3"), ("node2", "4")] {
            cluster.control().args(["join", new]).ok();
            seed.drain(old);
            seed.remove(old);
            seed.await_whole("a node was replaced");
        }
        seed.kubectl("delete pods --all");
        seed.await_whole("every pod was deleted");

        let claims = |field: &str| {
            Vec::from_iter(
                cluster
                    .items("persistentvolumeclaims -n ociseed")
                    .iter()
                    .map(|own| own.pointer(field).cloned().unwrap()),
            )
        };
        let (uids, (small, _)) = (claims("/metadata/uid"), Layout::of_data("a.io/small:1", 1000));
        let add = |flags: &str| cluster.ociseed(&format!("add {} --no-probe {flags}", small.path().display()));
        add("--storage-class absent").fails(&["no StorageClass absent", CLASS]);
        add("--storage-size 5Gi").ok();
        assert_eq!(
            (claims("/metadata/uid"), claims("/status/capacity/storage")),
            (uids.clone(), vec![json!("5Gi"); 2])
        );
        cluster.kubectl(&format!("patch storageclass {CLASS} -p")).arg(r#"{"allowVolumeExpansion": false}"#).ok();
        add("--storage-size 6Gi").ok().says(&["moves to larger ones"]);
        assert_eq!(claims("/status/capacity/storage"), vec![json!("6Gi"); 2]);
        seed.await_whole("it moved to larger claims");
        seed.down();
        assert_eq!(std::fs::read_dir(cluster.file("volumes")).unwrap().count(), 0);
    });
}
