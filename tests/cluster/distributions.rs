//! Real nodes with containerd 1 and 2 that have other distributions' folders, settings and Node objects.

use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use ociseed_tests::webhook::Webhook;
use serde_json::json;
use std::process::Command;

const K3S: &str = "/var/lib/rancher/k3s/agent/etc/containerd/certs.d";
const MICROK8S: &str = "/var/snap/microk8s/current/args/certs.d";
const USUAL: &str = "/etc/containerd/certs.d";
const NODES: [&str; 2] = ["node1", "node2"];
/// Like CRI-O, this containerd knows only what the drop-ins said at its last reload.
const RELOAD_CRIO: &str = r#"
    cd /etc/containerd/certs.d; rm -rf ./*
    mkdir 127.0.0.1:30050; echo 'server = "https://127.0.0.1:30050"' >127.0.0.1:30050/hosts.toml
    for host in $(find /etc/containers -name '*.conf' | xargs -r sed -En 's/^(prefix|location) = "([^"/]*)"/\2/p'); do
        case $host in
            127.0.0.1:*) ;;
            *) mkdir -p "$host"; echo '[host."http://127.0.0.1:5051"]' >"$host/hosts.toml" ;;
        esac
    done
    authority=/etc/containers/certs.d/127.0.0.1:30050/ociseed.crt
    [[ ! -e $authority ]] || echo "ca = '$authority'" >>127.0.0.1:30050/hosts.toml"#;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => each_node_gets_its_distributions_folder, a_runtimes_settings_are_mended_or_explained]
}

struct Site<'a> {
    cluster: &'a Testbed,
    webhook: Webhook<'a>,
    layout: Layout,
}

impl<'a> Site<'a> {
    fn new(cluster: &'a Testbed) -> Self {
        cluster.add_namespace("ociseed", "privileged");
        Self { cluster, webhook: Webhook::new(cluster, "nodes", "nodes/status", "any"), layout: app("hello") }
    }

    /// From now on, this one `field` of this one node's `nodeInfo` is `value`.
    fn pretend(&self, node: &'static str, field: &'static str, value: &'static str) {
        self.webhook.set(move |own| match own["metadata"]["name"] == node {
            true => json!([{"op": "replace", "path": format!("/status/nodeInfo/{field}"), "value": value}]),
            false => json!([]),
        });
        eventually("the node to change", || {
            let patched = self.cluster.kubectl(&format!("patch node {node} --subresource status -p {{}} -o json")).ok();
            (patched.json()["status"]["nodeInfo"][field] == value).then_some(())
        });
    }

    fn up(&self, flags: &str) -> Command {
        self.cluster.ociseed(&format!("up {} {flags}", self.layout.path().display()))
    }

    /// Every path in the node's folders, with its owner, mode and content.
    fn files(&self, node: &str) -> String {
        let find = format!("find {USUAL}/ {K3S} {MICROK8S} /etc/containers 2>/dev/null");
        let script = format!("{find} -printf '%p %U:%G %m\\n' | sort || :; {find} -type f | sort | xargs -r cat || :");
        self.cluster.on(node, &script).ok().stdout
    }

    fn write(&self, node: &str, path: &str, text: &str) {
        self.cluster.on(node, &format!("install -D -m 644 /dev/stdin {path}")).ok_with_input(text);
    }
}

fn each_node_gets_its_distributions_folder() {
    let cluster = &Testbed::with_containerd_2("distributions");
    let site = Site::new(cluster);
    // This k3s uses the node's own containerd.
    site.pretend("node1", "kubeletVersion", "v1.34.1+k3s1");
    cluster.kubectl("label node node2 microk8s.io/cluster=true").ok();
    // containerd follows the link, and a writer that went for the usual folder would not find the other.
    let link = |folder| format!("mkdir -p {folder}; rmdir {USUAL}; ln -s {folder} {USUAL}");
    cluster.on("node2", &link(MICROK8S)).ok();
    site.write("node2", &format!("{MICROK8S}/example.com/hosts.toml"), "server = \"https://example.com\"\n");
    cluster.on("node2", &format!("chown -R 0:998 {MICROK8S}; chmod -R ug+rwX,o= {MICROK8S}")).ok();
    let folders = || {
        let ledger = cluster.kubectl("-n ociseed get configmap seed-mirror -o json").ok().json();
        let ledger: serde_json::Value = serde_json::from_str(ledger["data"]["ledger.json"].as_str().unwrap()).unwrap();
        NODES.map(|node| ledger["nodes"][node]["folder"].as_str().unwrap().to_owned())
    };
    site.up("--mirror --probe all").ok();
    assert_eq!(folders(), [USUAL, MICROK8S]);
    cluster.ociseed("down").ok();

    cluster.on("node1", &link(K3S)).ok();
    let (objects, before) = (cluster.objects(Some("ociseed")), NODES.map(|node| site.files(node)));
    site.up("--mirror --probe all").ok();
    assert_eq!(folders(), [K3S, MICROK8S]);
    assert!(site.files("node2").contains("example.com/hosts.toml 0:998 660"));
    eventually("a joiner on each node", || {
        let joiners = cluster
            .items("pods -n ociseed -l app.kubernetes.io/component=joiner --field-selector status.phase=Running");
        (joiners.len() == 2).then_some(())
    });
    let nodes = cluster.ociseed("status --nodes -o json").ok().json()["nodes"].take();
    assert_eq!([&nodes[0]["distribution"], &nodes[1]["distribution"]], ["k3s", "microk8s"]);
    let settings = site.up("--mirror-config manual").ok().stdout;
    assert!(
        settings.contains("/etc/rancher/k3s/registries.yaml")
            && settings.contains("endpoint: [\"http://127.0.0.1:5051\"]")
    );
    assert_eq!(NODES.map(|node| site.files(node)), before);
    cluster.down_to(&objects, Some("ociseed"), "").says(&["take the mirror out"]);

    site.write("node1", &format!("{K3S}/example.com/hosts.toml"), "# File generated by k3s. DO NOT EDIT.\n");
    let before = NODES.map(|node| site.files(node));
    site.up("--mirror --no-probe").fails(&["node1", "would overwrite", "--mirror-config manual"]);
    assert_eq!(NODES.map(|node| site.files(node)), before);

    site.pretend("node1", "osImage", "Talos (v1.11.2)");
    site.up("--mirror").fails(&["node1: it runs Talos", "--mirror-config manual"]).never_says("Starting");
    for (system, form) in
        [("Talos (v1.11.2)", "machine:\n  registries:"), ("Talos (v1.12.0)", "kind: RegistryMirrorConfig")]
    {
        site.pretend("node1", "osImage", system);
        let version = system.split(['(', ')']).nth(1).unwrap();
        let all = site.up("--mirror-config manual --no-probe -o json").ok().json()["mirrorSettings"].take();
        let text = all.as_array().unwrap().iter().find(|own| own["distribution"] == "talos").unwrap()["text"]
            .as_str()
            .unwrap();
        assert!(text.contains(form), "{text}");
        let validate = format!(
            r#"cat >patch.yaml; talosctl gen config a https://192.0.2.1:6443 -t worker -o worker.yaml \
                --talos-version {version} --config-patch @patch.yaml --with-docs=false --with-examples=false
            talosctl validate --mode metal --config worker.yaml; cat worker.yaml"#
        );
        let folder = Layout::default();
        let config = folder.shell(&validate).ok_with_input(text).stdout;
        assert!(config.contains("example.com") && config.contains("http://127.0.0.1:5051"), "{config}");
    }
    let table = cluster.ociseed("status --nodes").fails(&["original names do not work", "apply the settings"]).stdout;
    assert!(table.contains("node1  yes    no") && table.contains("talosctl"), "{table}");
    let mirror = "[host.\"http://127.0.0.1:5051\"]\n";
    NODES.iter().for_each(|node| site.write(node, &format!("{USUAL}/example.com/hosts.toml"), mirror));
    cluster.ociseed("status --nodes").ok();
    assert_eq!(cluster.run_on("node1", APP), "hello");
    cluster.down_to(&objects, Some("ociseed"), "");
}

fn a_runtimes_settings_are_mended_or_explained() {
    let cluster = &Testbed::with_containerd_2("runtimes");
    let (site, own) = (Site::new(cluster), format!("{USUAL}/127.0.0.1:30050/hosts.toml"));
    NODES.iter().for_each(|node| {
        site.write(node, &format!("{USUAL}/_default/hosts.toml"), "server = \"https://harbor.corp.test\"\n")
    });
    let (objects, before) = (cluster.objects(Some("ociseed")), NODES.map(|node| site.files(node)));
    site.up("").fails(&["_default/hosts.toml", "pass --mirror", &own]).never_says("pinned");
    assert_eq!(site.up("--mirror --probe all -o json").ok().json()["expose"], "host-network");
    NODES.iter().for_each(|node| assert_eq!(cluster.run_on(node, &format!("127.0.0.1:30050/{APP}")), "hello"));
    cluster.down_to(&objects, Some("ociseed"), "");
    assert_eq!(NODES.map(|node| site.files(node)), before);
    NODES.iter().for_each(|node| drop(cluster.on(node, &format!("rm -r {USUAL}/_default")).ok()));

    site.pretend("node2", "containerRuntimeVersion", "containerd://2.2.1");
    let unread = [
        "names two folders",
        "[plugins.\"io.containerd.cri.v1.images\".registry]",
        "config_path = \"/etc/containerd/unread\"",
    ];
    site.up("--mirror --mirror-dir /etc/containerd/unread --node node1").fails(&unread);

    // This containerd insists on TLS as CRI-O does, and reads none of CRI-O's files.
    site.pretend("node2", "containerRuntimeVersion", "cri-o://1.37.0");
    site.write("node2", &own, "server = \"https://127.0.0.1:30050\"\n");
    cluster.on("node2", "mkdir -p /etc/containers/registries.conf.d").ok();
    let before = site.files("node2");
    site.up("--node node1").fails(&["refuses plain HTTP", "insecure = true"]).never_says("). Trying ");
    let load = format!("load {} --mirror", site.layout.path().display());
    cluster.ociseed(&load).fails(&["CRI-O"]).never_says("Uploading");
    site.up("--node node1 --mirror")
        .ok()
        .never_says("Nodes can pull")
        .says(&["systemctl reload crio", "no node has pulled from the seed yet"]);
    let written = site.files("node2");
    assert!(written.contains("certs.d/127.0.0.1:30050/ociseed.crt") && !written.contains("insecure"), "{written}");
    cluster.ociseed("status").fails(&["unhealthy", "node2: CRI-O has not been reloaded"]);
    cluster.ociseed("status -A").fails(&["no pull through the mirror has worked yet"]);
    let reload = || cluster.on("node2", RELOAD_CRIO).ok();
    reload();
    cluster.ociseed("status").ok();
    cluster.ociseed("status -A").ok();

    let (other, _) = Layout::of_app("a.io/other:1", "other", 1000);
    cluster.ociseed("add").arg(other.path()).ok().says(&["systemctl reload crio"]);
    cluster.ociseed("status").fails(&["node2: CRI-O has not been reloaded"]);
    reload();
    cluster.ociseed("status").ok();
    assert_eq!(cluster.run_on("node2", "a.io/other:1"), "other");

    cluster.ociseed("down").fails(&["CRI-O still asks port 5051", "systemctl reload crio"]);
    cluster.on("node2", "curl -fsS --noproxy '*' http://127.0.0.1:5051/v2/").ok();
    reload();
    cluster.down_to(&objects, Some("ociseed"), "");
    assert_eq!(site.files("node2"), before);
}
