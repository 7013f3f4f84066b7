//! Asks the kubelets what their Node objects do not tell. All of it is optional, so a failure is no error.

use crate::model::{Node, kubelet};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Pod};
use ociseed_kube::{Api, Filter, Kind, Metadata, PodState, collection};
use std::time::Duration;

/// For all nodes together. A node that has just died would hold up the run.
const PATIENCE: Duration = Duration::from_secs(2);
const NODES_AT_ONCE: usize = 32;
const MOST_SUSPECTS: usize = 20;

pub async fn add_settings(api: &Api, nodes: &mut [Node]) {
    let ask = async |node: &mut Node| {
        let get = async |path: &str| api.ask_kubelet(&node.name, path).await.unwrap_or_default();
        let (config, summary) = tokio::join!(get("configz"), get("stats/summary"));
        node.kubelet.keeps_pull_records =
            kubelet::keeps_pull_records(&config).unwrap_or(node.kubelet.keeps_pull_records);
        node.kubelet.pulls_in_parallel = kubelet::pulls_in_parallel(&config).unwrap_or(node.kubelet.pulls_in_parallel);
        node.kubelet.disks = kubelet::disks(&config, &summary);
    };
    let alive = nodes.iter_mut().filter(|node| node.is_alive_linux());
    let _ = tokio::time::timeout(PATIENCE, stream::iter(alive).for_each_concurrent(NODES_AT_ONCE, &ask)).await;
}

/// Names another pod whose pull was under way on the node before that of `pod`, and still is. A kubelet pulls one image
/// at a time, and only its events tell which.
pub async fn pull_ahead_of(api: &Api, pod: &Pod) -> Option<String> {
    let mut begun = pulls_begun_on(api, pod.node()?).await?;
    begun.sort_by_key(|event| std::cmp::Reverse(event.last_timestamp.clone()));
    let is_ours = |event: &Event| event.involved_object.uid == pod.metadata.uid;
    let ours_began = &begun.iter().find(|event| is_ours(event))?.last_timestamp;
    let earlier = begun.iter().filter(|event| !is_ours(event) && event.last_timestamp <= *ours_began);
    for event in earlier.take(MOST_SUSPECTS) {
        if let Some(other) = still_pulling(api, event).await {
            return Some(other);
        }
    }
    None
}

/// In every namespace, or in ours if that is all that we may see.
async fn pulls_begun_on(api: &Api, node: &str) -> Option<Vec<Event>> {
    let pulling = Filter::fields("reason=Pulling");
    let on_the_node = |event: Event| (event.source.as_ref()?.host.as_deref() == Some(node)).then_some(event);
    match api.list_map(&collection(&Kind::Event.resource(), None), &pulling, on_the_node).await {
        Ok(events) => Some(events),
        Err(_) => api.list_map(&api.collection(Kind::Event), &pulling, on_the_node).await.ok(),
    }
}

async fn still_pulling(api: &Api, begun: &Event) -> Option<String> {
    let about = &begun.involved_object;
    let api = api.in_namespace(about.namespace.as_ref()?);
    let pod = api.list::<Pod>(&Filter::named(about.name.as_ref()?)).await.ok()?.pop().filter(|pod| !pod.is_ready())?;
    let events =
        api.list::<Event>(&Filter::fields(format!("involvedObject.uid={}", about.uid.as_ref()?))).await.ok()?;
    let has_ended = events.iter().any(|event| {
        matches!(event.reason.as_deref(), Some("Pulled" | "Failed"))
            && event.involved_object.field_path == about.field_path
            && event.last_timestamp >= begun.last_timestamp
    });
    if has_ended || pod.metadata.uid != about.uid {
        return None;
    }
    Some(format!("{}/{}", api.namespace, pod.metadata.name()))
}
