//! Whether a release's workloads are ready, and why they are not.

use crate::Result;
use crate::objects::Object;
use anyhow::Context;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use ociseed_base::Problem;
use ociseed_cluster::Session;
use ociseed_kube::{Filter, Key, Kind, Metadata, PodState};
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const LINES_SHOWN: usize = 10;

/// The objects of a release that keep pods running.
pub fn workloads(objects: &[Object]) -> impl Iterator<Item = (Kind, &Object)> {
    objects.iter().filter(|object| object.json["apiVersion"] == "apps/v1" && !object.is_hook()).filter_map(|object| {
        let kind = match object.kind.as_str() {
            "Deployment" => Kind::Deployment,
            "StatefulSet" => Kind::StatefulSet,
            "DaemonSet" => Kind::DaemonSet,
            _ => return None,
        };
        Some((kind, object))
    })
}

/// The first of these workloads that is absent or not ready.
pub async fn first_unready<'a>(
    session: &Session,
    workloads: impl Iterator<Item = (Kind, &'a Object)>,
) -> Result<Option<&'a Object>> {
    for (kind, object) in workloads {
        let live = session.api.in_namespace(&object.namespace).get_object(&Key::new(kind, &object.name)).await;
        let live = live.with_context(|| format!("cannot read {}", object.label()))?;
        if !live.is_some_and(|live| is_ready(kind, &live.to_json())) {
            return Ok(Some(object));
        }
    }
    Ok(None)
}

fn is_ready(kind: Kind, workload: &Value) -> bool {
    let status = |field: &str| workload["status"][field].as_u64().unwrap_or(0);
    if status("observedGeneration") < workload["metadata"]["generation"].as_u64().unwrap_or(0) {
        return false;
    }
    let wanted = workload["spec"]["replicas"].as_u64().unwrap_or(1);
    match kind {
        Kind::DaemonSet => status("numberReady") >= status("desiredNumberScheduled"),
        Kind::StatefulSet => status("readyReplicas") >= wanted,
        _ if workload["spec"]["paused"] == true => true,
        _ => status("replicas") == status("updatedReplicas") && status("availableReplicas") >= wanted,
    }
}

/// Helm calls a Deployment ready while as many pods as `maxUnavailable` are not, which may be all of them.
pub async fn await_deployments(session: &Session, objects: &[Object], deadline: Instant) -> Result<()> {
    loop {
        let deployments = workloads(objects).filter(|(kind, _)| *kind == Kind::Deployment);
        let Some(unready) = first_unready(session, deployments).await? else { return Ok(()) };
        if Instant::now() >= deadline {
            return Err(Problem::new(format!("{} is not ready", unready.label())).into());
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// A line for each pod of `objects` that is not ready, with the cause. Where there is no pod, the warnings about the objects tell.
pub async fn causes(session: &Session, objects: &[Object]) -> Vec<String> {
    let mut lines = Vec::new();
    let namespaces: BTreeSet<&String> = objects.iter().map(|object| &object.namespace).collect();
    for namespace in namespaces {
        let api = session.api.in_namespace(namespace);
        let here: Vec<&Object> = objects.iter().filter(|object| object.namespace == *namespace).collect();
        let mut warnings = api.list::<Event>(&Filter::fields("type=Warning")).await.unwrap_or_default();
        warnings.sort_by_key(|event| event.metadata.creation_timestamp.clone());
        let mut pods = api.list::<Pod>(&Filter::fields("status.phase!=Succeeded")).await.unwrap_or_default();
        pods.retain(|pod| !pod.is_ready() && !pod.is_terminating() && here.iter().any(|object| is_pod_of(object, pod)));

        for pod in &pods {
            let last_warning = warnings.iter().rfind(|event| event.involved_object.uid == pod.metadata.uid);
            let cause = cause_in_the_status(pod).or(last_warning.and_then(|event| event.message.clone()));
            let cause = cause.unwrap_or("it has not become ready".into());
            lines.push(format!("pod {namespace}/{}: {cause}", pod.metadata.name()));
        }
        for event in warnings.iter().rev().filter(|event| event.reason.as_deref() == Some("FailedCreate")) {
            let maker = event.involved_object.name.as_deref().unwrap_or_default();
            if pods.is_empty() && here.iter().any(|object| is_maker_of(object, maker)) {
                lines.push(format!(
                    "{namespace}/{maker} can make no pod: {}",
                    event.message.as_deref().unwrap_or_default()
                ));
                break;
            }
        }
    }
    lines.truncate(LINES_SHOWN);
    lines
}

fn is_pod_of(object: &Object, pod: &Pod) -> bool {
    match pod.metadata.owner() {
        Some((_, maker)) => is_maker_of(object, maker),
        None => object.kind == "Pod" && object.name == pod.metadata.name(),
    }
}

/// A Deployment's pods are made by a ReplicaSet that has its name and a hash.
fn is_maker_of(object: &Object, maker: &str) -> bool {
    match object.kind.as_str() {
        "Deployment" => maker.rsplit_once('-').is_some_and(|(name, _)| name == object.name),
        "StatefulSet" | "DaemonSet" | "Job" | "ReplicaSet" => maker == object.name,
        _ => false,
    }
}

fn cause_in_the_status(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    for condition in status.conditions.iter().flatten() {
        if condition.type_ == "PodScheduled" && condition.status == "False" {
            return Some(format!("no node can run it: {}", condition.message.as_deref().unwrap_or_default()));
        }
    }
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find_map(cause_in_a_container)
}

fn cause_in_a_container(container: &ContainerStatus) -> Option<String> {
    if container.ready {
        return None;
    }
    let name = &container.name;
    for state in [&container.state, &container.last_state].into_iter().flatten() {
        if let Some(ended) = &state.terminated {
            let reason = [&ended.reason, &ended.message].into_iter().flatten().cloned().collect::<Vec<_>>().join(": ");
            return Some(format!("its container {name} exits with {} ({reason})", ended.exit_code));
        }
    }
    // With no message, it only waits for a volume or for another container.
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    Some(format!("its container {name} cannot start: {}: {}", waiting.reason.as_ref()?, waiting.message.as_ref()?))
}
