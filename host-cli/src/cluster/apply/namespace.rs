//! Creates the seed's namespace, and deletes it again if we made it and it holds nothing else.

use crate::cluster::api::{Api, ApiError, Key, Kind, Object, collection_path};
use crate::cluster::seed::{self, Seed};
use crate::cluster::survey::{self, NamespaceState, has_annotation};
use crate::events::Events;
use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList, ObjectMeta};
use std::time::Duration;
use tokio::time::Instant;

/// What Kubernetes, OpenShift and Istio put into every namespace.
const FURNITURE: [(&str, &[&str]); 3] = [
    ("serviceaccounts", &["default", "builder", "deployer"]),
    ("configmaps", &["kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"]),
    ("rolebindings", &["system:deployers", "system:image-builders", "system:image-pullers"]),
];
const DELETION_PATIENCE: Duration = Duration::from_secs(30);

pub async fn create(
    api: &Api,
    namespace: &Object,
    state: &NamespaceState,
    patience: Duration,
    events: &Events,
) -> Result<()> {
    if is_terminating(state) {
        events.step(format!("Waiting for the old namespace {} to go", api.namespace));
        if !has_gone(api, None, patience).await? {
            bail!(
                Problem::new(format!("the namespace {} is stuck in deletion", api.namespace))
                    .hint("choose another with -n")
            );
        }
    }
    match api.create(namespace).await {
        Err(error) if error.code() == Some(409) => Ok(()),
        other => other.map(drop).with_context(|| format!("cannot create the namespace {}", api.namespace)),
    }
}

pub fn is_terminating(state: &NamespaceState) -> bool {
    matches!(state, NamespaceState::Present(metadata) if metadata.deletion_timestamp.is_some())
}

/// Call it once the seed's objects are gone.
pub async fn remove_if_unused(api: &Api, seed: &Seed, events: &Events) -> Result<()> {
    let NamespaceState::Present(metadata) = survey::namespace(api).await? else { return Ok(()) };
    if !has_annotation(&metadata, seed::CREATED) {
        return Ok(());
    }
    let name = &api.namespace;
    events.step(format!("Removing the namespace {name}"));
    let reason = match other_contents(api, seed).await {
        Ok(others) if others.is_empty() => None,
        Ok(others) => Some(format!(
            "it also holds {}{}",
            others[..others.len().min(3)].join(", "),
            if others.len() > 3 { " and more" } else { "" }
        )),
        Err(cause) => Some(format!("we cannot tell that it is empty: {cause}")),
    };
    if let Some(reason) = reason {
        events.note(format!("The namespace {name} stays, since {reason}"));
        return Ok(());
    }
    let uid = metadata.uid.as_deref();
    api.delete(&Key::new(Kind::Namespace, name), uid)
        .await
        .with_context(|| format!("cannot delete the namespace {name}"))?;
    if !has_gone(api, uid, DELETION_PATIENCE).await.unwrap_or(false) {
        events.note(format!("The namespace {name} is empty, and Kubernetes is still deleting it"));
    }
    Ok(())
}

async fn has_gone(api: &Api, uid: Option<&str>, patience: Duration) -> Result<bool, ApiError> {
    let is_it = |metadata: &ObjectMeta| {
        uid.map_or(metadata.deletion_timestamp.is_some(), |uid| metadata.uid.as_deref() == Some(uid))
    };
    let mut watch = api.watch_namespace();
    let gone = watch
        .until(Instant::now() + patience, |watch| (!watch.objects().any(|own| is_it(&own.metadata))).then_some(()));
    Ok(gone.await?.is_some())
}

/// Of every kind that the cluster knows, custom ones included.
async fn other_contents(api: &Api, seed: &Seed) -> Result<Vec<String>, ApiError> {
    let groups = api.get_path::<APIGroupList>("/apis".into()).await?.unwrap_or_default().groups;
    let versions =
        groups.into_iter().flat_map(|group| group.versions).map(|version| format!("/apis/{}", version.group_version));
    let discoveries = versions.chain(["/api/v1".into()]).map(|path| api.get_path::<APIResourceList>(path));
    let lists: Vec<_> = stream::iter(discoveries).buffered(4 * super::PARALLEL).try_collect().await?;

    let resources = lists
        .iter()
        .flatten()
        .flat_map(|list| list.resources.iter().map(move |resource| (&list.group_version, resource)));
    let stored = resources.filter(|(_, resource)| {
        resource.namespaced
            && resource.name != "events"
            && ["list", "delete"].iter().all(|verb| resource.verbs.iter().any(|own| own == verb))
    });
    let listings = stored.map(|(version, resource)| async move {
        let objects = api.list_metadata(&collection_path((version, &resource.name), Some(&api.namespace)), "").await?;
        let others = objects.into_iter().filter(|object| !is_disposable(&resource.name, object, seed));
        Ok::<Vec<_>, ApiError>(
            others.map(|object| format!("{} {}", resource.kind, object.name.unwrap_or_default())).collect(),
        )
    });
    stream::iter(listings).buffered(4 * super::PARALLEL).try_concat().await
}

fn is_disposable(plural: &str, object: &ObjectMeta, seed: &Seed) -> bool {
    let name = object.name.as_deref().unwrap_or_default();
    let is_furniture = FURNITURE.iter().any(|(kind, names)| *kind == plural && names.contains(&name));
    let is_account_secret = plural == "secrets"
        && ["kubernetes.io/service-account.name", "openshift.io/internal-registry-auth-token.service-account"]
            .iter()
            .any(|key| has_annotation(object, key));
    // What controllers derived from our objects, and the garbage collector has yet to take.
    let is_derived = object.owner_references.iter().flatten().next().is_some() || plural == "endpoints";
    is_furniture || is_account_secret || (is_derived && seed.owns(object.labels.as_ref()))
}
