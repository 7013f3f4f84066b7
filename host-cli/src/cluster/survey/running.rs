//! Reads the seed as it is now.

use super::edge::Doing;
use crate::cluster::api::{Api, ApiError, Filter, unless_forbidden};
use crate::cluster::k8s::{Key, Kind, Metadata, Typed};
use crate::cluster::model::{Component, Inventory, Ledger, Record, Result, Running, Seed};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};

pub async fn running(api: &Api, seed: &Seed) -> Result<Running> {
    let (ledger_key, own) = (Ledger::key(seed), Filter::labels(seed.selector()));
    let (inventory, deployment, service, ledger, pods) = tokio::join!(
        inventory(api, seed),
        api.get::<Deployment>(&seed.name),
        api.get::<Service>(&seed.name),
        api.get::<ConfigMap>(&ledger_key.name),
        api.list::<Pod>(&own)
    );
    let inventory = inventory?;
    let pods = if inventory.hidden.contains(&Kind::Pod) { Vec::new() } else { pods.doing("list the seed's pods")? };
    let (deployment, ledger) = (ours(deployment, seed, &inventory)?, ours(ledger, seed, &inventory)?);
    let mut running = Running { service: ours(service, seed, &inventory)?, inventory, pods, ..Default::default() };

    let serving = Vec::from_iter(running.pods_of(Component::Registry));
    let account = running.inventory.objects.get(&Key::new(Kind::ServiceAccount, &seed.name));
    let record = match (deployment, account.filter(|_| !running.inventory.hidden.contains(&Kind::Deployment))) {
        (Some(deployment), _) => Record::parse(seed, &deployment, &serving).map(Some),
        (None, account) => account.map_or(Ok(None), |account| Record::parse_copy(seed, account)),
    };
    let mut ledger = ledger.map_or(Ok(None), |map| Ledger::parse(seed, map));
    ledger.iter_mut().flatten().for_each(|ledger| ledger.adopt(&running.pods));
    running.unreadable = record.as_ref().err().or(ledger.as_ref().err()).cloned();
    (running.record, running.ledger) = (record.unwrap_or_default(), ledger.unwrap_or_default());
    Ok(running)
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
    use Kind::*;
    let kinds = [
        Pod,
        DaemonSet,
        Service,
        Deployment,
        NetworkPolicy,
        PodDisruptionBudget,
        ConfigMap,
        Secret,
        ServiceAccount,
        Lease,
    ];
    let lists = try_join_all(kinds.map(|kind| async move {
        let list = api.list_metadata(&api.collection(kind), &Filter::labels(seed.selector())).await;
        unless_forbidden(list).doing(format!("list the {}", kind.resource().1))
    }));
    let mut inventory = Inventory::default();
    for (kind, list) in kinds.into_iter().zip(lists.await?) {
        inventory.hidden.extend(list.is_none().then_some(kind));
        // Some tools copy labels onto what they derive from an object. Ours have no owner, and bear the seed's name.
        let own = list.into_iter().flatten().filter(|object| {
            object.owner().is_none() && object.name().starts_with(&seed.name) && !Component::Lock.includes(object)
        });
        inventory.objects.extend(own.map(|object| (Key::new(kind, object.name()), object)));
    }
    Ok(inventory)
}
