//! The Service, the NetworkPolicy, and the relays: one on each node's loopback, from a DaemonSet for each pair of
//! architecture and carrier.

use super::secret;
use crate::model::{
    Component, Exposure, POD_PORT, RelayGroup, Relays, Seed, SeedSpec, Selection, Via, registry_address,
};
use crate::pods::{Draft, ObjectSettings, daemon_set, listed, of_revision, selecting, short_hash};
use ipnet::IpNet;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::{Probe, TCPSocketAction};
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::{self, Int};

pub struct Relay {
    pub daemon_set: DaemonSet,
    pub group: RelayGroup,
    /// Those of the group's nodes that are meant.
    pub nodes: Selection,
    pub revision: String,
}

/// How the names of the DaemonSets on the seed's own port begin.
pub fn relay_prefix(seed: &Seed) -> String {
    format!("{}-relay-", seed.name)
}

/// Those on the seed's own port.
pub fn own_relays(spec: &SeedSpec) -> Vec<Relay> {
    match spec.exposure {
        Exposure::NodePort => Vec::new(),
        _ => relays_on(spec, Component::Relay, spec.port, &relay_prefix(&spec.seed), &Selection::default()),
    }
}

/// `prefix` is how the names of their DaemonSets begin.
pub fn relays_on(spec: &SeedSpec, component: Component, port: u16, prefix: &str, nodes: &Selection) -> Vec<Relay> {
    let groups = spec.relays.iter().flat_map(|relays| &relays.groups);
    groups.filter_map(|group| relay(spec, group, component, port, prefix, nodes)).collect()
}

fn relay(
    spec: &SeedSpec,
    group: &RelayGroup,
    component: Component,
    port: u16,
    prefix: &str,
    nodes: &Selection,
) -> Option<Relay> {
    let (seed, settings, upstreams) = (&spec.seed, ObjectSettings::of(spec), spec.upstreams());
    let hosts = match Vec::from_iter(upstreams.iter().map(|address| address.ip().to_string())).join(",") {
        // Where the Service does not exist yet, as for `render`, the kubelet supplies its address.
        none if none.is_empty() => format!("$({}_SERVICE_HOST)", seed.name.to_uppercase().replace('-', "_")),
        hosts => hosts,
    };
    let arguments = ["relay", &registry_address(port), &hosts, &spec.pod_port().to_string()];
    let mut pod = Draft::injector(settings, group.arch, &group.carrier, &spec.placement.pull_secrets, &arguments);
    secret::mount(&mut pod, seed, spec.admission.is_none());
    pod.spec.enable_service_links = Some(upstreams.is_empty());
    cover(&mut pod, spec.relays.as_ref()?, group, nodes, &[])?;
    let tcp_socket = Some(TCPSocketAction { host: Some("127.0.0.1".into()), port: IntOrString::Int(port.into()) });
    pod.container.startup_probe =
        Some(Probe { tcp_socket, period_seconds: Some(1), failure_threshold: Some(60), ..Default::default() });

    let revision = pod.revision(component);
    let template = pod.template(component, &revision);
    let daemon_set = daemon_set(settings, component, &group_id(&prefix[seed.name.len() + 1..], group), template);
    Some(Relay { daemon_set, group: group.clone(), nodes: nodes.clone(), revision })
}

pub fn group_id(prefix: &str, group: &RelayGroup) -> String {
    format!("{prefix}{}-{}", group.arch, &short_hash(&group.carrier)[..8])
}

/// Puts the pod on the host network of each of the group's nodes that is `meant`, `except` some. `None` if that leaves none.
pub fn cover(pod: &mut Draft, relays: &Relays, group: &RelayGroup, meant: &Selection, except: &[String]) -> Option<()> {
    pod.spec.host_network = Some(true);
    pod.tolerate_everything();
    let named =
        relays.groups.iter().filter(|other| other.arch == group.arch).flat_map(|other| other.nodes.iter().flatten());
    let (mut names, avoided) = match &group.nodes {
        Some(names) => (names.clone(), except.to_vec()),
        None => (meant.names.clone(), named.chain(relays.uncovered.keys()).chain(except).cloned().collect()),
    };
    let is_by_name = !names.is_empty();
    names.retain(|name| !avoided.contains(name) && (meant.names.is_empty() || meant.names.contains(name)));
    (!is_by_name || !names.is_empty())
        .then(|| pod.choose_nodes(&Selection { names, labels: meant.labels.clone() }, &avoided, None))
}

/// Leads only to the pod of `revision`, so that a run decides when pulls move from the old pod to the new.
pub fn service(spec: &SeedSpec, revision: &str) -> Option<core::Service> {
    let service_spec = core::ServiceSpec {
        // Nodes pull from 127.0.0.1, so a cluster that prefers IPv6 must route IPv4 too.
        ip_family_policy: Some("PreferDualStack".into()),
        // Otherwise kube-proxy would give an outsider's connection the address of a node.
        external_traffic_policy: spec.admits_nodes_by_address().then(|| "Local".into()),
        selector: Some(of_revision(&spec.seed, revision)),
        traffic_distribution: spec.prefers_own_node.then(|| "PreferSameNode".into()),
        ..listening((spec.exposure == Exposure::NodePort).then_some(spec.port))
    };
    let metadata = ObjectSettings::of(spec).metadata("", Component::Registry);
    (!spec.is_pinned()).then_some(core::Service { metadata, spec: Some(service_spec), status: None })
}

/// Asks for `node_port`, and leads nowhere.
pub fn port_trial(settings: ObjectSettings, node_port: u16) -> core::Service {
    let metadata = settings.metadata("-port-trial", Component::Registry);
    core::Service { metadata, spec: Some(holding_node_port(node_port)), status: None }
}

pub fn holding_node_port(node_port: u16) -> core::ServiceSpec {
    listening(Some(node_port))
}

fn listening(node_port: Option<u16>) -> core::ServiceSpec {
    let port = core::ServicePort {
        name: Some("registry".into()),
        port: POD_PORT.into(),
        target_port: Some(Int(POD_PORT.into())),
        node_port: node_port.map(Into::into),
        ..Default::default()
    };
    let type_ = if node_port.is_some() { "NodePort" } else { "ClusterIP" };
    core::ServiceSpec { type_: Some(type_.into()), ports: Some(vec![port]), ..Default::default() }
}

/// Policies add up. So this one exists only where the site's own isolate the seed, and lets in only nodes, replicas and the
/// ranges that were asked for.
pub fn network_policy(spec: &SeedSpec) -> Option<NetworkPolicy> {
    let admission = spec.admission.as_ref().filter(|_| !spec.is_pinned() && spec.may_have_network_policy)?;
    let ports = Some(vec![NetworkPolicyPort {
        port: Some(Int(POD_PORT.into())),
        protocol: Some("TCP".into()),
        end_port: None,
    }]);
    let replicas = selecting(spec.seed.labels(Component::Registry));
    let block = |cidr| NetworkPolicyPeer { ip_block: Some(IPBlock { cidr, except: None }), ..Default::default() };
    let nodes = admission.nodes.values().flatten().map(|address| IpNet::from(*address).to_string());
    let others = nodes.chain(spec.settings.allowed().iter().cloned()).map(block);
    let from = listed(
        [NetworkPolicyPeer { pod_selector: Some(replicas.clone()), ..Default::default() }].into_iter().chain(others),
    );
    let ingress = admission.isolation.ingress.then(|| {
        vec![NetworkPolicyIngressRule { ports: ports.clone(), from: from.filter(|_| !spec.settings.is_open()) }]
    });
    // Replicas copy from each other, by way of the Service's address.
    let egress = (admission.isolation.egress && spec.via == Via::Stream)
        .then(|| vec![NetworkPolicyEgressRule { ports, to: None }]);
    let policy_types =
        Some(listed(ingress.iter().map(|_| "Ingress".into()).chain(egress.iter().map(|_| "Egress".into())))?);
    let policy = NetworkPolicySpec { pod_selector: replicas.into(), policy_types, ingress, egress };
    Some(NetworkPolicy { metadata: ObjectSettings::of(spec).metadata("", Component::Registry), spec: Some(policy) })
}
