//! Finds the workloads that depend on a seed.

use super::edge::Doing;
use crate::cluster::api::{Api, Filter, collection_path, unless_forbidden};
use crate::cluster::k8s::Metadata;
use crate::cluster::model::{Result, Running, Seed};
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

/// Each kind's name, API version, name in paths, and a selector that leaves out those that another kind accounts for.
type WorkloadKind = (&'static str, &'static str, &'static str, &'static str);

const REPLICA_SETS: [WorkloadKind; 2] =
    [("ReplicaSet", "apps/v1", "replicasets", ""), ("ReplicationController", "v1", "replicationcontrollers", "")];
const WORKLOADS: [WorkloadKind; 6] = [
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

pub struct Users {
    pub found: Vec<String>,
    /// The kinds that we may not list in all namespaces.
    pub hidden: Vec<&'static str>,
}

/// In every namespace, or in the seed's if that is all that we may see.
pub async fn users(api: &Api, running: &Running) -> Result<Vec<String>> {
    let Some(spec) = running.spec() else { return Ok(Vec::new()) };
    Ok(among(&WORKLOADS, api, &spec.seed, &running.serves()).await?.found)
}

/// The workloads of every kind that have an image that `is_named`.
pub async fn all_users(api: &Api, seed: &Seed, is_named: &impl Fn(&str) -> bool) -> Result<Users> {
    among(&[&WORKLOADS[..], &REPLICA_SETS].concat(), api, seed, is_named).await
}

async fn among(kinds: &[WorkloadKind], api: &Api, seed: &Seed, is_named: &impl Fn(&str) -> bool) -> Result<Users> {
    let lists = try_join_all(kinds.iter().map(|&(kind, version, plural, labels)| async move {
        let user = |Workload { metadata, spec: pods }| {
            let is_listed = |owner: &str| owner == "ReplicaSet" || kinds.iter().any(|(kind, ..)| owner == *kind);
            let is_own = seed.owner_of(&metadata).as_ref() == Some(seed) && seed.owns(&metadata);
            // In a rollout, a Deployment's old pods have an image that it no longer names.
            let has_own_pods = kind == "ReplicaSet" && pods["replicas"] != 0;
            let is_covered = metadata.owner().is_some_and(|(owner, _)| is_listed(owner)) && !has_own_pods;
            let counts = !is_covered && !is_own && names(&pods, is_named);
            counts.then(|| format!("{kind} {}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name()))
        };
        let list = async |namespace| {
            unless_forbidden(
                api.list_map(&collection_path((version, plural), namespace), &Filter::labels(labels), user).await,
            )
        };
        Ok(match list(None).await? {
            Some(found) => (found, None),
            None => (list(Some(&seed.namespace)).await?.unwrap_or_default(), Some(plural)),
        })
    }));
    let (found, hidden): (Vec<_>, Vec<_>) =
        lists.await.doing("look for workloads that use the seed")?.into_iter().unzip();
    Ok(Users { found: found.concat(), hidden: hidden.into_iter().flatten().collect() })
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
