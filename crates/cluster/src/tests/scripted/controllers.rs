//! What the controllers and the scheduler of the scripted cluster do with a seed's objects.

use super::kubelets::{Nodes, REVISION, claims_of};
use super::store::{OVER_QUOTA, Store, is_ready, is_terminating, text};
use ociseed_registry::digest::Digest;
use serde_json::{Value, json};
use std::sync::Arc;

const CLAIMS: &str = "persistentvolumeclaims";
const VOLUMES: &str = "persistentvolumes";

pub fn add_nodes(store: &mut Store, count: usize) {
    for name in (1..=count).map(|number| format!("node{number}")) {
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
            "images": [{"names": ["registry.k8s.io/pause:3.10"]}],
            "nodeInfo": {"kubeletVersion": "v1.34.0", "operatingSystem": "linux", "architecture": "amd64", "containerRuntimeVersion": "containerd://2.0.0"}});
        store.put(
            "nodes",
            json!({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "status": status}),
        );
    }
    store.put("namespaces", json!({"metadata": {"name": "site"}}));
}

pub fn reconcile(store: &mut Store, nodes: &Nodes) {
    bind(store);
    let mut unwanted = store.seed_pods();
    unwanted.retain(|pod| pod["metadata"]["ownerReferences"].is_array() && !is_terminating(pod));
    for (resource, kind) in
        [("deployments", "ReplicaSet"), ("daemonsets", "DaemonSet"), ("statefulsets", "StatefulSet")]
    {
        for workload in store.in_the_seeds_namespace(resource) {
            let is_its = |pod: &mut Arc<Value>| {
                text(pod, "metadata ownerReferences 0 uid") == text(&workload, "metadata uid")
                    && text(pod, REVISION) == text(&workload["spec"]["template"], REVISION)
            };
            let pods: Vec<_> = unwanted.extract_if(.., is_its).collect();
            unwanted.extend(if kind == "StatefulSet" {
                keep_ordinals(store, &workload, pods)
            } else {
                keep_count(store, nodes, &workload, kind, pods)
            });
        }
    }
    for pod in &unwanted {
        store.terminate("pods", pod);
    }
    for pod in store.seed_pods() {
        match text(&pod, "spec nodeName") {
            "" if !is_terminating(&pod) => follow_the_claims(store, nodes, &pod),
            node if store.get("nodes", "", node).is_none() => store.remove("pods", &pod),
            _ => {}
        }
    }
}

fn new_pod(workload: &Value, kind: &str, suffix: impl std::fmt::Display) -> Value {
    let mut pod = workload["spec"]["template"].clone();
    let metadata = &workload["metadata"];
    (pod["metadata"]["name"], pod["metadata"]["namespace"]) =
        (format!("{}-{suffix}", text(metadata, "name")).into(), metadata["namespace"].clone());
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": kind, "name": metadata["name"], "uid": metadata["uid"]}]);
    pod
}

/// A controller that the quota refuses says so in an event.
fn create(store: &mut Store, workload: &Value, pod: Value) {
    let name = text(workload, "metadata name");
    let event = json!({"metadata": {"name": name, "namespace": "site"}, "involvedObject": {"name": name},
        "type": "Warning", "reason": "FailedCreate", "message": OVER_QUOTA});
    if store.is_quota_used_up() {
        store.put("events", event);
    } else {
        store.remove("events", &event);
        store.put("pods", pod);
    }
}

/// For a Deployment or a DaemonSet. Gives the pods that are to go.
fn keep_count(
    store: &mut Store,
    nodes: &Nodes,
    workload: &Value,
    kind: &str,
    mut pods: Vec<Arc<Value>>,
) -> Vec<Arc<Value>> {
    let template = &workload["spec"]["template"];
    let all_pods = store.all("pods");
    let count = workload["spec"]["replicas"].as_u64().map_or(store.all("nodes").len(), |count| count as usize);
    pods.sort_by_key(|pod| !is_ready(pod));
    let surplus = pods.split_off(count.min(pods.len()));
    let affinity = &template["spec"]["affinity"]["nodeAffinity"];
    let allows = |term: &Value, node: &str| {
        term["matchFields"]
            .as_array()
            .into_iter()
            .flatten()
            .all(|field| (field["operator"] == "In") == (field["values"][0] == node))
    };
    let fits = |node: &String| {
        let terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].as_array();
        let is_alike = |pod: &Value| text(pod, REVISION) == text(template, REVISION) && !is_terminating(pod);
        terms.is_none_or(|terms| terms.iter().any(|term| allows(term, node)))
            && !all_pods.iter().any(|pod| text(pod, "spec nodeName") == node && is_alike(pod))
            && (kind == "DaemonSet" || !nodes.unschedulable.contains(node))
    };
    let mut places: Vec<_> =
        store.all("nodes").iter().map(|node| text(node, "metadata name").to_owned()).filter(fits).collect();
    let preferred =
        text(affinity, "preferredDuringSchedulingIgnoredDuringExecution 0 preference matchFields 0 values 0");
    places.sort_by_key(|node| (node != preferred, nodes.dead.contains(node)));
    for node in places.into_iter().take(count - pods.len()) {
        let mut pod = new_pod(workload, kind, store.history.len());
        pod["spec"]["nodeName"] = node.into();
        create(store, workload, pod);
    }
    surplus
}

/// For a StatefulSet. Gives the pods that are to go.
fn keep_ordinals(store: &mut Store, set: &Value, mut pods: Vec<Arc<Value>>) -> Vec<Arc<Value>> {
    let (spec, hash) = (&set["spec"], Digest::of(set["spec"]["template"].to_string().as_bytes()).hex()[..8].to_owned());
    store.edit("statefulsets", set, |set| {
        set["status"] =
            json!({"replicas": 0, "observedGeneration": set["metadata"]["generation"], "updateRevision": hash})
    });
    let (start, count) = (spec["ordinals"]["start"].as_u64().unwrap_or(0), spec["replicas"].as_u64().unwrap());
    let mut kept = Vec::new();
    for ordinal in start..start + count {
        let mut pod = new_pod(set, "StatefulSet", ordinal);
        let name = text(&pod, "metadata name").to_owned();
        kept.extend(pods.extract_if(.., |pod| text(pod, "metadata name") == name));
        if store.get("pods", "site", &name).is_some() {
            continue;
        }
        let mut is_blocked = false;
        for template in spec["volumeClaimTemplates"].as_array().unwrap() {
            let claim = format!("{}-{name}", text(template, "metadata name"));
            let metadata = json!({"name": claim, "namespace": "site", "labels": spec["selector"]["matchLabels"]});
            let live = store.get(CLAIMS, "site", &claim);
            is_blocked |= is_terminating(
                &live.unwrap_or_else(|| store.put(CLAIMS, json!({"metadata": metadata, "spec": template["spec"]}))),
            );
            let volume = pod["spec"]["volumes"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .find(|claim| claim["name"] == template["metadata"]["name"]);
            volume.unwrap()["persistentVolumeClaim"]["claimName"] = claim.into();
        }
        pod["metadata"]["labels"]["controller-revision-hash"] = hash.as_str().into();
        if !is_blocked {
            create(store, set, pod);
        }
    }
    let may_roll = kept.len() as u64 == count && kept.iter().all(|pod| is_ready(pod));
    pods.extend(
        kept.into_iter().rfind(|pod| may_roll && text(pod, "metadata labels controller-revision-hash") != hash),
    );
    pods
}

/// Schedules a pod to the node of its volumes.
fn follow_the_claims(store: &mut Store, nodes: &Nodes, pod: &Value) {
    let node_of = |name: &&str| {
        let claim = store.get(CLAIMS, "site", name).filter(|claim| !is_terminating(claim))?;
        let volume = store.get(VOLUMES, "", text(&claim, "spec volumeName"))?;
        Some(text(&volume, "spec nodeAffinity required nodeSelectorTerms 0 matchExpressions 0 values 0").to_owned())
    };
    let node = claims_of(pod).iter().map(node_of).collect::<Option<Vec<_>>>().and_then(|mut all| all.pop());
    let node = node.filter(|node| !nodes.unschedulable.contains(node) && store.get("nodes", "", node).is_some());
    let unplaced = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    store.edit("pods", pod, |pod| match node {
        Some(node) => (pod["spec"]["nodeName"], pod["status"]) = (node.into(), json!({})),
        None => pod["status"] = json!({"phase": "Pending", "conditions": unplaced}),
    });
}

/// Binds each volume to the claim that it names, and holds either back from deletion while it is in use.
fn bind(store: &mut Store) {
    for volume in store.all(VOLUMES) {
        let (reference, name) = (&volume["spec"]["claimRef"], text(&volume, "metadata name"));
        let is_meant = |claim: &Arc<Value>| {
            (reference["uid"].is_null() || reference["uid"] == claim["metadata"]["uid"])
                && ["", name].contains(&text(claim, "spec volumeName"))
        };
        match store.get(CLAIMS, "site", text(reference, "name")).filter(is_meant) {
            None if is_terminating(&volume) => store.remove(VOLUMES, &volume),
            None => store.edit(VOLUMES, &volume, |object| {
                object["status"]["phase"] = if reference["uid"].is_null() { "Available" } else { "Released" }.into()
            }),
            Some(claim) => {
                store.edit(VOLUMES, &volume, |object| {
                    (object["spec"]["claimRef"]["uid"], object["status"]["phase"]) =
                        (claim["metadata"]["uid"].clone(), "Bound".into())
                });
                store.edit(CLAIMS, &claim, |object| {
                    (object["spec"]["volumeName"], object["status"]["phase"]) = (name.into(), "Bound".into())
                });
            }
        }
    }
    for claim in store.all(CLAIMS).into_iter().filter(|claim| is_terminating(claim)) {
        let uses = |pod: &Arc<Value>| {
            pod["spec"]["nodeName"].is_string() && claims_of(pod).contains(&text(&claim, "metadata name"))
        };
        if !store.all("pods").iter().any(uses) {
            store.remove(CLAIMS, &claim);
        }
    }
}
