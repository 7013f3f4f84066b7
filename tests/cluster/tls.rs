//! What crosses the nodes' network in clear, and what becomes of a seed's keys.

use crate::access::{secret, status_of};
use crate::site::{Site, app};
use base64::{Engine, prelude::BASE64_STANDARD};
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::{APP, Layout, scratch};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tools::Need::*;
use ociseed_tests::{pool, tests};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("tcpdump")] => nothing_crosses_the_network_in_clear,
        a_node_port_is_not_encrypted_and_require_tls_leaves_it, lost_keys_are_made_anew,
        new_relays_evict_nobody_from_a_full_node]
}

const MANIFEST: &str = "/v2/example.com/team/app/manifests/1";

/// All that the nodes send each other on the replicas' port during `work`.
fn traffic_during(cluster: &Testbed, work: impl FnOnce()) -> Vec<u8> {
    let folder = scratch();
    let script = format!(
        "cd {}; tcpdump -i lan -Z root -B 65536 --immediate-mode -U -w packets tcp port 5000 &
         until [[ -e stop ]]; do sleep 0.1; done; sleep 1; kill $!; wait",
        folder.path().display()
    );
    let mut tcpdump = cluster.on("hub", &script).start();
    tcpdump.after("listening on");
    work();
    std::fs::write(folder.path().join("stop"), "").unwrap();
    tcpdump.wait().exits(0);
    std::fs::read(folder.path().join("packets")).unwrap()
}

fn nothing_crosses_the_network_in_clear() {
    let cluster = pool::borrow();
    cluster.add_namespace("ociseed", "privileged");
    let before = cluster.objects(Some("ociseed"));
    let (layout, image) = Layout::of_app(APP, "sealed", 2 << 20);
    let layers = layout.json_of(&image)["layers"].take();
    let layer = layers.as_array().unwrap().iter().map(|layer| layout.bytes_of(layer)).max_by_key(Vec::len).unwrap();
    let has = |traffic: &[u8], bytes: &[u8]| traffic.windows(bytes.len()).any(|window| window == bytes);
    let has_the_layer = |traffic: &[u8]| layer.chunks_exact(16).step_by(16_384).any(|piece| has(traffic, piece));
    let blob = format!("/v2/team/app/blobs/{}", ociseed_registry::digest::Digest::of(&layer));
    // The Service takes the replicas in turn by chance, so some of these cross to the other node.
    let fetch_often = |address: &str| {
        let fetch = format!("for _ in {{1..20}}; do curl -fsS --noproxy '*' -o /dev/null http://{address}{blob}; done");
        cluster.on("node2", &fetch).ok();
    };

    let traffic = traffic_during(&cluster, || {
        cluster.ociseed("up --via stream --probe all").arg(layout.path()).ok().says(&["Copying to 1 more replica"]);
        assert_eq!(cluster.run_on("node2", &format!("127.0.0.1:30050/{APP}")), "sealed");
        fetch_often("127.0.0.1:30050");
    });
    let password = secret(&cluster, "ociseed", "password");
    let login = BASE64_STANDARD.encode(format!("ociseed:{password}"));
    assert!(traffic.len() > 2 * layer.len(), "only {} bytes were heard", traffic.len());
    assert!(!has(&traffic, login.as_bytes()) && !has(&traffic, b"HTTP/1.1") && !has_the_layer(&traffic));
    assert_eq!(cluster.ociseed("status -o json").ok().json()["encrypted"], true);

    // The same search does find both where a client chooses plain HTTP.
    let service = cluster.item("services -n ociseed", "seed").unwrap()["spec"]["clusterIP"].take();
    let plain_address = format!("ociseed:{password}@{}:5000", service.as_str().unwrap());
    let traffic = traffic_during(&cluster, || fetch_often(&plain_address));
    assert!(has(&traffic, login.as_bytes()) && has_the_layer(&traffic));

    cluster.ociseed("add --require-tls").ok();
    assert_eq!(cluster.on("node2", &status_of(&plain_address, MANIFEST)).ok().stdout, "403");
    fetch_often("127.0.0.1:30050");
    cluster.ociseed("up --via stream").arg(layout.path()).ok();
    assert_eq!(cluster.ociseed("status -o json").ok().json()["requireTls"], true);
    cluster.ociseed("add --no-require-tls").ok();
    assert_eq!(cluster.on("node2", &status_of(&plain_address, MANIFEST)).ok().stdout, "200");
    cluster.down_to(&before, Some("ociseed"), "");
}

fn a_node_port_is_not_encrypted_and_require_tls_leaves_it() {
    let site = Site::new("in-clear", "restricted");
    let layout = app("hello");
    site.up(&layout, "--require-tls").fails(&["--require-tls refuses"]).never_says("Uploading");
    assert_eq!(site.up(&layout, "-o json").ok().json()["encrypted"], false);
    site.ociseed("status").ok().prints(&["plain HTTP"]);
    site.ociseed("add --require-tls").fails(&["--require-tls refuses"]);

    site.cluster.kubectl("label namespace in-clear pod-security.kubernetes.io/enforce=privileged --overwrite").ok();
    let moved = site.ociseed("add --require-tls -o json").ok().json();
    assert_eq!((&moved["expose"], &moved["encrypted"]), (&json!("host-network"), &json!(true)));
    assert_eq!(site.run_app(), "hello");
    site.ociseed("down").ok();
}

fn lost_keys_are_made_anew() {
    let site = Site::new("keyless", "privileged");
    site.up(&app("hello"), "--via stream").ok();
    let authority = secret(&site.cluster, "keyless", "ca.crt");
    site.kubectl("delete secret seed-tls").ok();
    site.ociseed("status").fails(&["seed-tls"]);
    site.cluster.while_pulling("node2", site.port, MANIFEST, || {
        site.ociseed("repair").ok().says(&["gets a new authority"]);
    });
    assert_ne!(secret(&site.cluster, "keyless", "ca.crt"), authority);
    assert_eq!(secret(&site.cluster, "keyless", "rules").matches("certificate ").count(), 1);
    site.cluster.replace_each_replica("keyless");
    eventually("the seed to be healthy", || site.ociseed("status").outcome().is_ok().then_some(()));
    assert_eq!(site.run_moved_app(), "hello");
    site.down("");
}

fn new_relays_evict_nobody_from_a_full_node() {
    let cluster = pool::borrow();
    cluster.add_namespace("ociseed", "privileged");
    let before = cluster.objects(Some("ociseed"));
    cluster.ociseed("up --node node1").arg(app("hello").path()).ok();
    let relay_on_node2 = || {
        let query = "pods -n ociseed -l app.kubernetes.io/component=relay --field-selector spec.nodeName=node2";
        cluster.items(query).remove(0)
    };
    let first = relay_on_node2();
    let relays = cluster.items("daemonsets -n ociseed").remove(0);
    assert_eq!(relays["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"], "100%");

    // Beside the relay, it leaves 2m free.
    let cores = cluster.item("nodes", "node2").unwrap()["status"]["allocatable"]["cpu"].take();
    let cpu = format!("{}m", cores.as_str().unwrap().parse::<u32>().unwrap() * 1000 - 12);
    let image = &first["spec"]["containers"][0]["image"];
    let spec = json!({"nodeName": "node2", "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "site", "image": image, "resources": {"requests": {"cpu": cpu}}}]});
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "of-the-site"}, "spec": spec})]);
    cluster.kubectl("wait --for condition=Ready --timeout 2m pod/of-the-site").ok();
    cluster.ociseed("add --requests cpu=8m --no-probe").ok();
    assert_ne!(first["metadata"]["uid"], relay_on_node2()["metadata"]["uid"]);
    assert_eq!(cluster.run_on("node2", &format!("127.0.0.1:30050/{APP}")), "hello");
    cluster.kubectl("delete pod of-the-site").ok();
    cluster.down_to(&before, Some("ociseed"), "");
}
