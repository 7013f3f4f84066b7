//! Finds every seed of the cluster, also those that have lost their records.

use crate::model::{Component, INSTANCE, NAMESPACE, Result, Seed};
use crate::storage::Folder;
use crate::survey::{self, Doing};
use ociseed_kube::{Api, Kind, Metadata, Object, collection, unless_forbidden};

/// `like` lends them its login.
pub async fn all_seeds(api: &Api, like: &Seed) -> Result<Vec<Seed>> {
    let mut seeds = survey::recorded_seeds(api, like).await?;
    let holders_of_images = [
        (Kind::Deployment, Component::Registry),
        (Kind::StatefulSet, Component::Registry),
        (Kind::PersistentVolume, Component::Storage),
    ];
    for (kind, component) in holders_of_images {
        let owner = |json| owner_of(&Object::from_json(kind, json), like);
        let owners = api.list_map(&collection(&kind.resource(), None), &survey::of_component(component), owner).await;
        seeds.extend(unless_forbidden(owners).doing("look for seeds")?.unwrap_or_default());
    }
    seeds.sort_by_key(ToString::to_string);
    seeds.dedup();
    Ok(seeds)
}

fn owner_of(object: &Object, like: &Seed) -> Option<Seed> {
    if object.is_terminating() {
        return None;
    }
    if object.kind != Kind::PersistentVolume {
        return like.owner_of(&object.metadata);
    }
    if Folder::of(&object.typed()?)?.is_given_up {
        return None;
    }
    let metadata = &object.metadata;
    Some(Seed { name: metadata.label(INSTANCE)?.into(), namespace: metadata.label(NAMESPACE)?.into(), ..like.clone() })
}
