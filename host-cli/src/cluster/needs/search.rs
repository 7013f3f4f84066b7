//! Searches the cluster for the images that its workloads, their history, custom resources and Helm's releases name.

use super::helm;
use super::users::{Needs, User};
use crate::cluster::api::{Api, ApiError, Filter, collection};
use crate::cluster::k8s::{Kind, Metadata};
use crate::cluster::model::Seed;
use crate::manifests::{self, ChartUse};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ApiResource, Resource};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

const LISTS_AT_ONCE: usize = 12;
const WITH_HISTORY: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

fn all<K: Resource<DynamicType = ()>>(labels: &str) -> (ApiResource, Filter) {
    (ApiResource::erase::<K>(&()), Filter::labels(labels))
}

fn built_in() -> Vec<(ApiResource, Filter)> {
    // The other pods are those of a workload that is listed itself.
    let mut lone_pods = all::<core::Pod>("!pod-template-hash,!controller-revision-hash,!batch.kubernetes.io/job-name");
    lone_pods.1.fields = "status.phase!=Succeeded,status.phase!=Failed".into();
    vec![
        all::<apps::Deployment>(""),
        all::<apps::StatefulSet>(""),
        all::<apps::DaemonSet>(""),
        all::<apps::ReplicaSet>(""),
        all::<apps::ControllerRevision>(""),
        all::<batch::CronJob>(""),
        all::<batch::Job>(""),
        all::<core::ReplicationController>(""),
        lone_pods,
        all::<core::Secret>("owner=helm"),
        all::<core::ConfigMap>("owner=helm"),
    ]
}

/// In every namespace, or in the seed's where that is all that we may see. It leaves out the seed's own objects.
pub async fn search(api: &Api, seed: &Seed) -> Needs {
    let (custom, mut unknown) = match custom_resources(api).await {
        Ok(all) => (all, Vec::new()),
        Err(_) => (Vec::new(), vec!["custom resources".into()]),
    };
    let kinds = built_in().into_iter().chain(custom.into_iter().map(|resource| (resource, Filter::default())));
    let lists = stream::iter(kinds).map(async |(resource, filter)| {
        let list = async |namespace| {
            api.list_map(&collection(&resource, namespace), &filter, |object| user(&resource, object, seed)).await
        };
        match list(None).await {
            Ok(found) => found,
            Err(_) => list(Some(&seed.namespace))
                .await
                .unwrap_or_default()
                .into_iter()
                .chain([Err(resource.plural.clone())])
                .collect(),
        }
    });
    let mut found = Vec::new();
    for outcome in lists.buffered(LISTS_AT_ONCE).concat().await {
        match outcome {
            Ok(user) => found.push(user),
            Err(what) => unknown.push(what),
        }
    }
    Needs::new(found, unknown)
}

/// Only their own groups are discovered, since another, such as that of the metrics, may well be down.
async fn custom_resources(api: &Api) -> Result<Vec<ApiResource>, ApiError> {
    let definitions =
        api.list_metadata(&collection(&all::<CustomResourceDefinition>("").0, None), &Filter::default()).await?;
    let groups =
        Vec::from_iter(BTreeSet::from_iter(definitions.iter().filter_map(|own| Some(own.name().split_once('.')?.1))));
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    Ok(api
        .discover(Some(&groups))
        .await?
        .into_iter()
        .filter(|(_, can)| can.supports_operation("list"))
        .map(|(resource, _)| resource)
        .collect())
}

/// The error names an object that cannot be read.
fn user(resource: &ApiResource, mut object: Value, seed: &Seed) -> Option<Result<User, String>> {
    let metadata = ObjectMeta::deserialize(object.as_object_mut()?.remove("metadata")?).ok()?;
    let is_own = metadata.namespace.as_ref() == Some(&seed.namespace) && seed.owns(&metadata);
    if is_own || metadata.deletion_timestamp.is_some() {
        return None;
    }
    let place = metadata.namespace.as_ref().map(|own| format!("{own}/")).unwrap_or_default();
    let (name, named) = if [Kind::Secret, Kind::ConfigMap].iter().any(|kind| kind.resource() == *resource) {
        let text = object["data"]["release"].as_str()?;
        let stored = if resource.kind == "Secret" { BASE64_STANDARD.decode(text).ok()? } else { text.into() };
        (
            format!("Helm release {place}{}, revision {}", metadata.label("name")?, metadata.label("version")?),
            helm::named_in(&stored),
        )
    } else {
        (object["status"], object["kind"]) = (Value::Null, resource.kind.as_str().into());
        (
            format!("{} {place}{}", resource.kind, metadata.name()),
            manifests::possible_images(&object.to_string()).map(|images| (images, ChartUse::all_of(&object))),
        )
    };
    let owner = metadata
        .owner()
        .filter(|(kind, _)| WITH_HISTORY.contains(kind))
        .map(|(kind, name)| format!("{kind} {place}{name}"));
    Some(named.ok_or(name.clone()).map(|(images, charts)| User { name, owner, images, charts }))
}
