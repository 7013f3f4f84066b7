//! Removes everything that a seed made, and nothing else.

use super::api::{Api, Key, Kind, collection_path, unless_forbidden};
use super::apply::{Changes, Lock, namespace, wait};
use super::mirror::{self, Failures, Writers};
use super::options::{Options, Via};
use super::plan::Planner;
use super::record::{Record, Route};
use super::seed::Seed;
use super::survey::{self, Inventory, NamespaceState};
use crate::events::Events;
use crate::injectors::Injectors;
use crate::problem::{Problem, count};
use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

const WORKLOADS: [(&str, &str, &str); 6] = [
    ("Deployment", "apps/v1", "deployments"),
    ("StatefulSet", "apps/v1", "statefulsets"),
    ("DaemonSet", "apps/v1", "daemonsets"),
    ("CronJob", "batch/v1", "cronjobs"),
    ("Job", "batch/v1", "jobs"),
    ("Pod", "v1", "pods"),
];

#[derive(Default)]
pub struct Removed {
    pub objects: usize,
    /// Workloads whose images name the seed's address.
    pub still_used_by: Vec<String>,
    /// Only with `force`: the nodes that may still hold the mirror's block.
    pub unrestored: Failures,
}

/// The objects that [`down`] would remove, and the workloads that still name the seed.
pub async fn preview(api: &Api, seed: &Seed) -> Result<(Vec<Key>, Vec<String>)> {
    let inventory = Inventory::read(api, seed).await?;
    let users = users_of(api, seed, inventory.record(seed).as_ref()).await?;
    Ok((inventory.objects.into_keys().collect(), users))
}

/// With `force`, a node whose registry files cannot be restored does not keep the seed in the cluster.
pub async fn down(
    api: &Api,
    options: &Options,
    injectors: &Injectors,
    force: bool,
    events: &Events,
) -> Result<Removed> {
    let seed = &options.seed;
    let state = survey::namespace(api).await?;

    if matches!(state, NamespaceState::Absent) {
        return Ok(Removed::default());
    }
    let planner = Planner { options, injectors, port: 0, nodes: &[], leaves_uid_open: false };
    let lock = Lock::new(api, seed, planner.lock());
    let work = async {
        // The lock only orders runs. A policy or a full etcd that refuses it must not keep a seed in the cluster.
        match lock.acquire(options.timeout, events).await {
            Err(error)
                if error
                    .downcast_ref::<super::api::ApiError>()
                    .is_some_and(|error| error.is_refusal() || error.is_etcd_full() || error.code() == Some(404)) => {}
            other => other?,
        }
        remove_objects(api, &planner, force, events).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        lost = lock.lost() => return Err(lost),
    };
    let released = if lock.is_held() { lock.release().await } else { Ok(()) };
    let removed = outcome?;
    released?;
    namespace::remove_if_unused(api, seed, events).await?;
    Ok(removed)
}

async fn remove_objects(api: &Api, planner: &Planner<'_>, force: bool, events: &Events) -> Result<Removed> {
    let seed = &planner.options.seed;
    let inventory = Inventory::read(api, seed).await?;
    let record = inventory.record(seed);
    let hidden: Vec<&str> = inventory
        .hidden
        .iter()
        .filter(|kind| may_have(**kind, record.as_ref()))
        .map(|kind| kind.resource().1)
        .collect();
    if !hidden.is_empty() {
        let message = format!(
            "you may not list the {} in namespace {}, so the seed cannot be removed whole",
            hidden.join(", "),
            seed.namespace
        );
        bail!(Problem::new(message).hint("docs/rbac/ has the least roles for each mode"));
    }
    let objects = inventory.objects.len();

    let (still_used_by, nodes) = tokio::try_join!(users_of(api, seed, record.as_ref()), survey::nodes(api))?;
    let changes = Changes::new(api, seed, inventory);
    let unrestored =
        match (Writers { api, changes: &changes, planner, nodes: nodes.as_deref(), events }).set(None).await {
            Err(cause) if force => Failures::from([("every node".into(), Problem::new(format!("{cause:#}")))]),
            outcome => outcome?.unrestored,
        };
    if !unrestored.is_empty() && !force {
        let message =
            "the registry files of these nodes could not be restored, so the seed stays and keeps the mirror's port";
        bail!(
            mirror::by_node(message, &unrestored)
                .hint(format!("run {} again when they are back, or have left the cluster", seed.command("down")))
                .hint("or remove the seed all the same with --force")
        );
    }
    if objects > 0 {
        events.step(format!("Removing {}", count(objects, "object")));
    }
    let dead = survey::dead_names(nodes.as_deref().unwrap_or_default());

    let failures = changes.sweep(|_| false).await;
    if !failures.is_empty() {
        bail!(
            Problem::new("the seed could not be removed whole")
                .details(failures)
                .hint(format!("run {} again", seed.command("down")))
        );
    }
    let is_ours = |pod: &k8s_openapi::api::core::v1::Pod| {
        pod.metadata.name.as_ref().is_some_and(|name| name.starts_with(&seed.name))
    };
    for node in wait::until_gone(api, &seed.selector(), is_ours, &dead).await? {
        events.warning(format!(
            "{node} does not answer, so its pod was deleted by force; it stops when the node comes back"
        ));
    }
    Ok(Removed { objects, still_used_by, unrestored })
}

/// A user whose role leaves out a kind cannot have made one, unless the record says that somebody did.
fn may_have(kind: Kind, record: Option<&Record>) -> bool {
    match kind {
        Kind::Secret => record.is_some_and(|record| record.via == Via::Secret),
        Kind::DaemonSet => record.is_some_and(|record| record.route != Route::NodePort),
        Kind::NetworkPolicy => false,
        _ => true,
    }
}

/// In every namespace, or in the seed's if that is all that we may see.
async fn users_of(api: &Api, seed: &Seed, record: Option<&Record>) -> Result<Vec<String>> {
    let Some(record) = record else { return Ok(Vec::new()) };
    let prefix = &format!("{}/", record.registry());
    let lists = try_join_all(WORKLOADS.map(|(kind, version, plural)| async move {
        let user = |object: Value| {
            let metadata: ObjectMeta = serde_json::from_value(object.get("metadata")?.clone()).ok()?;
            let is_listed_by_owner = metadata
                .owner_references
                .iter()
                .flatten()
                .any(|owner| owner.kind == "ReplicaSet" || WORKLOADS.iter().any(|(kind, ..)| owner.kind == *kind));
            let counts =
                !is_listed_by_owner && !seed.owns(metadata.labels.as_ref()) && names_image(&object["spec"], prefix);
            counts.then(|| {
                format!("{kind} {}/{}", metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default())
            })
        };
        for namespace in [None, Some(seed.namespace.as_str())] {
            if let Some(users) =
                unless_forbidden(api.list_map(&collection_path((version, plural), namespace), "", user).await)?
            {
                return anyhow::Ok(users);
            }
        }
        Ok(Vec::new())
    }));
    Ok(lists.await.context("cannot look for workloads that use the seed")?.concat())
}

fn names_image(spec: &Value, prefix: &str) -> bool {
    match spec {
        Value::Object(fields) => {
            fields.get("image").and_then(Value::as_str).is_some_and(|image| image.starts_with(prefix))
                || fields.values().any(|value| names_image(value, prefix))
        }
        Value::Array(items) => items.iter().any(|item| names_image(item, prefix)),
        _ => false,
    }
}
