//! Reads what the cluster is like: the namespace, the nodes, and the other seeds.

use super::edge::Doing;
use super::{admission, classes, kubelets, rights, seeds};
use crate::model::{
    Classes, Distribution, Expose, NamespaceState, Node, Observed, Purpose, Request, Result, Running, Selection,
    Settings, StandIn, Tenant, combine,
};
use crate::pods::ObjectSettings;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use ociseed_kube::{Api, Filter, Kind, Metadata, collection, unless_forbidden};
use ociseed_registry::manifest::Platform;
use std::collections::BTreeSet;

/// All but the seed itself. `settings` say where its pods may go.
pub async fn cluster(api: &Api, request: &Request, settings: &Settings) -> Result<Observed> {
    let object_settings = ObjectSettings::without_pods(&request.seed, &settings.policy);
    let (minor_version, quotas, isolation, namespace, nodes, tenants, has_openshift_api, other_seeds, rights, classes) =
        tokio::try_join!(
            async { Ok(minor_version(api).await) },
            quotas(api),
            super::isolation(api, object_settings),
            namespace(api),
            nodes_with_kubelets(api),
            tenants(api, request, settings),
            has_openshift_api(api),
            seeds::other_seeds(api, &request.seed),
            rights::read(api),
            classes::list(api)
        )?;
    let knows_free_room = nodes.is_some() && tenants.is_complete;
    let nodes = nodes.map(|nodes| combine(nodes, &tenants.pods));
    let classes = match classes {
        Some(listed) => listed,
        None if rights.allow(Purpose::Claims) => classes::ask_admission(api, object_settings, &namespace).await,
        None => Classes::default(),
    };
    let has_openshift_nodes = nodes.iter().flatten().any(|node| node.distribution == Distribution::OpenShift);
    let is_openshift = has_openshift_api || has_openshift_nodes || has_uid_range(&namespace);
    // A real run makes the namespace first.
    let mut stand_in = StandIn::default();
    if request.dry_run && matches!(namespace, NamespaceState::Absent) {
        let labels = object_settings.namespace().metadata.labels;
        stand_in = admission::stand_in(api, labels.unwrap_or_default()).await?;
    }
    Ok(Observed {
        running: Running::default(),
        namespace,
        nodes,
        knows_free_room,
        stand_in,
        is_openshift,
        admits_critical_relays: false,
        minor_version,
        rights,
        other_seeds,
        classes,
        isolation,
        quotas,
    })
}

async fn quotas(api: &Api) -> Result<Option<Vec<ResourceQuota>>> {
    unless_forbidden(api.list(&Filter::default()).await).doing("list the quotas")
}

async fn has_openshift_api(api: &Api) -> Result<bool> {
    let answer = unless_forbidden(api.has_group("security.openshift.io").await).doing("read the API")?;
    Ok(answer == Some(true))
}

fn has_uid_range(namespace: &NamespaceState) -> bool {
    let NamespaceState::Present(metadata) = namespace else { return false };
    metadata.annotation("openshift.io/sa.scc.uid-range").is_some()
}

/// With what their kubelets tell. `None` if we may not list them.
async fn nodes_with_kubelets(api: &Api) -> Result<Option<Vec<Node>>> {
    let mut nodes = nodes(api).await?;
    kubelets::add_settings(api, nodes.as_deref_mut().unwrap_or_default()).await;
    Ok(nodes)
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
    Ok(list_nodes(api, &Filter::named(name)).await?.unwrap_or_default().pop())
}

/// Those of `names` that are known to have left the cluster.
pub async fn nodes_that_have_left(api: &Api, mut names: BTreeSet<String>) -> BTreeSet<String> {
    let Some(first) = names.first() else { return names };
    let filter = if names.len() == 1 { Filter::named(first) } else { Filter::default() };
    let Ok(nodes) = api.list_metadata(&api.collection(Kind::Node), &filter).await else { return BTreeSet::new() };
    for node in nodes {
        names.remove(node.name());
    }
    names
}

async fn list_nodes(api: &Api, filter: &Filter) -> Result<Option<Vec<Node>>> {
    unless_forbidden(api.list_map(&api.collection(Kind::Node), filter, Node::of).await).doing("list the nodes")
}

#[derive(Default)]
struct Tenants {
    pods: Vec<Tenant>,
    /// They are those of every namespace.
    is_complete: bool,
}

/// The pods on the nodes where one of ours may have to be placed. They tell of free room and of more carriers.
async fn tenants(api: &Api, request: &Request, settings: &Settings) -> Result<Tenants> {
    if request.command.only_pulls() && settings.mirror.is_none() {
        return Ok(Tenants::default());
    }
    let may_have_relays = settings.mirror.is_some() || settings.expose != Expose::NodePort;
    let mut places: BTreeSet<String> =
        settings.nodes.names.iter().map(|name| format!("spec.nodeName={name}")).collect();
    if may_have_relays || places.is_empty() {
        places = BTreeSet::from(["spec.nodeName!=".into()]);
    }
    let mut all = Tenants { pods: Vec::new(), is_complete: true };
    for found in try_join_all(places.iter().map(|place| tenants_in(api, place))).await? {
        all.pods.extend(found.pods);
        all.is_complete &= found.is_complete;
    }
    Ok(all)
}

/// `place` is a field selector.
async fn tenants_in(api: &Api, place: &str) -> Result<Tenants> {
    let filter = Filter::fields(format!("{place},status.phase!=Succeeded,status.phase!=Failed"));
    // Where we may list only our own pods, those at least tell which carriers work.
    for namespace in [None, Some(api.namespace.as_str())] {
        let listed = api.list_map(&collection(&Kind::Pod.resource(), namespace), &filter, Tenant::of).await;
        if let Some(pods) = unless_forbidden(listed).doing("list the pods")? {
            return Ok(Tenants { pods, is_complete: namespace.is_none() });
        }
    }
    Ok(Tenants::default())
}

/// Those of all namespaces. Empty if we may not list them.
pub async fn daemon_sets(api: &Api) -> Result<Vec<DaemonSet>> {
    let all = api.list_map(&collection(&Kind::DaemonSet.resource(), None), &Filter::default(), Some).await;
    Ok(unless_forbidden(all).doing("list the DaemonSets")?.unwrap_or_default())
}

/// Those of the selected Linux nodes. Empty if we may not list nodes.
pub async fn platforms(api: &Api, selection: &Selection) -> Result<Vec<Platform>> {
    let mut platforms = BTreeSet::new();
    for node in nodes(api).await?.unwrap_or_default() {
        if node.os == "linux" && selection.includes(&node) {
            platforms.insert(node.platform());
        }
    }
    Ok(platforms.into_iter().collect())
}
