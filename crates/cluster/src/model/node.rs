//! Nodes and their pods, reduced to what placement needs.

use super::distribution::{Distribution, Signs};
use super::kubelet::{Kubelet, PULL_RECORDS_SINCE};
use super::pod_requests::{self, Amounts, amounts};
use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_kube::Labels;
use ociseed_kube::quantity::thousandths;
use ociseed_node::Arch;
use ociseed_registry::manifest::Platform;
use ociseed_registry::name::ImageName;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;

const CALICO_TUNNELS: [&str; 3] = [
    "projectcalico.org/IPv4IPIPTunnelAddr",
    "projectcalico.org/IPv4VXLANTunnelAddr",
    "projectcalico.org/IPv4WireguardInterfaceAddr",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Ready,
    /// The kubelet works, but there is no CNI yet, so only pods on the host network start.
    NoPodNetwork,
    Down(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Taint {
    pub key: String,
    pub effect: String,
}

/// What is known of the right to use an image that a node has. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// A pod without pull secrets runs it.
    Open,
    Unknown,
    /// Only pods with pull secrets run it.
    NeedsSecret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeImage {
    /// Tags first.
    pub names: Vec<String>,
    pub size: Option<i64>,
    pub access: Access,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub os: String,
    pub arch: String,
    /// Such as `containerd://1.7.0`.
    pub runtime: String,
    /// The 34 of its kubelet's `v1.34.1`.
    pub minor_version: u32,
    pub distribution: Distribution,
    pub kubelet: Kubelet,
    /// Such as `Talos (v1.12.0)`.
    pub os_image: String,
    /// The size of its kubelet's filesystem, and how much of that pods may not use.
    pub disk_size: u64,
    pub disk_held_back: u64,
    /// A cloud, Cluster API or Karpenter has made it, and will replace it with an empty one.
    pub gets_replaced: bool,
    /// When it joined the cluster, in seconds since 1970.
    pub joined_at: i64,
    pub addresses: Vec<IpAddr>,
    /// Where its connections to another node's pods may come from instead, in an overlay network.
    pub tunnel_addresses: Vec<IpAddr>,
    pub health: Health,
    pub is_cordoned: bool,
    /// Those that keep pods away.
    pub taints: Vec<Taint>,
    /// What is allocatable and not yet requested.
    pub free: Amounts,
    pub images: Vec<NodeImage>,
}

/// A pod that holds a place on a node, and has not ended.
pub struct Tenant {
    node: String,
    requests: Amounts,
    running_images: Vec<String>,
    has_pull_secrets: bool,
}

impl Tenant {
    pub fn of(pod: core::Pod) -> Option<Self> {
        let spec = pod.spec?;
        let status = pod.status.unwrap_or_default();
        let requests = pod_requests::of_pod(&spec);
        let mut running_images = Vec::new();
        for container in &spec.containers {
            let state = status.container_statuses.iter().flatten().find(|state| state.name == container.name);
            if state.and_then(|state| state.state.as_ref()).is_some_and(|state| state.running.is_some()) {
                running_images.extend(container.image.clone());
            }
        }
        // A pod that runs is past its init containers, so their images were there too.
        if status.phase.as_deref() == Some("Running") {
            running_images.extend(spec.init_containers.into_iter().flatten().filter_map(|init| init.image));
        }
        let has_pull_secrets = spec.image_pull_secrets.is_some_and(|secrets| !secrets.is_empty());
        Some(Self { node: spec.node_name?, requests, running_images, has_pull_secrets })
    }
}

impl Node {
    pub fn of(node: core::Node) -> Option<Self> {
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let info = status.node_info.unwrap_or_default();
        let labels = node.metadata.labels.unwrap_or_default();
        let annotations = node.metadata.annotations.unwrap_or_default();
        let provider_id = spec.provider_id.as_deref().unwrap_or_default();
        let minor_version = info.kubelet_version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0);
        let distribution = Distribution::of(Signs {
            labels: &labels,
            kubelet_version: &info.kubelet_version,
            os_image: &info.os_image,
            provider_id,
        });
        let disk_size = disk_in(status.capacity.as_ref());
        Some(Self {
            name: node.metadata.name?,
            joined_at: node.metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            tunnel_addresses: tunnel_addresses(&spec, &annotations),
            gets_replaced: gets_replaced(provider_id, &labels, &annotations),
            disk_size,
            disk_held_back: disk_size.saturating_sub(disk_in(status.allocatable.as_ref())),
            distribution,
            kubelet: Kubelet {
                keeps_pull_records: minor_version >= PULL_RECORDS_SINCE,
                pulls_in_parallel: distribution == Distribution::Eks,
                disks: None,
            },
            os_image: info.os_image,
            labels,
            os: info.operating_system,
            arch: info.architecture,
            runtime: info.container_runtime_version,
            minor_version,
            addresses: addresses(status.addresses.unwrap_or_default()),
            health: health(&status.conditions.unwrap_or_default()),
            is_cordoned: spec.unschedulable == Some(true),
            taints: binding_taints(spec.taints.unwrap_or_default()),
            free: amounts(status.allocatable.as_ref()),
            images: status.images.unwrap_or_default().into_iter().filter_map(NodeImage::of).collect(),
        })
    }

    /// A node lists only its 50 largest images, so running pods tell of more.
    fn take_in(&mut self, tenant: &Tenant) {
        for (resource, amount) in &tenant.requests {
            if let Some(free) = self.free.get_mut(resource) {
                *free -= amount;
            }
        }
        let access = if tenant.has_pull_secrets { Access::NeedsSecret } else { Access::Open };
        for name in &tenant.running_images {
            match self.images.iter_mut().find(|image| image.is_called(name)) {
                Some(image) if image.access == Access::Open => {}
                Some(image) => image.access = access,
                None => self.images.push(NodeImage { names: vec![name.clone()], size: None, access }),
            }
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().chain(&self.tunnel_addresses).copied()
    }

    pub fn platform(&self) -> Platform {
        Platform { os: self.os.clone(), architecture: self.arch.clone(), variant: None }
    }

    pub fn holds(&self, image: &str) -> bool {
        self.images.iter().any(|present| present.is_called(image))
    }

    /// The first numbers of its runtime's version.
    pub fn runtime_version(&self) -> Vec<u32> {
        let version = self.runtime.split_once("://").unwrap_or_default().1.trim_start_matches('v');
        version.split(|c: char| !c.is_ascii_digit()).take(3).map_while(|part| part.parse().ok()).collect()
    }

    /// The name under which it has pulled `image` from a seed, if it has.
    pub fn seeded_name_of(&self, image: &str) -> Option<&String> {
        self.images.iter().filter(|present| present.is_called(image)).find_map(NodeImage::seeded_name)
    }

    /// Such as `containerd on amd64`. A pull by one node says little of a node of another kind.
    pub fn kind(&self) -> String {
        format!("{} on {}", self.runtime.split("://").next().unwrap_or_default(), self.arch)
    }

    pub fn can_run_the_probe(&self) -> bool {
        self.is_alive_linux() && Arch::from_name(&self.arch).is_some()
    }

    /// Whether a pod of ours could start here at all.
    pub fn is_alive_linux(&self) -> bool {
        self.os == "linux" && !self.is_down()
    }

    pub fn is_down(&self) -> bool {
        matches!(self.health, Health::Down(_))
    }
}

pub fn is_on_loopback(image: &str) -> bool {
    ["127.0.0.1:", "localhost:", "[::1]:"].iter().any(|host| image.starts_with(host))
}

impl NodeImage {
    fn of(image: core::ContainerImage) -> Option<Self> {
        let mut names = image.names?;
        names.retain(|name| ImageName::full(name).is_ok());
        names.sort_by_key(|name| name.contains('@'));
        Some(Self { names, size: image.size_bytes, access: Access::Unknown })
    }
    pub fn seeded_name(&self) -> Option<&String> {
        self.names.iter().find(|name| is_on_loopback(name))
    }

    pub fn is_called(&self, name: &str) -> bool {
        if self.names.iter().any(|listed| listed == name) {
            return true;
        }
        ImageName::full(name).is_ok_and(|full| self.names.contains(&full.to_string()))
    }
}

/// Sorted by name.
pub fn combine(nodes: Vec<Node>, tenants: &[Tenant]) -> Vec<Node> {
    let mut nodes: BTreeMap<String, Node> = nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
    for tenant in tenants {
        if let Some(node) = nodes.get_mut(&tenant.node) {
            node.take_in(tenant);
        }
    }
    nodes.into_values().collect()
}

fn health(conditions: &[core::NodeCondition]) -> Health {
    let condition = |kind: &str| conditions.iter().find(|condition| condition.type_ == kind);
    let Some(ready) = condition("Ready") else { return Health::Down("it has not reported yet".into()) };
    let message = ready.message.clone().unwrap_or_default();
    match ready.status.as_str() {
        "True" if condition("NetworkUnavailable").is_some_and(|network| network.status == "True") => {
            Health::NoPodNetwork
        }
        "True" => Health::Ready,
        "False" if message.contains("NetworkReady=false") => Health::NoPodNetwork,
        _ => Health::Down(message),
    }
}

/// The internal ones come first.
fn addresses(mut all: Vec<core::NodeAddress>) -> Vec<IpAddr> {
    all.sort_by_key(|address| address.type_ != "InternalIP");
    all.iter().filter_map(|address| address.address.parse().ok()).collect()
}

fn tunnel_addresses(spec: &core::NodeSpec, annotations: &Labels) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for range in spec.pod_cidrs.iter().flatten().filter_map(|range| range.parse::<IpNet>().ok()) {
        // flannel has the first address of the node's pod range, and a bridge the second.
        addresses.push(range.network());
        addresses.extend(range.hosts().find(|host| *host != range.network()));
    }
    addresses.extend(CALICO_TUNNELS.iter().filter_map(|key| annotations.get(*key)?.parse::<IpAddr>().ok()));
    addresses
}

fn gets_replaced(provider_id: &str, labels: &Labels, annotations: &Labels) -> bool {
    // These distributions give an ID to machines that nobody replaces.
    const WITHOUT_A_CLOUD: [&str; 4] = ["k3s", "rke2", "kind", "talos"];
    let has_cloud = provider_id.split_once("://").is_some_and(|(provider, _)| !WITHOUT_A_CLOUD.contains(&provider));
    has_cloud || annotations.contains_key("cluster.x-k8s.io/machine") || labels.contains_key("karpenter.sh/nodepool")
}

/// In bytes. 0 if the node does not tell.
fn disk_in(resources: Option<&BTreeMap<String, Quantity>>) -> u64 {
    let amount = resources.and_then(|resources| thousandths(&resources.get("ephemeral-storage")?.0));
    u64::try_from(amount.unwrap_or(0) / 1000).unwrap_or(u64::MAX)
}

fn binding_taints(all: Vec<core::Taint>) -> Vec<Taint> {
    let binding = all.into_iter().filter(|taint| taint.effect != "PreferNoSchedule");
    binding.map(|taint| Taint { key: taint.key, effect: taint.effect }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn running_pods_add_images_and_take_capacity() {
        let node = json!({"metadata": {"name": "a"}, "status": {
            "allocatable": {"memory": "1Ki", "pods": "3"},
            "conditions": [{"type": "Ready", "status": "False", "message": "container runtime network not ready: NetworkReady=false"}],
            "images": [{"names": [format!("docker.io/library/web@sha256:{}", "0".repeat(64)), "docker.io/library/web:1", "<none>:<none>"]}]}});
        let pod = |image: &str, phase: &str, secrets| {
            let pod = json!({
                "spec": {"nodeName": "a", "imagePullSecrets": secrets,
                         "containers": [{"name": "c", "image": image, "resources": {"requests": {"memory": "12"}}}]},
                "status": {"phase": phase, "containerStatuses": [{"name": "c", "state": {"running": {}}}]}});
            Tenant::of(from_value(pod).unwrap())
        };
        let pods = [pod("web:1", "Running", json!([{"name": "s"}])), pod("a.io/small:1", "Running", json!([]))];
        let nodes = combine(
            vec![Node::of(from_value(node).unwrap()).unwrap()],
            &pods.into_iter().flatten().collect::<Vec<_>>(),
        );

        assert_eq!(nodes[0].health, Health::NoPodNetwork);
        assert_eq!(nodes[0].free, BTreeMap::from([("memory".into(), 1_000_000), ("pods".into(), 1000)]));
        let images: Vec<_> = nodes[0].images.iter().map(|image| (image.names[0].as_str(), image.access)).collect();
        assert_eq!(images, [("docker.io/library/web:1", Access::NeedsSecret), ("a.io/small:1", Access::Open)]);
    }
}
