//! Reads the seed as it is now.

use super::edge::Doing;
use crate::model::{Component, Inventory, Ledger, NAMESPACE, Record, Result, Running, Seed, Unreadable, record};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, Pod};
use ociseed_kube::{Api, ApiError, Cause, Filter, Key, Kind, Metadata, Object, Typed, unless_forbidden};
use serde_json::json;

pub async fn running(api: &Api, seed: &Seed) -> Result<Running> {
    let (keys, own) = ([Record::key(seed), Ledger::key(seed)], Filter::labels(seed.selector()));
    let (inventory, record, ledger, pods, volumes) = tokio::join!(
        inventory(api, seed),
        api.get::<ConfigMap>(&keys[0].name),
        api.get::<ConfigMap>(&keys[1].name),
        api.list::<Pod>(&own),
        list_volumes(api, seed)
    );
    let mut inventory = inventory?;
    let pods = if inventory.hidden.contains(&Kind::Pod) { Vec::new() } else { pods.doing("list the seed's pods")? };
    let (record, ledger) = (ours(record, seed, &inventory)?, ours(ledger, seed, &inventory)?);
    inventory.objects.extend(record.iter().map(|map| (Key::of(map), Object::from(map))));
    let volumes = volumes?;
    inventory.hidden.extend(volumes.is_none().then_some(Kind::PersistentVolume));
    let service = inventory.objects.get(&Key::new(Kind::Service, &seed.name)).and_then(Object::typed);
    let mut running = Running { service, inventory, pods, volumes: volumes.unwrap_or_default(), ..Default::default() };

    let mut record = match record {
        Some(map) => Record::parse(seed, &map).map(Some),
        None => record_elsewhere(api, seed, &running).await?,
    };
    let mut ledger = ledger.map_or(Ok(None), |map| Ledger::parse(seed, map));
    if let Ok(Some(ledger)) = &mut ledger {
        ledger.adopt(&running.pods);
        record = record.map(|record| record.map(|record| record::earlier::with_mirror(record, ledger)));
    }
    running.unreadable = record.as_ref().err().or(ledger.as_ref().err()).cloned();
    (running.record, running.ledger) = (record.unwrap_or_default(), ledger.unwrap_or_default());
    Ok(running)
}

/// For a seed whose record was deleted, or that an earlier release made.
async fn record_elsewhere(api: &Api, seed: &Seed, running: &Running) -> Result<Result<Option<Record>, Unreadable>> {
    let Inventory { objects, hidden } = &running.inventory;
    let find = || {
        let account = objects.get(&Key::new(Kind::ServiceAccount, &seed.name));
        let account = account.filter(|_| !hidden.contains(&Kind::ConfigMap) && !hidden.contains(&Kind::Deployment));
        let copy = account.map_or(Ok(None), |account| record::earlier::copy_on(seed, &account.metadata))?;
        let deployment = objects.get(&Key::new(Kind::Deployment, &seed.name)).and_then(Object::typed::<Deployment>);

        let pods = Vec::from_iter(running.pods_of(Component::Registry));
        Ok((deployment.map_or(Ok(None), |own| record::earlier::on_deployment(seed, &own, &pods, copy.as_ref()))?, copy))
    };
    Ok(match find() {
        Ok((Some(record), copy)) if let Some(name) = record::earlier::wanted_name(&record) => {
            let wanted = ours(api.get::<ConfigMap>(&name).await, seed, &running.inventory)?;
            Ok(Some(record::earlier::as_served(record, wanted.as_ref(), copy)))
        }
        found => found.map(|(record, copy)| record.or(copy)),
    })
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
    let found = api.get(&Ledger::key(seed).name).await.doing("read the mirror's ledger")?;
    Ok(found.map_or(Ok(None), |map| Ledger::parse(seed, map)).map_err(|why| why.problem(seed))?)
}

pub async fn inventory(api: &Api, seed: &Seed) -> Result<Inventory> {
    use ociseed_kube::Kind::*;
    let kinds = [
        Pod,
        DaemonSet,
        Service,
        Deployment,
        StatefulSet,
        PersistentVolumeClaim,
        NetworkPolicy,
        PodDisruptionBudget,
        ValidatingAdmissionPolicyBinding,
        ValidatingAdmissionPolicy,
        ConfigMap,
        Secret,
        ServiceAccount,
        Lease,
    ];
    let lists = try_join_all(kinds.map(|kind| async move {
        let (collection, filter) = (api.collection(kind), filter_for(kind, seed));
        let list = if matches!(kind, Pod | ConfigMap | Secret) {
            let list = api.list_metadata(&collection, &filter).await;
            list.map(|all| all.into_iter().map(|own| Object::from_json(kind, json!({"metadata": own}))).collect())
        } else {
            api.list_map(&collection, &filter, |json| Some(Object::from_json(kind, json))).await
        };
        if kind.is_of_admission() && list.as_ref().is_err_and(|error| error.cause == Cause::NotFound) {
            return Ok(Some(Vec::new()));
        }
        unless_forbidden(list).doing(format!("list the {}", kind.resource().plural))
    }));
    let mut inventory = Inventory::default();
    for (kind, list) in kinds.into_iter().zip(lists.await?) {
        inventory.hidden.extend(list.is_none().then_some(kind));
        // Some tools copy labels onto what they derive from an object. Ours have no owner, and bear the seed's name.
        let own = list.into_iter().flatten().filter(|Object { metadata, .. }| {
            metadata.owner().is_none() && metadata.name().starts_with(&seed.name) && !Component::Lock.includes(metadata)
        });
        inventory.objects.extend(own.map(|object| (object.key(), object)));
    }
    Ok(inventory)
}
