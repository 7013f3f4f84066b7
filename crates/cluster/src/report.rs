//! `status --report`: all that somebody far away needs in order to tell what is wrong with a seed.
//!
//! It has no password and no image content, since the survey reads only the metadata of Secrets and chunks.

use crate::model::Seed;
use crate::survey;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use ociseed_kube::{Api, Filter, Kind, Metadata, PodState, collection};
use serde_json::{Value, json};

/// A client-side apply copies the whole object there, with a Secret's data.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const LOGS_AT_ONCE: usize = 16;
/// A large cluster has a relay on each node, and those that work all say the same.
const MOST_PODS: usize = 100;

/// Each file with its name. What cannot be read is named in the last one.
pub async fn files(api: &Api, seed: &Seed) -> Vec<(String, Vec<u8>)> {
    let (mut documents, mut unread, mut pods) = (Vec::new(), Vec::new(), Vec::new());
    match survey::running(api, seed).await {
        Ok(running) => {
            let objects =
                running.inventory.objects.values().filter(|own| own.kind != Kind::Pod).map(|own| own.to_json());
            let others = running.pods.iter().map(|own| json!(own)).chain(running.volumes.iter().map(|own| json!(own)));
            documents.push(("objects.json", objects.chain(others).map(without_copies).collect()));
            documents.extend(running.record.and_then(|own| Some(("record.json", own.encode().parse().ok()?))));
            documents.extend(running.ledger.map(|own| ("mirror.json", json!(own))));
            unread.extend(running.inventory.hidden.iter().map(|kind| format!("{}: forbidden", kind.resource().plural)));
            pods = running.pods;
        }
        Err(failure) => unread.push(format!("objects.json: {}", failure.problem)),
    }
    let everything = Filter::default();
    let is_ours = |event: &Event| event.involved_object.name.as_ref().is_some_and(|name| name.starts_with(&seed.name));
    let events = api.list::<Event>(&everything).await.map(|all| json!(Vec::from_iter(all.into_iter().filter(is_ours))));
    let nodes =
        api.list_map(&collection(&Kind::Node.resource(), None), &everything, node_summary).await.map(Value::from);
    for (name, outcome) in [("kubernetes.json", api.version().await), ("nodes.json", nodes), ("events.json", events)] {
        match outcome {
            Ok(value) => documents.push((name, value)),
            Err(cause) => unread.push(format!("{name}: {cause}")),
        }
    }

    let mut files = Vec::from_iter(
        documents.into_iter().map(|(name, value): (_, Value)| (name.into(), format!("{value:#}\n").into())),
    );
    pods.sort_by_key(|pod| (!super::model::Component::Registry.includes(&pod.metadata), pod.is_ready()));
    unread.extend((pods.len() > MOST_PODS).then(|| format!("the logs of {} more pods", pods.len() - MOST_PODS)));
    let logs =
        stream::iter(pods.iter().take(MOST_PODS).flat_map(containers)).map(async |(pod, container, previous)| {
            let name = format!("logs/{pod}.{container}{}.txt", if previous { ".previous" } else { "" });
            (name, api.logs(pod, container, previous).await)
        });
    for (name, outcome) in logs.buffered(LOGS_AT_ONCE).collect::<Vec<_>>().await {
        match outcome {
            Ok(text) => files.push((name, text)),
            Err(cause) => unread.push(format!("{name}: {cause}")),
        }
    }
    files.push(("unread.txt".into(), String::from_iter(unread.iter().map(|line| format!("{line}\n"))).into()));
    files
}

fn without_copies(mut object: Value) -> Value {
    object["metadata"].as_object_mut().map(|own| own.remove("managedFields"));
    object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut).map(|own| own.remove(LAST_APPLIED));
    object
}

/// Without its list of images, which is the site's own business.
fn node_summary(node: Node) -> Option<Value> {
    let status = node.status.unwrap_or_default();
    Some(
        json!({"name": node.metadata.name, "labels": node.metadata.labels, "spec": node.spec, "nodeInfo": status.node_info,
        "conditions": status.conditions, "allocatable": status.allocatable, "addresses": status.addresses}),
    )
}

/// Each log that is worth having: the pod, the container, and whether it is the one before a restart.
fn containers(pod: &Pod) -> Vec<(&str, &str, bool)> {
    let status = pod.status.iter();
    let failed =
        status.clone().flat_map(|own| own.init_container_statuses.iter().flatten()).filter(|own| own.restart_count > 0);
    let all = failed.chain(status.flat_map(|own| own.container_statuses.iter().flatten()));
    all.flat_map(|own| {
        [false, true]
            .into_iter()
            .filter(|previous| !previous || own.restart_count > 0)
            .map(|previous| (pod.metadata.name(), own.name.as_str(), previous))
    })
    .collect()
}
