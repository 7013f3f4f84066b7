//! Reads what the cluster is like: the namespace, the nodes, and the other seeds.

use super::edge::Doing;
use super::{admission, kubelets, rights};
use crate::cluster::api::{Api, Filter, collection_path, unless_forbidden};
use crate::cluster::k8s::{Kind, Metadata};
use crate::cluster::model::node::{Tenant, combine};
use crate::cluster::model::options::{Expose, Selection};
use crate::cluster::model::seed::{COMPONENT, MANAGED_BY, OCISEED};
use crate::cluster::model::{
    Component, Distribution, Facts, NamespaceState, Node, Options, OtherSeed, Result, Seed, record,
};
use crate::cluster::objects::Settings;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_registry::manifest::Platform;
use serde::de::IgnoredAny;
use std::collections::BTreeSet;

/// How much to learn of the nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    NodesOnly,
    /// Their pods tell of free room and of more carriers. Only choosing a place needs that.
    WithPods,
}

pub async fn facts(api: &Api, options: &Options, detail: Detail) -> Result<Facts> {
    let openshift = async {
        unless_forbidden(api.get_path::<IgnoredAny>("/apis/security.openshift.io".into()).await).doing("read the API")
    };
    let tenants = async { if detail == Detail::WithPods { tenants(api, options).await } else { Ok(Vec::new()) } };
    let nodes = async {
        let mut nodes = nodes(api).await?;
        kubelets::add_settings(api, nodes.as_deref_mut().unwrap_or_default()).await;
        Ok(nodes)
    };
    let (namespace, nodes, tenants, openshift, other_seeds, rights) = tokio::try_join!(
        namespace(api),
        nodes,
        tenants,
        openshift,
        other_seeds(api, &options.seed),
        rights::read(api)
    )?;
    let has_uid_range =
        matches!(&namespace, NamespaceState::Present(own) if own.annotation("openshift.io/sa.scc.uid-range").is_some());
    let has_its_nodes = nodes.iter().flatten().any(|node| node.distribution == Distribution::OpenShift);
    let is_openshift = openshift.flatten().is_some() || has_uid_range || has_its_nodes;
    // A real run makes the namespace first.
    let stand_in = match namespace {
        NamespaceState::Absent if options.dry_run => {
            let labels = Settings::without_pods(&options.seed, &options.policy).namespace().metadata.labels;
            admission::stand_in(api, labels.unwrap_or_default()).await?
        }
        _ => Default::default(),
    };
    let nodes = nodes.map(|nodes| combine(nodes, &tenants));
    Ok(Facts { namespace, nodes, stand_in, is_openshift, rights, other_seeds })
}

pub async fn namespace(api: &Api) -> Result<NamespaceState> {
    Ok(match unless_forbidden(api.get::<Namespace>(&api.namespace).await).doing("read the namespace")? {
        None => NamespaceState::Hidden,
        Some(Some(found)) if found.metadata.deletion_timestamp.is_none() => {
            NamespaceState::Present(found.metadata.into())
        }
        Some(_) => NamespaceState::Absent,
    })
}

/// `None` if we may not list them.
pub async fn nodes(api: &Api) -> Result<Option<Vec<Node>>> {
    list_nodes(api, &Filter::default()).await
}

/// `None` if it is gone, or we may not list nodes. The least role may not get one.
pub async fn node(api: &Api, name: &str) -> Result<Option<Node>> {
    Ok(list_nodes(api, &Filter::named(name)).await?.into_iter().flatten().next())
}

async fn list_nodes(api: &Api, filter: &Filter) -> Result<Option<Vec<Node>>> {
    unless_forbidden(api.list_map(&api.collection(Kind::Node), filter, Node::of).await).doing("list the nodes")
}

/// The pods that take room on the nodes where one of ours may have to be placed.
async fn tenants(api: &Api, options: &Options) -> Result<Vec<Tenant>> {
    let has_relays = options.mirror.is_some() || options.expose == Expose::HostNetwork;
    let places = match &options.nodes.names[..] {
        names @ [_, ..] if !has_relays => BTreeSet::from_iter(names.iter().map(|name| format!("={name}"))),
        _ => ["!=".into()].into(),
    };
    let lists = try_join_all(places.iter().map(|place| async move {
        let filter = Filter::fields(format!("spec.nodeName{place},status.phase!=Succeeded,status.phase!=Failed"));
        unless_forbidden(api.list_map(&collection_path(Kind::Pod.resource(), None), &filter, Tenant::of).await)
    }));
    Ok(lists.await.doing("list the pods")?.into_iter().flatten().flatten().collect())
}

/// Those of the selected Linux nodes. Empty if we may not list nodes.
pub async fn platforms(api: &Api, selection: &Selection) -> Result<Vec<Platform>> {
    let selected =
        nodes(api).await?.into_iter().flatten().filter(|node| node.os == "linux" && selection.includes(node));
    Ok(BTreeSet::from_iter(selected.map(|node| node.platform())).into_iter().collect())
}

pub async fn other_seeds(api: &Api, own: &Seed) -> Result<Vec<OtherSeed>> {
    let deployments = of_other_seeds(api, own, Kind::Deployment, Component::Registry).await?.into_iter();
    Ok(deployments.filter_map(|(seed, object)| Some(OtherSeed { seed, port: record::port_of(&object)? })).collect())
}

/// Also those whose Deployment is gone. `like` lends them its login.
pub async fn all_seeds(api: &Api, like: &Seed) -> Result<Vec<Seed>> {
    let (filter, mut seeds) =
        (Filter::labels(format!("{MANAGED_BY}={OCISEED},{COMPONENT}={}", Component::Registry.name())), Vec::new());
    for kind in [Kind::Deployment, Kind::ServiceAccount] {
        let found = api.list_metadata(&collection_path(kind.resource(), None), &filter).await;
        let recorded =
            found.doing("look for seeds")?.into_iter().filter(|own| own.annotation(record::ANNOTATION).is_some());
        seeds.extend(recorded.filter_map(|object| like.owner_of(&object)));
    }
    seeds.sort_by_key(ToString::to_string);
    seeds.dedup();
    Ok(seeds)
}

/// In every namespace, or in ours if that is all that we may see.
pub async fn of_other_seeds(
    api: &Api,
    own: &Seed,
    kind: Kind,
    component: Component,
) -> Result<Vec<(Seed, ObjectMeta)>> {
    let filter = Filter::labels(format!("{MANAGED_BY}={OCISEED},{COMPONENT}={}", component.name()));
    for collection in [collection_path(kind.resource(), None), api.collection(kind)] {
        if let Some(found) =
            unless_forbidden(api.list_metadata(&collection, &filter).await).doing("look for other seeds")?
        {
            let owned = found.into_iter().filter_map(|object| Some((own.owner_of(&object)?, object)));
            return Ok(owned.filter(|(seed, _)| seed != own).collect());
        }
    }
    Ok(Vec::new())
}
