//! Finds the cluster's other seeds.

use super::edge::Doing;
use crate::model::{COMPONENT, Component, MANAGED_BY, OCISEED, OtherSeed, Result, Seed, record};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use ociseed_kube::{Api, Filter, Kind, Metadata, Object, collection, unless_forbidden};

/// What may hold a record: its ConfigMap, the ServiceAccount with its copy, and an earlier release's Deployment.
const HOLDERS: [(Kind, Component); 3] = [
    (Kind::ConfigMap, Component::Record),
    (Kind::ServiceAccount, Component::Registry),
    (Kind::Deployment, Component::Registry),
];

pub fn of_component(component: Component) -> Filter {
    Filter::labels(format!("{MANAGED_BY}={OCISEED},{COMPONENT}={}", component.name()))
}

fn record_in(object: &Object) -> Option<String> {
    let in_data = || object.typed::<ConfigMap>()?.data?.remove(record::FILE);
    object.metadata.annotation(record::ANNOTATION).map(String::from).or_else(in_data)
}

pub async fn other_seeds(api: &Api, ours: &Seed) -> Result<Vec<OtherSeed>> {
    let holders = try_join_all(HOLDERS.map(|(kind, component)| of_other_seeds(api, ours, kind, component))).await?;
    let mut others = Vec::new();
    for (seed, holder) in holders.into_iter().flatten() {
        if let Some(port) = record_in(&holder).and_then(|text| record::port_of(&text)) {
            others.push(OtherSeed { seed, port });
        }
    }
    Ok(others)
}

/// A seed may be there more than once. `like` lends them its login.
pub async fn recorded_seeds(api: &Api, like: &Seed) -> Result<Vec<Seed>> {
    let mut seeds = Vec::new();
    for (kind, component) in HOLDERS {
        let seed_of = |json| {
            let holder = Object::from_json(kind, json);
            record_in(&holder)?;
            like.owner_of(&holder.metadata)
        };
        let found = api.list_map(&collection(&kind.resource(), None), &of_component(component), seed_of).await;
        seeds.extend(found.doing("look for seeds")?);
    }
    Ok(seeds)
}

/// In every namespace, or in ours if that is all that we may see.
pub async fn of_other_seeds(api: &Api, ours: &Seed, kind: Kind, component: Component) -> Result<Vec<(Seed, Object)>> {
    let with_seed = |json| {
        let object = Object::from_json(kind, json);
        let owner = ours.owner_of(&object.metadata)?;
        if owner == *ours { None } else { Some((owner, object)) }
    };
    for scope in [collection(&kind.resource(), None), api.collection(kind)] {
        let list = api.list_map(&scope, &of_component(component), with_seed).await;
        if let Some(found) = unless_forbidden(list).doing("look for other seeds")? {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}
