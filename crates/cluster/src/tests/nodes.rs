//! Seeds on very many nodes, and on networks that do not tell nodes by their addresses.

use super::case::{images, seed, spec, two_nodes};
use super::run::{LONE_STREAM, NODE_PORT, RELAYED, Run};
use super::scripted::{Cluster, Verdict};
use crate::model::{Expose, Isolation, Probe};
use crate::{access, health};
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn the_record_of_5000_nodes_fits_an_annotation() {
    let cluster = Cluster::of(1);
    let join = |number: u32| {
        let store = &mut cluster.state().store;
        let mut node = (*store.get("nodes", "", "node1").unwrap()).clone();
        let name = format!("ip-10-0-{}-{}.eu-central-1.compute.internal", number / 250, number % 250);
        node["metadata"] = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
        node["status"]["addresses"][0]["address"] = format!("10.0.{}.{}", number / 250, number % 250).into();
        store.put("nodes", node);
    };
    for number in 1..5000 {
        join(number);
    }
    let flags = |request: &mut crate::Request| {
        NODE_PORT(request);
        request.probe = Probe::None;
    };
    Run::new(&cluster, flags).up(images("a")).await.unwrap();
    let account = cluster.state().store.get("serviceaccounts", "site", "seed").unwrap();
    assert!(account["metadata"]["annotations"].to_string().len() < 256 << 10);

    let trouble = async || health::inspect(&cluster.api("site"), &seed()).await.unwrap().trouble();
    assert_eq!(trouble().await, None);
    join(5000);
    assert!(trouble().await.unwrap().to_string().contains("nodes have joined or left"));
    Run::new(&cluster, flags).repair().await.unwrap();
    assert_eq!(trouble().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_run_does_not_wait_for_a_node_that_leaves() {
    let cluster = Cluster::of(3);
    cluster.state().nodes.dead.insert("node3".into());
    let run = Run::new(&cluster, RELAYED);
    let started = Instant::now();
    let leave = async {
        sleep(Duration::from_secs(2)).await;
        cluster.delete("nodes", "node3");
    };
    tokio::join!(run.up(images("a")), leave).0.unwrap();
    assert!(run.said().contains("node3 has no relay, and cannot pull: it has left the cluster"), "{}", run.said());
    assert!(started.elapsed() < Duration::from_secs(15));
}

/// A drain may have let the old replica go, or its node may have died.
#[tokio::test(start_paused = true)]
async fn a_failed_repair_keeps_the_copy_that_it_made_if_that_is_the_last() {
    let cluster = Cluster::of(2);
    Run::new(&cluster, LONE_STREAM).up(images("old")).await.unwrap();
    let pod = cluster.state().store.get("pods", "site", "seed-0").unwrap();
    let old_node = pod["spec"]["nodeName"].as_str().unwrap().to_owned();
    let leaving = old_node.clone();
    cluster.set_rule(move |call, store| {
        if call.verb != "apply" || call.name != "seed-record" {
            return Verdict::Pass;
        }
        // At the commit, the new replica is full, and a drain must not count on it yet.
        assert_eq!(store.get("poddisruptionbudgets", "site", "seed").unwrap()["spec"]["minAvailable"], 2);
        store.remove("nodes", &json!({"metadata": {"name": leaving}}));
        store.remove("pods", &pod);
        Verdict::Status(403)
    });
    let run = Run::new(&cluster, |request| request.flags.replicas = Some(2));
    assert!(run.repair().await.is_err() && run.said().contains("the copies that this run made stay"), "{}", run.said());
    cluster.state().nodes.volumes.remove(&old_node);
    cluster.set_rule(|_, _| Verdict::Pass);

    let status = health::inspect(&cluster.api("site"), &seed()).await.unwrap();
    assert!(status.problems.iter().all(|trouble| trouble.command == "ociseed repair -n site"), "{:?}", status.problems);
    Run::new(&cluster, |_| {}).repair().await.unwrap();
    assert_eq!(cluster.served(), Some(images("old").index()));
    assert_eq!(cluster.state().store.get("poddisruptionbudgets", "site", "seed").map(drop), None);
}

#[test]
fn the_policy_names_no_node_where_the_network_plugin_could_not_match_it() {
    for cannot_name_nodes in [false, true] {
        let mut case = two_nodes();
        case.request.flags.expose = Expose::HostNetwork;
        case.observed.isolation = Isolation { ingress: true, egress: false, cannot_name_nodes };
        let policy = json!(access::network_policy(&spec(&case)).unwrap());
        let rules = policy["spec"]["ingress"].as_array().unwrap();
        assert_eq!(rules.iter().any(|rule| rule["from"].is_null()), cannot_name_nodes, "{policy}");
    }
}
