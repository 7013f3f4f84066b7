//! Finds the workloads that depend on a seed.

use super::edge::Doing;
use crate::cluster::api::{Api, Filter, collection_path, unless_forbidden};
use crate::cluster::k8s::Metadata;
use crate::cluster::model::{Result, Running};
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

/// Each kind's name, API version, name in paths, and a selector that leaves out those that another kind accounts for.
const WORKLOADS: [(&str, &str, &str, &str); 6] = [
    ("Deployment", "apps/v1", "deployments", ""),
    ("StatefulSet", "apps/v1", "statefulsets", ""),
    ("DaemonSet", "apps/v1", "daemonsets", ""),
    ("CronJob", "batch/v1", "cronjobs", ""),
    ("Job", "batch/v1", "jobs", ""),
    ("Pod", "v1", "pods", "!pod-template-hash,!controller-revision-hash,!batch.kubernetes.io/job-name"),
];

#[derive(serde::Deserialize)]
struct Workload {
    metadata: ObjectMeta,
    /// Each kind keeps its containers at another depth.
    #[serde(default)]
    spec: Value,
}

/// In every namespace, or in the seed's if that is all that we may see.
pub async fn users(api: &Api, running: &Running) -> Result<Vec<String>> {
    let Some(spec) = running.spec() else { return Ok(Vec::new()) };
    let is_served = &running.serves();
    let lists = try_join_all(WORKLOADS.map(|(kind, version, plural, labels)| async move {
        let user = |Workload { metadata, spec: pods }| {
            let is_listed = |owner: &str| owner == "ReplicaSet" || WORKLOADS.iter().any(|(kind, ..)| owner == *kind);
            let is_own = spec.seed.owner_of(&metadata).as_ref() == Some(&spec.seed) && spec.seed.owns(&metadata);
            let counts =
                !metadata.owner().is_some_and(|(owner, _)| is_listed(owner)) && !is_own && names(&pods, is_served);
            counts.then(|| format!("{kind} {}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name()))
        };
        for namespace in [None, Some(spec.seed.namespace.as_str())] {
            let list =
                api.list_map(&collection_path((version, plural), namespace), &Filter::labels(labels), user).await;
            if let Some(users) = unless_forbidden(list)? {
                return Ok(users);
            }
        }
        Ok(Vec::new())
    }));
    Ok(lists.await.doing("look for workloads that use the seed")?.concat())
}

fn names(value: &Value, is_served: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::Object(fields) => {
            fields.get("image").and_then(Value::as_str).is_some_and(is_served)
                || fields.values().any(|own| names(own, is_served))
        }
        Value::Array(items) => items.iter().any(|item| names(item, is_served)),
        _ => false,
    }
}
