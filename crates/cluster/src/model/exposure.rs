//! How a node's loopback leads to the seed.

use super::node::Node;
use super::settings::Expose;
use k8s_openapi::api::core::v1::Service;
use ociseed_node::Arch;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exposure {
    NodePort(ServiceState),
    /// A relay on each node forwards to the cluster IP of the seed's Service.
    Relayed(ServiceState),
    /// The replicas are on the host network of these nodes, and relays forward to their addresses. That needs no pod network.
    /// The preferred node comes first.
    Pinned(Vec<PinnedNode>),
}

/// Which kind of exposure is meant, before anything else about it is decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    NodePort,
    Relayed,
    Pinned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServiceState {
    /// `None` until Kubernetes has given the Service one.
    pub cluster_ip: Option<IpAddr>,
    /// A node pulls from the replica that it has itself.
    pub prefers_own_node: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinnedNode {
    pub name: String,
    pub address: IpAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Relays {
    pub groups: Vec<RelayGroup>,
    /// The nodes that get no relay, each with the reason.
    pub uncovered: BTreeMap<String, String>,
    /// The addresses of the nodes whose relays pass on the connections of a node that cannot reach the Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<IpAddr>,
    /// They have the priority class that no kubelet evicts.
    #[serde(default, rename = "areCritical")]
    pub are_critical: bool,
    /// A new relay starts before the old one stops, so that the port is never left closed. That takes room for both.
    #[serde(default, rename = "mayOverlap", skip_serializing_if = "std::ops::Not::not")]
    pub may_overlap: bool,
}

/// Nodes that run the injector inside the same image, and so share a DaemonSet.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct RelayGroup {
    pub arch: Arch,
    pub carrier: String,
    /// `None` for one group of each architecture. That takes all its other nodes, also those that join later.
    pub nodes: Option<Vec<String>>,
}

impl Exposure {
    /// Each route takes the part that it needs.
    pub fn new(route: Route, service: ServiceState, pinned_nodes: Vec<PinnedNode>) -> Self {
        match route {
            Route::NodePort => Self::NodePort(service),
            Route::Relayed => Self::Relayed(service),
            Route::Pinned => Self::Pinned(pinned_nodes),
        }
    }

    pub fn route(&self) -> Route {
        match self {
            Self::NodePort(_) => Route::NodePort,
            Self::Relayed(_) => Route::Relayed,
            Self::Pinned(_) => Route::Pinned,
        }
    }

    pub fn service(&self) -> Option<ServiceState> {
        match self {
            Self::NodePort(service) | Self::Relayed(service) => Some(*service),
            Self::Pinned(_) => None,
        }
    }

    pub fn cluster_ip(&self) -> Option<IpAddr> {
        self.service()?.cluster_ip
    }

    /// Empty unless it is pinned.
    pub fn pinned_nodes(&self) -> &[PinnedNode] {
        match self {
            Self::Pinned(nodes) => nodes,
            Self::NodePort(_) | Self::Relayed(_) => &[],
        }
    }

    /// The addresses at which the replicas are reached, as far as they are known yet.
    pub fn addresses(&self) -> Vec<IpAddr> {
        match self {
            Self::Pinned(nodes) => nodes.iter().map(|node| node.address).collect(),
            Self::NodePort(service) | Self::Relayed(service) => service.cluster_ip.into_iter().collect(),
        }
    }

    pub fn with_cluster_ip(&self, cluster_ip: Option<IpAddr>) -> Self {
        let service = ServiceState { cluster_ip, ..self.service().unwrap_or_default() };
        Self::new(self.route(), service, self.pinned_nodes().to_vec())
    }
}

impl Route {
    /// For a sentence.
    pub fn description(self) -> &'static str {
        match self {
            Self::NodePort => "a NodePort",
            Self::Relayed => "relays on the host network",
            Self::Pinned => "replicas on the host network, which need no pod network",
        }
    }
    /// The value of --expose that selects this route.
    pub fn flag(self) -> Expose {
        match self {
            Self::NodePort => Expose::NodePort,
            Self::Relayed | Self::Pinned => Expose::HostNetwork,
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NodePort => "node-port",
            Self::Relayed => "host-network",
            Self::Pinned => "host-network without a Service",
        })
    }
}

impl PinnedNode {
    /// The others follow by name, so that the same nodes always give the same relays.
    pub fn list(first: Self, others: BTreeMap<String, IpAddr>) -> Vec<Self> {
        let mut nodes = vec![first];
        nodes.extend(others.into_iter().map(|(name, address)| Self { name, address }));
        nodes
    }
}

impl Relays {
    pub fn group_of(&self, node: &Node) -> Option<&RelayGroup> {
        if node.os != "linux" || self.uncovered.contains_key(&node.name) {
            return None;
        }
        let mut groups = self.groups.iter().filter(|group| group.arch.name() == node.arch);
        let by_name = groups.clone().find(|group| group.nodes.as_ref().is_some_and(|names| names.contains(&node.name)));
        by_name.or_else(|| groups.find(|group| group.nodes.is_none()))
    }
}

pub fn cluster_ip(service: &Service) -> Option<IpAddr> {
    service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()
}

pub fn node_port(service: &Service) -> Option<u16> {
    let ports = service.spec.as_ref()?.ports.as_ref()?;
    ports.iter().find_map(|port| port.node_port?.try_into().ok())
}
