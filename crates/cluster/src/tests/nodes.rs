//! Seeds on very many nodes, and on networks that do not tell nodes by their addresses.

use super::case::{images, seed, spec, two_nodes};
use super::run::{NODE_PORT, Run};
use super::scripted::Cluster;
use crate::model::{Expose, Isolation, Probe};
use crate::{access, health};
use serde_json::json;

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
