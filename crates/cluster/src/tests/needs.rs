//! What the search for an image's users finds.

use super::case::{named, seed};
use super::scripted::Cluster;
use crate::needs;
use ociseed_images::{Images, edit};
use ociseed_registry::digest::Digest;
use serde_json::{Value, json};

const SEED: &str = "127.0.0.1:30050";

fn put(cluster: &Cluster, resource: &str, name: &str, mut object: Value) {
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] = "shop".into();
    cluster.state().store.put(resource, object);
}

async fn users(cluster: &Cluster, images: &Images) -> Vec<Vec<String>> {
    let needs = needs::search(&cluster.api("site"), &seed()).await;
    assert_eq!(needs.unknown, [""; 0]);
    let pullers = needs.pullers(30050);
    images.summaries().iter().map(|image| pullers.users_of(image).into_iter().collect()).collect()
}

#[tokio::test(start_paused = true)]
async fn pods_config_maps_and_webhooks_need_images() {
    let cluster = Cluster::start();
    cluster.inject_sidecar("web", json!({"name": "proxy", "image": format!("{SEED}/a.io/sidecar:1")}));
    let old_digest = Digest::of(b"old");
    let pod = json!({
        "spec": {
            "containers": [{"name": "app", "image": format!("{SEED}/a.io/moved:1")}],
            "ephemeralContainers": [{"name": "shell", "image": "a.io/debug:1"}]},
        "status": {"containerStatuses": [{"name": "app", "imageID": format!("b.io/other-name@{old_digest}")}]}});
    put(&cluster, "pods", "lone", pod);
    let values = json!({"global": {"hub": "a.io/mesh", "tag": "1.20", "proxy": {"image": "proxyv2"}}});
    let data =
        json!({"values": values.to_string(), "config.yaml": "operand:\n  image: a.io/operand:2\n", "broken": "{ ["});
    put(&cluster, "configmaps", "settings", json!({"data": data}));
    let annotations = json!({"example.com/agent-image": "a.io/agent:3"});
    put(&cluster, "mutatingwebhookconfigurations", "agent", json!({"metadata": {"annotations": annotations}}));
    // Another seed's record is no need, and nor is a pod that goes with its deleted workload.
    let labels = json!({"app.kubernetes.io/managed-by": "ociseed"});
    put(&cluster, "configmaps", "record", json!({"metadata": {"labels": labels}, "data": {"image": "a.io/idle:1"}}));
    let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gone", "uid": "1"}]);
    let spec = json!({"containers": [{"name": "app", "image": "a.io/idle:1"}]});
    put(&cluster, "pods", "orphan", json!({"metadata": {"ownerReferences": owners}, "spec": spec}));

    let expected = [
        ("a.io/agent:3", "MutatingWebhookConfiguration shop/agent"),
        ("a.io/debug:1", "Pod shop/lone"),
        ("a.io/idle:1", ""),
        ("a.io/mesh/proxyv2:1.20", "ConfigMap shop/settings"),
        ("a.io/moved:1", "Pod shop/lone"),
        (&format!("a.io/moved@{old_digest}"), "Pod shop/lone"),
        ("a.io/operand:2", "ConfigMap shop/settings"),
        ("a.io/sidecar:1", "Deployment shop/web"),
    ];
    let tagged = expected.iter().filter(|(name, _)| !name.contains('@')).map(|(name, _)| named(name, name));
    let images = tagged.fold(named("a.io/moved:1", "old"), edit::merge);
    let found: Vec<String> = users(&cluster, &images).await.iter().map(|users| users.join("; ")).collect();
    assert_eq!(found, expected.map(|(_, user)| user));
}

#[tokio::test(start_paused = true)]
async fn the_users_of_an_image_do_not_grow_with_its_pods() {
    let cluster = Cluster::start();
    let spec = json!({"containers": [{"name": "app", "image": "a.io/app:1"}]});
    for number in 0..1000 {
        put(&cluster, "pods", &format!("pod{number}"), json!({"spec": spec}));
    }
    let users = users(&cluster, &named("a.io/app:1", "app")).await.remove(0);
    assert_eq!((users.len(), users.contains(&"more pods".into())), (101, true));
}
