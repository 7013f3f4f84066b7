//! Finds the workloads that depend on a seed.

use super::edge::Doing;
use crate::cluster::api::{Api, Filter, collection, unless_forbidden};
use crate::cluster::k8s::{Kind, Metadata};
use crate::cluster::model::{Result, Running, Seed};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::ReplicationController;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ApiResource, Resource};
use serde_json::Value;

/// Each kind, with a selector that leaves out those that another kind accounts for.
type WorkloadKind = (ApiResource, &'static str);

fn whole<K: Resource<DynamicType = ()>>() -> WorkloadKind {
    (ApiResource::erase::<K>(&()), "")
}

fn workloads() -> Vec<WorkloadKind> {
    let lone_pods =
        (Kind::Pod.resource(), "!pod-template-hash,!controller-revision-hash,!batch.kubernetes.io/job-name");
    vec![
        whole::<Deployment>(),
        whole::<StatefulSet>(),
        whole::<DaemonSet>(),
        whole::<CronJob>(),
        whole::<Job>(),
        lone_pods,
    ]
}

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
    pub hidden: Vec<String>,
}

/// In every namespace, or in the seed's if that is all that we may see.
pub async fn users(api: &Api, running: &Running) -> Result<Vec<String>> {
    let Some(spec) = running.spec() else { return Ok(Vec::new()) };
    Ok(among(&workloads(), api, &spec.seed, &running.serves()).await?.found)
}

/// The workloads of every kind that have an image that `is_named`.
pub async fn all_users(api: &Api, seed: &Seed, is_named: &impl Fn(&str) -> bool) -> Result<Users> {
    among(&[workloads(), vec![whole::<ReplicaSet>(), whole::<ReplicationController>()]].concat(), api, seed, is_named)
        .await
}

async fn among(kinds: &[WorkloadKind], api: &Api, seed: &Seed, is_named: &impl Fn(&str) -> bool) -> Result<Users> {
    let lists = try_join_all(kinds.iter().map(|(resource, labels)| async move {
        let kind = &resource.kind;
        let user = |Workload { metadata, spec: pods }| {
            let is_listed = |owner: &str| owner == "ReplicaSet" || kinds.iter().any(|(other, _)| owner == other.kind);
            let is_own = seed.owner_of(&metadata).as_ref() == Some(seed) && seed.owns(&metadata);
            // In a rollout, a Deployment's old pods have an image that it no longer names.
            let has_own_pods = kind == "ReplicaSet" && pods["replicas"] != 0;
            let is_covered = metadata.owner().is_some_and(|(owner, _)| is_listed(owner)) && !has_own_pods;
            let counts = !is_covered && !is_own && names(&pods, is_named);
            counts.then(|| format!("{kind} {}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name()))
        };
        let list = async |namespace| {
            unless_forbidden(api.list_map(&collection(resource, namespace), &Filter::labels(*labels), user).await)
        };
        Ok(match list(None).await? {
            Some(found) => (found, None),
            None => (list(Some(&seed.namespace)).await?.unwrap_or_default(), Some(resource.plural.clone())),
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
