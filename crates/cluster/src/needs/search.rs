//! Searches the cluster for the images that its pods, workloads and their history, custom resources, ConfigMaps,
//! webhooks and Helm's releases name.

use super::helm;
use super::pods::PodImages;
use super::users::{Needs, User};
use crate::model::{MANAGED_BY, OCISEED, Seed};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::batch::v1 as batch;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ApiResource, GroupVersionKind, Resource};
use ociseed_kube::{Api, ApiError, Cause, Filter, Kind, Metadata, collection};
use ociseed_manifests as manifests;
use ociseed_manifests::ChartUse;
use serde::Deserialize;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeSet;

const LISTS_AT_ONCE: usize = 12;
const WITH_HISTORY: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];
/// One may hold 1 MiB.
const CONFIG_MAPS_IN_A_PAGE: u32 = 50;
const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";
/// What can put an image into a pod: each version, kind and plural. A cluster serves only some of them.
const MUTATORS: [(&str, &str, &str); 3] = [
    ("v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    ("v1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
    ("v1beta1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
];

fn all<K: Resource<DynamicType = ()>>(labels: &str) -> (ApiResource, Filter) {
    (ApiResource::erase::<K>(&()), Filter::labels(labels))
}

fn built_in() -> Vec<(ApiResource, Filter)> {
    // A seed's record names all its images, and its chunks are large.
    let mut config_maps = all::<core::ConfigMap>(&format!("{MANAGED_BY}!={OCISEED}"));
    config_maps.1.page_size = Some(CONFIG_MAPS_IN_A_PAGE);
    let mut lists = vec![
        all::<apps::Deployment>(""),
        all::<apps::StatefulSet>(""),
        all::<apps::DaemonSet>(""),
        all::<apps::ReplicaSet>(""),
        all::<apps::ControllerRevision>(""),
        all::<batch::CronJob>(""),
        all::<batch::Job>(""),
        all::<core::ReplicationController>(""),
        all::<core::Secret>("owner=helm"),
        config_maps,
    ];
    for (version, kind, plural) in MUTATORS {
        let kind = GroupVersionKind::gvk(ADMISSION_GROUP, version, kind);
        lists.push((ApiResource::from_gvk_with_plural(&kind, plural), Filter::default()));
    }
    lists
}

/// What counts as a need, beside what the search finds or in place of it.
#[derive(Default)]
pub struct Scope {
    /// The versions of applications that the seed keeps whole.
    pub more_users: Vec<User>,
    /// Workloads such as `Deployment shop/web`, whose earlier revisions need nothing, since `rollback` is their way back.
    pub without_history: BTreeSet<String>,
}

/// In every namespace, or in the seed's where that is all that we may see. It leaves out the seed's own objects.
pub async fn search(api: &Api, seed: &Seed) -> Needs {
    search_in(api, seed, &Scope::default()).await
}

pub async fn search_in(api: &Api, seed: &Seed, scope: &Scope) -> Needs {
    let pod_images = RefCell::new(PodImages::default());
    let pods = Kind::Pod.resource();
    let not_ended = Filter::fields("status.phase!=Succeeded,status.phase!=Failed");
    let take_in = |metadata: ObjectMeta, pod: Value| {
        pod_images.borrow_mut().take_in(&metadata, &pod);
        None
    };
    let (of_pods, of_others) = tokio::join!(list(api, seed, &pods, &not_ended, take_in), other_users(api, seed));

    let mut found = Vec::new();
    let mut unknown = Vec::new();
    for outcome in of_others.into_iter().chain(of_pods) {
        match outcome {
            Ok(user) => found.push(user),
            Err(what) if !unknown.contains(&what) => unknown.push(what),
            Err(_) => {}
        }
    }
    for user in &mut found {
        // It stays in the list, since its pods are known by it.
        if user.owner.as_ref().is_some_and(|owner| scope.without_history.contains(owner)) {
            user.images.clear();
        }
    }
    found.extend(scope.more_users.clone());
    Needs::new(&found, pod_images.into_inner(), unknown)
}

/// A user, or the name of what could not be listed or read.
type Found = Result<User, String>;

async fn other_users(api: &Api, seed: &Seed) -> Vec<Found> {
    let mut found = Vec::new();
    let mut kinds = built_in();
    match custom_resources(api).await {
        Ok(all) => kinds.extend(all.into_iter().map(|resource| (resource, Filter::default()))),
        Err(_) => found.push(Err("custom resources".into())),
    }
    let lists = stream::iter(kinds).map(async |(resource, filter)| {
        list(api, seed, &resource, &filter, |metadata, object| user(&resource, &metadata, object)).await
    });
    found.extend(lists.buffered(LISTS_AT_ONCE).concat().await);
    found
}

/// Gives what `read` makes of each object that is not the seed's own, and is not being deleted.
async fn list(
    api: &Api,
    seed: &Seed,
    resource: &ApiResource,
    filter: &Filter,
    read: impl Fn(ObjectMeta, Value) -> Option<Found>,
) -> Vec<Found> {
    let reduce = |mut object: Value| {
        let mut metadata = object.as_object_mut()?.remove("metadata")?;
        // They are often the larger part of an object.
        metadata.as_object_mut()?.remove("managedFields");
        let metadata = ObjectMeta::deserialize(metadata).ok()?;
        let is_the_seeds = metadata.namespace.as_ref() == Some(&seed.namespace) && seed.owns(&metadata);
        if is_the_seeds || metadata.deletion_timestamp.is_some() {
            return None;
        }
        read(metadata, object)
    };
    match api.list_map(&collection(resource, None), filter, &reduce).await {
        Ok(found) => found,
        // The cluster does not serve that kind, or its definition has just been deleted.
        Err(error) if error.cause == Cause::NotFound => Vec::new(),
        Err(_) => {
            let in_namespace = collection(resource, Some(&seed.namespace));
            let mut found = api.list_map(&in_namespace, filter, &reduce).await.unwrap_or_default();
            found.push(Err(resource.plural.clone()));
            found
        }
    }
}

/// Only their own groups are discovered, since another, such as that of the metrics, may well be down.
async fn custom_resources(api: &Api) -> Result<Vec<ApiResource>, ApiError> {
    let (resource, filter) = all::<CustomResourceDefinition>("");
    let definitions = api.list_metadata(&collection(&resource, None), &filter).await?;
    // A definition is called PLURAL.GROUP.
    let names = definitions.iter().filter_map(|definition| definition.name().split_once('.'));
    let groups: BTreeSet<&str> = names.map(|(_, group)| group).collect();
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let discovered = api.discover(Some(&groups.into_iter().collect::<Vec<_>>())).await?;
    let listable = discovered.into_iter().filter(|(_, capabilities)| capabilities.supports_operation("list"));
    Ok(listable.map(|(resource, _)| resource).collect())
}

fn user(resource: &ApiResource, metadata: &ObjectMeta, mut object: Value) -> Option<Found> {
    let place = metadata.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    let is_secret = *resource == Kind::Secret.resource();
    let is_config_map = *resource == Kind::ConfigMap.resource();
    if is_secret || (is_config_map && metadata.label("owner") == Some("helm")) {
        let text = object["data"]["release"].as_str()?;
        let stored = if is_secret { BASE64_STANDARD.decode(text).ok()? } else { text.into() };
        let name = format!("Helm release {place}{}, revision {}", metadata.label("name")?, metadata.label("version")?);
        let Some((images, charts)) = helm::named_in(&stored) else { return Some(Err(name)) };
        return Some(Ok(User { name, owner: None, images, charts }));
    }

    object["kind"] = resource.kind.as_str().into();
    object["status"] = Value::Null;
    object["binaryData"] = Value::Null;
    // A webhook's object has no field for an image, so its author may use an annotation.
    if resource.group == ADMISSION_GROUP {
        object["metadata"] = json!({"annotations": metadata.annotations});
    }
    let name = format!("{} {place}{}", resource.kind, metadata.name());
    let Some(images) = manifests::possible_images(&object.to_string()) else { return Some(Err(name)) };
    if is_config_map && images.is_empty() {
        return None;
    }
    let owner = metadata.owner().filter(|(kind, _)| WITH_HISTORY.contains(kind));
    let owner = owner.map(|(kind, name)| format!("{kind} {place}{name}"));
    Some(Ok(User { name, owner, images, charts: ChartUse::all_of(&object) }))
}
