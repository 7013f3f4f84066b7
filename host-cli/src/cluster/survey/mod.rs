//! Reads the cluster into plain facts. It changes nothing, and does without what the user may not read.

mod nodes;
pub mod pods;
pub mod quantity;

#[cfg(test)]
pub use nodes::NodeImage;
pub use nodes::{Access, Health, Node, dead_names};

use super::api::{Api, Key, Kind, WithMetadata, collection_path, unless_forbidden};
use super::options::Selection;
use super::record::Record;
use super::seed::{self, COMPONENT, Component, Seed};
use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_registry::manifest::Platform;
use serde::de::IgnoredAny;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default)]
pub enum NamespaceState {
    Absent,
    Present(Box<ObjectMeta>),
    /// We may not read it, so we may not create it either.
    #[default]
    Hidden,
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub namespace: NamespaceState,
    /// `None` if we may not list them.
    pub nodes: Option<Vec<Node>>,
    pub is_openshift: bool,
    pub other_seeds: Vec<(Seed, Record)>,
}

pub async fn facts(api: &Api, seed: &Seed) -> Result<Facts> {
    let openshift = async {
        Ok(unless_forbidden(api.get_path::<IgnoredAny>("/apis/security.openshift.io".into()).await)?.flatten())
    };
    let (namespace, nodes, openshift, other_seeds) =
        tokio::try_join!(namespace(api), nodes(api), openshift, other_seeds(api, seed))?;
    let has_uid_range =
        matches!(&namespace, NamespaceState::Present(own) if has_annotation(own, "openshift.io/sa.scc.uid-range"));
    Ok(Facts { namespace, nodes, is_openshift: openshift.is_some() || has_uid_range, other_seeds })
}

pub fn has_annotation(metadata: &ObjectMeta, key: &str) -> bool {
    metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(key))
}

pub async fn namespace(api: &Api) -> Result<NamespaceState> {
    let found = unless_forbidden(api.get::<WithMetadata>(&Key::new(Kind::Namespace, &api.namespace)).await);
    Ok(match found.context("cannot read the namespace")? {
        None => NamespaceState::Hidden,
        Some(None) => NamespaceState::Absent,
        Some(Some(found)) => NamespaceState::Present(found.metadata.into()),
    })
}

pub async fn nodes(api: &Api) -> Result<Option<Vec<Node>>> {
    let (all_nodes, all_pods) = (api.collection(Kind::Node), collection_path(Kind::Pod.resource(), None));
    let (nodes, tenants) =
        tokio::join!(api.list_map(&all_nodes, "", Node::of), api.list_map(&all_pods, "", nodes::Tenant::of));
    let tenants = unless_forbidden(tenants).context("cannot list the pods")?.unwrap_or_default();
    Ok(unless_forbidden(nodes).context("cannot list the nodes")?.map(|nodes| nodes::combine(nodes, &tenants)))
}

/// Those of the Linux nodes that are meant. Empty if we may not list nodes.
pub async fn platforms(api: &Api, selection: &Selection) -> Result<Vec<Platform>> {
    let nodes = unless_forbidden(api.list_map(&api.collection(Kind::Node), "", Node::of).await)
        .context("cannot list the nodes")?;
    let meant =
        nodes.iter().flatten().filter(|node| node.os == "linux" && selection.includes(&node.name, &node.labels));
    Ok(meant.map(Node::platform).collect::<BTreeSet<_>>().into_iter().collect())
}

async fn other_seeds(api: &Api, own: &Seed) -> Result<Vec<(Seed, Record)>> {
    let deployments = of_other_seeds(api, own, Kind::Deployment, Component::Registry).await?;
    Ok(deployments.into_iter().filter_map(|(seed, deployment)| Some((seed, Record::of(&deployment)?))).collect())
}

pub async fn other_mirror(api: &Api, own: &Seed) -> Result<Option<Seed>> {
    Ok(of_other_seeds(api, own, Kind::ConfigMap, Component::Mirror).await?.pop().map(|(seed, _)| seed))
}

/// In every namespace, or in ours if that is all that we may see.
async fn of_other_seeds(api: &Api, own: &Seed, kind: Kind, component: Component) -> Result<Vec<(Seed, ObjectMeta)>> {
    let labels = format!("{}={},{COMPONENT}={}", seed::MANAGED_BY, seed::OCISEED, component.name());
    let mut found = unless_forbidden(api.list_metadata(&collection_path(kind.resource(), None), &labels).await)?;
    if found.is_none() {
        found = unless_forbidden(api.list_metadata(&api.collection(kind), &labels).await)?;
    }
    let with_seed = |object: ObjectMeta| {
        let seed =
            Seed { name: object.labels.as_ref()?.get(seed::INSTANCE)?.clone(), namespace: object.namespace.clone()? };
        (seed != *own).then_some((seed, object))
    };
    Ok(found.into_iter().flatten().filter_map(with_seed).collect())
}

/// The objects that a seed has now. Those that controllers make of them, and the lock, are left out.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub objects: BTreeMap<Key, ObjectMeta>,
    /// The kinds that we may not list.
    pub hidden: Vec<Kind>,
}

impl Inventory {
    pub async fn read(api: &Api, seed: &Seed) -> Result<Self> {
        use Kind::*;
        let kinds = [Pod, DaemonSet, Service, Deployment, NetworkPolicy, ConfigMap, Secret, ServiceAccount];
        let lists = try_join_all(kinds.map(|kind| async move {
            let list = unless_forbidden(api.list_metadata(&api.collection(kind), &seed.selector()).await);
            list.with_context(|| format!("cannot list the {}", kind.resource().1))
        }));
        let mut inventory = Self::default();
        for (kind, list) in kinds.into_iter().zip(lists.await?) {
            inventory.hidden.extend(list.is_none().then_some(kind));
            // Some tools copy labels onto what they derive from an object. Ours have no owner, and bear the seed's name.
            let is_ours = |object: &ObjectMeta| object.owner_references.iter().flatten().next().is_none();
            let named = list
                .into_iter()
                .flatten()
                .filter(is_ours)
                .filter_map(|object| Some((Key::new(kind, object.name.clone()?), object)));
            inventory.objects.extend(named.filter(|(key, _)| key.name.starts_with(&seed.name)));
        }
        Ok(inventory)
    }

    pub fn record(&self, seed: &Seed) -> Option<Record> {
        Record::of(self.objects.get(&Key::new(Kind::Deployment, &seed.name))?)
    }
}

pub fn is_component(metadata: &ObjectMeta, component: Component) -> bool {
    metadata.labels.as_ref().and_then(|labels| labels.get(COMPONENT)).is_some_and(|own| own == component.name())
}
