//! Reads what the cluster is like: the namespace, the nodes, and the other seeds.

use super::edge::Doing;
use super::{admission, classes, kubelets, rights, seeds};
use crate::model::{
    Classes, Distribution, Expose, NamespaceState, Node, Observed, Purpose, Request, Result, Running, Selection,
    Settings, Tenant, combine,
};
use crate::pods::ObjectSettings;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use ociseed_kube::{Api, Filter, Kind, Metadata, collection, unless_forbidden};
use ociseed_registry::manifest::Platform;
use std::collections::BTreeSet;

/// All but the seed itself. `settings` say where its pods may go.
pub async fn cluster(api: &Api, request: &Request, settings: &Settings) -> Result<Observed> {
    let object_settings = ObjectSettings::without_pods(&request.seed, &settings.policy);
    // The nodes' pods tell of free room and of more carriers. Only choosing a place needs that.
    let places_pods = settings.mirror.is_some() || !request.command.only_pulls();
    let openshift = async { unless_forbidden(api.has_group("security.openshift.io").await).doing("read the API") };
    let tenants = async { if places_pods { tenants(api, settings).await } else { Ok(Vec::new()) } };
    let nodes = async {
        let mut nodes = nodes(api).await?;
        kubelets::add_settings(api, nodes.as_deref_mut().unwrap_or_default()).await;
        Ok(nodes)
    };
    let quotas =
        async { unless_forbidden(api.list::<ResourceQuota>(&Filter::default()).await).doing("list the quotas") };
    let isolation = super::isolation(api, object_settings);
    let version = async { Ok(minor_version(api).await) };
    let (minor_version, quotas, isolation, namespace, nodes, tenants, openshift, other_seeds, rights, classes) = tokio::try_join!(
        version,
        quotas,
        isolation,
        namespace(api),
        nodes,
        tenants,
        openshift,
        seeds::other_seeds(api, &request.seed),
        rights::read(api),
        classes::list(api)
    )?;
    let classes = match classes {
        Some(listed) => listed,
        None if rights.allow(Purpose::Claims) => classes::ask_admission(api, object_settings, &namespace).await,
        None => Classes::default(),
    };
    let has_uid_range =
        matches!(&namespace, NamespaceState::Present(own) if own.annotation("openshift.io/sa.scc.uid-range").is_some());
    let has_its_nodes = nodes.iter().flatten().any(|node| node.distribution == Distribution::OpenShift);
    let is_openshift = openshift == Some(true) || has_uid_range || has_its_nodes;
    // A real run makes the namespace first.
    let stand_in = match namespace {
        NamespaceState::Absent if request.dry_run => {
            let labels = object_settings.namespace().metadata.labels;
            admission::stand_in(api, labels.unwrap_or_default()).await?
        }
        _ => Default::default(),
    };
    let nodes = nodes.map(|nodes| combine(nodes, &tenants));
    Ok(Observed {
        running: Running::default(),
        namespace,
        nodes,
        stand_in,
        is_openshift,
        minor_version,
        rights,
        other_seeds,
        classes,
        isolation,
        has_no_quota: quotas.is_some_and(|all| all.is_empty()),
    })
}

async fn minor_version(api: &Api) -> Option<u32> {
    let version = api.version().await.ok()?;
    version["gitVersion"].as_str()?.split('.').nth(1)?.parse().ok()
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
async fn tenants(api: &Api, settings: &Settings) -> Result<Vec<Tenant>> {
    let has_relays = settings.mirror.is_some() || settings.expose == Expose::HostNetwork;
    let places = match &settings.nodes.names[..] {
        names @ [_, ..] if !has_relays => BTreeSet::from_iter(names.iter().map(|name| format!("={name}"))),
        _ => ["!=".into()].into(),
    };
    let lists = try_join_all(places.iter().map(|place| async move {
        let filter = Filter::fields(format!("spec.nodeName{place},status.phase!=Succeeded,status.phase!=Failed"));
        unless_forbidden(api.list_map(&collection(&Kind::Pod.resource(), None), &filter, Tenant::of).await)
    }));
    Ok(lists.await.doing("list the pods")?.into_iter().flatten().flatten().collect())
}

/// Those of the selected Linux nodes. Empty if we may not list nodes.
pub async fn platforms(api: &Api, selection: &Selection) -> Result<Vec<Platform>> {
    let selected =
        nodes(api).await?.into_iter().flatten().filter(|node| node.os == "linux" && selection.includes(node));
    Ok(BTreeSet::from_iter(selected.map(|node| node.platform())).into_iter().collect())
}
