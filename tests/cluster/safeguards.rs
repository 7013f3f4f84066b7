//! What keeps others in the cluster from harming a seed: the reservation of its port, and the hold on a lone node's drain.

use crate::site::{Site, app};
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::APP;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository};
use serde_json::{Value, json};

pub fn all() -> Vec<Trial> {
    tests![[Testbed] => no_tenant_can_take_the_port, a_seed_does_without_a_reservation_that_it_cannot_have,
        the_drain_of_the_only_copy_waits_once_another_node_has_joined]
}

fn risks(status: &Value) -> Vec<&str> {
    status["risks"].as_array().unwrap().iter().map(|risk| risk["kind"].as_str().unwrap()).collect()
}

fn no_tenant_can_take_the_port() {
    let (site, layout) = (Site::new("reserved", "privileged"), app("hello"));
    let take_the_port = || site.kubectl(&format!("create service nodeport tenant --tcp 80 --node-port {}", site.port));
    site.up(&layout, "").ok().never_says("not reserved");
    take_the_port().fails(&["already allocated"]);
    assert_eq!(site.run_app(), "hello");

    // The seed's own NodePort takes the place of the reservation, and gives it back.
    site.up(&layout, "--expose node-port").ok();
    assert_eq!(site.items("services").len(), 1);
    site.up(&layout, "--expose host-network").ok();
    take_the_port().fails(&["already allocated"]);

    site.kubectl("delete service seed-port").ok();
    site.ociseed("status").fails(&["Service seed-port", "ociseed repair"]);
    assert_eq!(risks(&site.ociseed("repair -o json").ok().json()), [""; 0]);
    site.down("");
}

fn a_seed_does_without_a_reservation_that_it_cannot_have() {
    let (mut site, layout) = (Site::new("unreserved", "privileged"), app("hello"));
    let hard = json!({"services.nodeports": "0"});
    site.furnish(&[
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "ports"}, "spec": {"hard": hard}}),
    ]);
    eventually("the quota to count", || site.items("resourcequotas")[0]["status"]["used"].is_object().then_some(()));
    site.up(&layout, "").ok().says(&["is not reserved", "exceeded quota"]);
    assert_eq!(risks(&site.ociseed("status -o json").ok().json()), ["port"]);
    site.kubectl(r#"patch resourcequota ports -p {"spec":{"hard":{"services.nodeports":"1"}}}"#).ok();
    eventually("the quota to rise", || (site.items("resourcequotas")[0]["status"]["hard"] != hard).then_some(()));

    // Without its label, the reservation gets rules as it would from a proxy that does not heed the label.
    let api = site.cluster.proxy("");
    api.proxy.set(|request| {
        request.body =
            String::from_utf8_lossy(&request.body).replace("service-proxy-name", "service-proxy-none").into();
        ociseed_tests::proxy::Verdict::Pass
    });
    api.route(site.ociseed("repair --timeout 10s")).ok().says(&["Trying without the reservation", "is not reserved"]);
    assert_eq!((site.items("services").len(), site.run_app().as_str()), (1, "hello"));
    assert!(site.ociseed("status").ok().stdout.contains("Risk:      port"));
    site.ociseed("add").arg(app("again").path()).ok().never_says("Trying without");
    site.down("");
}

fn the_drain_of_the_only_copy_waits_once_another_node_has_joined() {
    let (cluster, layout) = (Testbed::cluster("held", "--nodes 1"), app("hello"));
    let policies = || {
        cluster.items("validatingadmissionpolicies").len() + cluster.items("validatingadmissionpolicybindings").len()
    };
    let drain = |flags: &str| cluster.kubectl(&format!("drain node1 --ignore-daemonsets {flags}"));
    let grant = |role: &str| {
        cluster.kubectl(&format!("create clusterrolebinding {role} --clusterrole ociseed-{role} --user operator")).ok();
    };
    cluster.kubectl("apply --server-side -f").arg(repository().join("docs/rbac")).ok();
    for role in ["seed", "relays", "via-stream", "survey", "node-storage", "namespace"] {
        grant(role);
    }
    cluster
        .ociseed("up --via stream --as operator")
        .arg(layout.path())
        .ok()
        .says(&["nothing holds a drain", "ociseed-drain-hold"]);
    assert_eq!(risks(&cluster.ociseed("status -o json").ok().json()), ["drain"]);
    grant("drain-hold");
    assert_eq!(risks(&cluster.ociseed("repair --as operator -o json").ok().json()), [""; 0]);
    cluster.ociseed("down --yes --as operator").ok();
    assert_eq!(policies(), 0);
    cluster.ociseed("up --via stream").arg(layout.path()).ok().never_says("nothing holds");

    // A node that cannot take a copy does not count.
    cluster.control().words("join 2").ok();
    let evict = |pod: &str| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod, "namespace": "ociseed"},
            "deleteOptions": {"dryRun": ["All"]}});
        let path = format!("/api/v1/namespaces/ociseed/pods/{pod}/eviction");
        cluster.aim(layout.shell(&format!("echo '{eviction}' | kubectl create --raw {path} -f -"))).outcome()
    };
    eventually("the hold to count the new node", || (!evict("seed-0").is_ok()).then_some(()));
    let relay = cluster.items("pods -n ociseed -l app.kubernetes.io/component=relay")[0]["metadata"]["name"].take();
    evict(relay.as_str().unwrap()).exits(0);
    cluster.kubectl("cordon node2").ok();
    eventually("the hold to pass over the cordoned node", || evict("seed-0").is_ok().then_some(()));
    cluster.kubectl("uncordon node2").ok();
    eventually("the hold to count the node again", || (!evict("seed-0").is_ok()).then_some(()));

    drain("--timeout 30s").fails(&["the only copy", "ociseed repair"]);
    eventually("the new node to list its images", || {
        cluster.items("nodes")[1]["status"]["images"].is_array().then_some(())
    });
    cluster.ociseed("repair").ok();
    assert_eq!((policies(), cluster.seed_pods("ociseed").len()), (0, 2));
    eventually("the API server to drop the hold", || evict("seed-0").is_ok().then_some(()));
    drain("--timeout 2m").ok();
    cluster.control().words("kill node1").ok();
    cluster.kubectl("delete node node1").ok();
    assert_eq!(cluster.run_after_move("node2", &format!("127.0.0.1:30050/{APP}")), "hello");
}
