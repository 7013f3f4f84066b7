//! Reads the seed as it is now.

use super::edge::Doing;
use crate::model::record::earlier::Annotated;
use crate::model::{Component, Inventory, Ledger, NAMESPACE, Record, Result, Running, Seed, Unreadable, record};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, Pod};
use ociseed_kube::{Api, ApiError, Cause, Filter, Key, Kind, Metadata, Object, Typed, unless_forbidden};
use serde_json::json;

/// The kinds of a seed's objects, but for its volumes.
const KINDS: [Kind; 14] = [
    Kind::Pod,
    Kind::DaemonSet,
    Kind::Service,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::PersistentVolumeClaim,
    Kind::NetworkPolicy,
    Kind::PodDisruptionBudget,
    Kind::ValidatingAdmissionPolicyBinding,
    Kind::ValidatingAdmissionPolicy,
    Kind::ConfigMap,
    Kind::Secret,
    Kind::ServiceAccount,
    Kind::Lease,
];

pub async fn running(api: &Api, seed: &Seed) -> Result<Running> {
    let record_key = Record::key(seed);
    let ledger_key = Ledger::key(seed);
    let of_the_seed = Filter::labels(seed.selector());
    let (inventory, record_map, ledger_map, pods, volumes) = tokio::join!(
        inventory(api, seed),
        api.get::<ConfigMap>(&record_key.name),
        api.get::<ConfigMap>(&ledger_key.name),
        api.list::<Pod>(&of_the_seed),
        list_volumes(api, seed)
    );
    let mut running = Running { inventory: inventory?, ..Running::default() };
    if !running.inventory.hidden.contains(&Kind::Pod) {
        running.pods = pods.doing("list the seed's pods")?;
    }
    let record_map = ours(record_map, seed, &running.inventory)?;
    let ledger_map = ours(ledger_map, seed, &running.inventory)?;
    match volumes? {
        Some(volumes) => running.volumes = volumes,
        None => running.inventory.hidden.push(Kind::PersistentVolume),
    }
    running.service = running.inventory.objects.get(&Key::new(Kind::Service, &seed.name)).and_then(Object::typed);

    let record = match &record_map {
        Some(map) => {
            running.inventory.objects.insert(record_key, Object::from(map));
            Record::parse(seed, map).map(Some)
        }
        None => record_elsewhere(api, seed, &running).await?,
    };
    match record {
        Ok(record) => running.record = record,
        Err(why) => running.unreadable = Some(why),
    }
    if let Some(map) = ledger_map {
        add_the_ledger(&mut running, seed, map);
    }
    Ok(running)
}

fn add_the_ledger(running: &mut Running, seed: &Seed, map: ConfigMap) {
    match Ledger::parse(seed, map) {
        Ok(Some(mut ledger)) => {
            ledger.adopt(&running.pods);
            running.record = running.record.take().map(|record| record::earlier::with_mirror(record, &ledger));
            running.ledger = Some(ledger);
        }
        Ok(None) => {}
        Err(why) => {
            running.unreadable.get_or_insert(why);
        }
    }
}

/// For a seed that has no ConfigMap for its record. The outer error is that of a request.
async fn record_elsewhere(api: &Api, seed: &Seed, running: &Running) -> Result<Result<Option<Record>, Unreadable>> {
    let annotated = match Annotated::find(seed, running) {
        Ok(annotated) => annotated,
        Err(why) => return Ok(Err(why)),
    };
    let mut wanted = None;
    if let Some(name) = annotated.config_map_to_read() {
        wanted = ours(api.get::<ConfigMap>(&name).await, seed, &running.inventory)?;
    }
    Ok(Ok(annotated.into_record(wanted.as_ref())))
}

/// Empty if we may not list them.
pub async fn volumes(api: &Api, seed: &Seed) -> Result<Vec<PersistentVolume>> {
    Ok(list_volumes(api, seed).await?.unwrap_or_default())
}

async fn list_volumes(api: &Api, seed: &Seed) -> Result<Option<Vec<PersistentVolume>>> {
    unless_forbidden(api.list(&filter_for(Kind::PersistentVolume, seed)).await).doing("list the seed's volumes")
}

fn filter_for(kind: Kind, seed: &Seed) -> Filter {
    if kind.is_namespaced() {
        return Filter::labels(seed.selector());
    }
    Filter::labels(format!("{},{NAMESPACE}={}", seed.selector(), seed.namespace))
}

/// Where the user may not list a kind, the inventory says so, and a failure to read one adds nothing.
fn ours<K: Typed>(found: Result<Option<K>, ApiError>, seed: &Seed, inventory: &Inventory) -> Result<Option<K>> {
    let found =
        if inventory.hidden.contains(&K::OF) { found.unwrap_or_default() } else { found.doing("read the seed")? };
    Ok(found.filter(|object| seed.owns(object.metadata())))
}

pub async fn ledger(api: &Api, seed: &Seed) -> Result<Option<Ledger>> {
    let found = api.get(&Ledger::key(seed).name).await.doing("read which nodes have the mirror")?;
    let Some(map) = found else { return Ok(None) };
    Ok(Ledger::parse(seed, map).map_err(|why| why.problem(seed))?)
}

pub async fn inventory(api: &Api, seed: &Seed) -> Result<Inventory> {
    let lists = try_join_all(KINDS.map(|kind| list_kind(api, seed, kind))).await?;
    let mut inventory = Inventory::default();
    for (kind, list) in KINDS.into_iter().zip(lists) {
        let Some(objects) = list else {
            inventory.hidden.push(kind);
            continue;
        };
        for object in objects {
            // Some tools copy labels onto what they derive from an object. Ours have no owner, and bear the seed's name.
            let metadata = &object.metadata;
            let is_ours = metadata.owner().is_none() && metadata.name().starts_with(&seed.name);
            if is_ours && !Component::Lock.includes(metadata) {
                inventory.objects.insert(object.key(), object);
            }
        }
    }
    Ok(inventory)
}

/// `None` if we may not list that kind.
async fn list_kind(api: &Api, seed: &Seed, kind: Kind) -> Result<Option<Vec<Object>>> {
    let collection = api.collection(kind);
    let filter = filter_for(kind, seed);
    let list = if matches!(kind, Kind::Pod | Kind::ConfigMap | Kind::Secret) {
        let with_only = |metadata| Object::from_json(kind, json!({"metadata": metadata}));
        api.list_metadata(&collection, &filter).await.map(|all| all.into_iter().map(with_only).collect())
    } else {
        api.list_map(&collection, &filter, |json| Some(Object::from_json(kind, json))).await
    };
    // An older API server has no such kind.
    if kind.is_of_admission() && list.as_ref().is_err_and(|error| error.cause == Cause::NotFound) {
        return Ok(Some(Vec::new()));
    }
    unless_forbidden(list).doing(format!("list the {}", kind.resource().plural))
}
