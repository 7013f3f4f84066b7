//! Creates the seed's namespace, and deletes it again if we made it and it holds nothing else.

use crate::model::{CREATED, Component, NamespaceState, Result, Seed};
use crate::survey::{self, Doing};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::discovery::{ApiCapabilities, ApiResource, Scope};
use ociseed_base::{Events, Problem};
use ociseed_kube::{Api, ApiError, Cause, Filter, Grace, Key, Kind, Metadata, Object, Watch, collection};
use std::time::Duration;
use tokio::time::Instant;

/// What Kubernetes, OpenShift and Istio put into every namespace.
const BUILT_IN: [(&str, &[&str]); 3] = [
    ("serviceaccounts", &["default", "builder", "deployer"]),
    ("configmaps", &["kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"]),
    ("rolebindings", &["system:deployers", "system:image-builders", "system:image-pullers"]),
];
const REQUESTS_AT_ONCE: usize = 24;

/// Waits first for an old one of that name to go.
pub async fn create(api: &Api, namespace: &Namespace, patience: Duration, events: &Events) -> Result<()> {
    let name = &api.namespace;
    loop {
        match api.create(&Object::from(namespace)).await {
            Err(error) if error.cause == Cause::Conflict => {}
            Err(error) => return Err(error).doing(format!("create the namespace {name}")),
            Ok(_) => return Ok(()),
        }
        if !matches!(survey::namespace(api).await?, NamespaceState::Absent) {
            return Ok(());
        }
        events.step(format!("Waiting for the old namespace {name} to go"));
        if !has_gone(api, patience).await.doing("watch the namespace")? {
            return Err(Problem::new(format!("the namespace {name} is stuck in deletion"))
                .hint("choose another with -n")
                .into());
        }
    }
}

/// Gives whether it is now being deleted. Kubernetes takes five seconds for that, which only a later `create` has to wait for.
pub async fn delete_if_unused(api: &Api, seed: &Seed, events: &Events) -> Result<bool> {
    let NamespaceState::Present(metadata) = survey::namespace(api).await? else { return Ok(false) };
    if metadata.annotation(CREATED).is_none() {
        return Ok(false);
    }
    let name = &api.namespace;

    let reason = match other_contents(api, seed).await {
        Ok(others) if others.is_empty() => {
            events.step(format!("Removing the namespace {name}"));
            let key = Key::new(Kind::Namespace, name);
            api.delete(&key, metadata.uid.as_deref(), Grace::Given)
                .await
                .doing(format!("delete the namespace {name}"))?;
            return Ok(true);
        }
        Ok(others) if others.len() > 3 => format!("it also holds {} and more", others[..3].join(", ")),
        Ok(others) => format!("it also holds {}", others.join(", ")),
        Err(cause) => format!("we cannot tell that it is empty: {cause}"),
    };
    events.note(format!("The namespace {name} stays, since {reason}"));
    Ok(false)
}

/// Another run may have made a new one of its name meanwhile.
async fn has_gone(api: &Api, patience: Duration) -> Result<bool, ApiError> {
    let is_gone =
        |watch: &Watch<Namespace>| watch.objects().all(|namespace| namespace.metadata.deletion_timestamp.is_none());
    Watch::namespace(api).until(Instant::now() + patience, is_gone).await
}

/// Of every kind that the cluster knows, custom ones included.
async fn other_contents(api: &Api, seed: &Seed) -> Result<Vec<String>, ApiError> {
    let is_stored = |(resource, can): &(ApiResource, ApiCapabilities)| {
        can.scope == Scope::Namespaced
            && resource.plural != "events"
            && ["list", "delete"].iter().all(|verb| can.supports_operation(verb))
    };
    let listings = api.discover(None).await?.into_iter().filter(is_stored).map(|(resource, _)| async move {
        let objects = api.list_metadata(&collection(&resource, Some(&api.namespace)), &Filter::default()).await?;
        let others = objects.into_iter().filter(|object| !is_disposable(&resource.plural, object, seed));
        Ok::<Vec<_>, ApiError>(
            others.map(|object| format!("{} {}", resource.kind, object.name.unwrap_or_default())).collect(),
        )
    });
    stream::iter(listings).buffered(REQUESTS_AT_ONCE).try_concat().await
}

fn is_disposable(plural: &str, object: &ObjectMeta, seed: &Seed) -> bool {
    let name = object.name();
    let is_built_in = BUILT_IN.iter().any(|(kind, names)| *kind == plural && names.contains(&name));
    let is_account_secret = plural == "secrets"
        && ["kubernetes.io/service-account.name", "openshift.io/internal-registry-auth-token.service-account"]
            .iter()
            .any(|key| object.annotation(key).is_some());
    // The lock, and what controllers derived from our objects and the garbage collector has yet to take.
    let is_ending = object.owner().is_some()
        || object.deletion_timestamp.is_some()
        || plural == "endpoints"
        || (plural == "leases" && Component::Lock.includes(object));
    is_built_in || is_account_secret || (is_ending && seed.owns(object))
}
