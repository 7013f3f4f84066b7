//! `status --report`: all that somebody far away needs in order to tell what is wrong with a seed.
//!
//! It has no password and no image content, since the survey reads only the metadata of Secrets and chunks.

use crate::model::{Component, Running, Seed};
use crate::survey;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use ociseed_kube::{Api, ApiError, Filter, Kind, Metadata, Object, PodState, collection};
use serde_json::{Value, json};

/// A client-side apply copies the whole object there, with a Secret's data.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const LOGS_AT_ONCE: usize = 16;
/// A large cluster has a relay on each node, and those that work all say the same.
const MOST_PODS: usize = 100;

#[derive(Default)]
struct Report {
    files: Vec<(String, Vec<u8>)>,
    /// A line for each thing that could not be read.
    unread: Vec<String>,
}

/// One container's log.
#[derive(Clone, Copy)]
struct Log<'a> {
    pod: &'a str,
    container: &'a str,
    /// It is the one from before the last restart.
    is_previous: bool,
}

/// Each file with its name. What cannot be read is named in the last one.
pub async fn files(api: &Api, seed: &Seed) -> Vec<(String, Vec<u8>)> {
    let mut report = Report::default();
    let mut pods = Vec::new();
    match survey::running(api, seed).await {
        Ok(running) => {
            report.add_the_seed(&running);
            pods = running.pods;
        }
        Err(failure) => report.unread.push(format!("objects.json: {}", failure.problem)),
    }
    report.add_outcome("kubernetes.json", api.version().await);
    let nodes = api.list_map(&collection(&Kind::Node.resource(), None), &Filter::default(), node_summary).await;
    report.add_outcome("nodes.json", nodes.map(Value::from));
    report.add_outcome("events.json", events_of(api, seed).await);
    report.add_logs(api, pods).await;

    let unread: String = report.unread.iter().map(|line| format!("{line}\n")).collect();
    report.files.push(("unread.txt".into(), unread.into()));
    report.files
}

impl Report {
    fn add(&mut self, name: &str, document: &Value) {
        self.files.push((name.into(), format!("{document:#}\n").into()));
    }

    fn add_outcome(&mut self, name: &str, outcome: Result<Value, ApiError>) {
        match outcome {
            Ok(document) => self.add(name, &document),
            Err(cause) => self.unread.push(format!("{name}: {cause}")),
        }
    }

    fn add_the_seed(&mut self, running: &Running) {
        // The inventory has only the metadata of pods.
        let others = running.inventory.objects.values().filter(|object| object.kind != Kind::Pod);
        let mut objects: Vec<Value> = others.map(Object::to_json).collect();
        objects.extend(running.pods.iter().map(|pod| json!(pod)));
        objects.extend(running.volumes.iter().map(|volume| json!(volume)));
        self.add("objects.json", &objects.into_iter().map(without_copies).collect());

        if let Some(record) = &running.record
            && let Ok(document) = record.encode().parse()
        {
            self.add("record.json", &document);
        }
        if let Some(ledger) = &running.ledger {
            self.add("mirror.json", &json!(ledger));
        }
        for kind in &running.inventory.hidden {
            self.unread.push(format!("{}: forbidden", kind.resource().plural));
        }
    }

    async fn add_logs(&mut self, api: &Api, mut pods: Vec<Pod>) {
        // The replicas come first, and then the other pods that are in trouble.
        pods.sort_by_key(|pod| (!Component::Registry.includes(&pod.metadata), pod.is_ready()));
        if pods.len() > MOST_PODS {
            self.unread.push(format!("the logs of {} more pods", pods.len() - MOST_PODS));
            pods.truncate(MOST_PODS);
        }
        let reads = pods.iter().flat_map(logs_of).map(async |log| {
            let ending = if log.is_previous { ".previous" } else { "" };
            let name = format!("logs/{}.{}{ending}.txt", log.pod, log.container);
            (name, api.logs(log.pod, log.container, log.is_previous).await)
        });
        let outcomes: Vec<_> = stream::iter(reads).buffered(LOGS_AT_ONCE).collect().await;
        for (name, outcome) in outcomes {
            match outcome {
                Ok(text) => self.files.push((name, text)),
                Err(cause) => self.unread.push(format!("{name}: {cause}")),
            }
        }
    }
}

async fn events_of(api: &Api, seed: &Seed) -> Result<Value, ApiError> {
    let mut events = api.list::<Event>(&Filter::default()).await?;
    events.retain(|event| event.involved_object.name.as_ref().is_some_and(|name| name.starts_with(&seed.name)));
    Ok(json!(events))
}

fn without_copies(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    object
}

/// Without its list of images, which is the site's own business.
fn node_summary(node: Node) -> Option<Value> {
    let status = node.status.unwrap_or_default();
    Some(json!({
        "name": node.metadata.name,
        "labels": node.metadata.labels,
        "spec": node.spec,
        "nodeInfo": status.node_info,
        "conditions": status.conditions,
        "allocatable": status.allocatable,
        "addresses": status.addresses,
    }))
}

/// That of an init container is worth having only if it has failed.
fn logs_of(pod: &Pod) -> Vec<Log<'_>> {
    let mut logs = Vec::new();
    let Some(status) = &pod.status else { return logs };
    let failed_inits = status.init_container_statuses.iter().flatten().filter(|init| init.restart_count > 0);
    for container in failed_inits.chain(status.container_statuses.iter().flatten()) {
        let current = Log { pod: pod.metadata.name(), container: &container.name, is_previous: false };
        logs.push(current);
        if container.restart_count > 0 {
            logs.push(Log { is_previous: true, ..current });
        }
    }
    logs
}
