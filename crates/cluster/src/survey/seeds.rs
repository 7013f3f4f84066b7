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

pub async fn other_seeds(api: &Api, own: &Seed) -> Result<Vec<OtherSeed>> {
    let holders = try_join_all(HOLDERS.map(|(kind, component)| of_other_seeds(api, own, kind, component))).await?;
    let with_port = |(seed, object)| Some(OtherSeed { seed, port: record::port_of(&record_in(&object)?)? });
    Ok(holders.into_iter().flatten().filter_map(with_port).collect())
}

/// A seed may be there more than once. `like` lends them its login.
pub async fn recorded_seeds(api: &Api, like: &Seed) -> Result<Vec<Seed>> {
    let mut seeds = Vec::new();
    for (kind, component) in HOLDERS {
        let seed_of = |json| {
            Some(Object::from_json(kind, json))
                .filter(|own| record_in(own).is_some())
                .and_then(|own| like.owner_of(&own.metadata))
        };
        seeds.extend(
            api.list_map(&collection(&kind.resource(), None), &of_component(component), seed_of)
                .await
                .doing("look for seeds")?,
        );
    }
    Ok(seeds)
}

/// In every namespace, or in ours if that is all that we may see.
pub async fn of_other_seeds(api: &Api, own: &Seed, kind: Kind, component: Component) -> Result<Vec<(Seed, Object)>> {
    let with_seed = |json| {
        let object = Object::from_json(kind, json);
        Some((own.owner_of(&object.metadata).filter(|seed| seed != own)?, object))
    };
    for scope in [collection(&kind.resource(), None), api.collection(kind)] {
        let list = api.list_map(&scope, &of_component(component), with_seed).await;
        if let Some(found) = unless_forbidden(list).doing("look for other seeds")? {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}
