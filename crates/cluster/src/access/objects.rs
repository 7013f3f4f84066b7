//! The Service, the NetworkPolicy, and the relays: one on each node's loopback, from a DaemonSet for each pair of
//! architecture and carrier.

use super::secret;
use crate::model::{
    Admission, Component, POD_PORT, RelayGroup, Relays, Route, Seed, SeedSpec, Selection, registry_address,
};
use crate::pods::{AgentFolder, Draft, ObjectSettings, daemon_set, of_revision, selecting, short_hash};
use ipnet::IpNet;
use k8s_openapi::api::apps::v1::{DaemonSet, RollingUpdateDaemonSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::{Probe, Service, TCPSocketAction};
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::{self, Int};
use std::collections::BTreeSet;

pub struct Relay {
    pub daemon_set: DaemonSet,
    pub group: RelayGroup,
    /// Those of the group's nodes that are meant.
    pub nodes: Selection,
    pub revision: String,
}

/// The nodes of one DaemonSet on the host network.
pub struct Coverage {
    allowed: Selection,
    avoided: Vec<String>,
}

impl Coverage {
    /// Each of the group's nodes that is `meant`, `except` some. `None` if that leaves none.
    pub fn of(relays: &Relays, group: &RelayGroup, meant: &Selection, except: &[String]) -> Option<Self> {
        let mut avoided = Vec::new();
        let mut names = match &group.nodes {
            Some(names) => names.clone(),
            None => {
                let of_this_arch = relays.groups.iter().filter(|other| other.arch == group.arch);
                avoided.extend(of_this_arch.flat_map(|other| other.nodes.iter().flatten()).cloned());
                avoided.extend(relays.uncovered.keys().cloned());
                meant.names.clone()
            }
        };
        avoided.extend_from_slice(except);
        let is_by_name = !names.is_empty();
        let is_avoided: BTreeSet<&String> = avoided.iter().collect();
        names.retain(|name| !is_avoided.contains(name) && (meant.names.is_empty() || meant.names.contains(name)));
        if is_by_name && names.is_empty() {
            return None;
        }
        Some(Self { allowed: Selection { names, labels: meant.labels.clone() }, avoided })
    }

    pub fn place(&self, pod: &mut Draft) {
        pod.spec.host_network = Some(true);
        pod.tolerate_everything();
        pod.choose_nodes(&self.allowed, &self.avoided, None);
    }
}

/// How the names of the DaemonSets on the seed's own port begin.
pub fn relay_prefix(seed: &Seed) -> String {
    format!("{}-relay-", seed.name)
}

/// Those on the seed's own port.
pub fn own_relays(spec: &SeedSpec) -> Vec<Relay> {
    if spec.route() == Route::NodePort {
        return Vec::new();
    }
    relays_on(spec, Component::Relay, spec.port, &relay_prefix(&spec.seed), &Selection::default())
}

/// `prefix` is how the names of their DaemonSets begin.
pub fn relays_on(spec: &SeedSpec, component: Component, port: u16, prefix: &str, nodes: &Selection) -> Vec<Relay> {
    let mut all = Vec::new();
    let Some(relays) = &spec.relays else { return all };
    let after_the_seeds_name = &prefix[spec.seed.name.len() + 1..];
    for group in &relays.groups {
        let Some(coverage) = Coverage::of(relays, group, nodes, &[]) else { continue };
        let mut pod = relay_pod(spec, group, port);
        coverage.place(&mut pod);
        if relays.are_critical {
            pod.make_critical();
        }
        let revision = pod.revision(component);
        let template = pod.template(component, &revision);
        let id = group_id(after_the_seeds_name, group);
        let mut daemon_set = daemon_set(ObjectSettings::of(spec), component, &id, template);
        if relays.may_overlap {
            start_before_stopping(&mut daemon_set);
        }
        all.push(Relay { daemon_set, group: group.clone(), nodes: nodes.clone(), revision });
    }
    all
}

/// The new relay counts as ready while the old one answers on their port, and takes that over when the old one stops.
fn start_before_stopping(daemon_set: &mut DaemonSet) {
    let strategy = daemon_set.spec.get_or_insert_default().update_strategy.get_or_insert_default();
    let max_surge = Some(IntOrString::String("100%".into()));
    strategy.rolling_update = Some(RollingUpdateDaemonSet { max_surge, max_unavailable: Some(Int(0)) });
}

/// For asking admission. `None` if the seed has no relays, or if their priority class is settled.
pub fn sample_of_a_critical_relay(spec: &SeedSpec) -> Option<core::PodTemplateSpec> {
    let relays = spec.relays.as_ref()?;
    if relays.are_critical || spec.settings.policy.priority_class.is_some() {
        return None;
    }
    let mut pod = relay_pod(spec, relays.groups.first()?, spec.port);
    pod.spec.host_network = Some(true);
    pod.make_critical();
    Some(pod.template(Component::Relay, &pod.revision(Component::Relay)))
}

fn relay_pod<'a>(spec: &'a SeedSpec, group: &RelayGroup, port: u16) -> Draft<'a> {
    let addresses: Vec<String> = spec.exposure.addresses().iter().map(ToString::to_string).collect();
    let hosts = if addresses.is_empty() {
        // Where the Service does not exist yet, as for `render`, the kubelet supplies its address.
        format!("$({}_SERVICE_HOST)", spec.seed.name.to_uppercase().replace('-', "_"))
    } else {
        addresses.join(",")
    };
    let arguments = ["relay", &registry_address(port), &hosts, &spec.pod_port().to_string()];
    let mut pod =
        Draft::injector(ObjectSettings::of(spec), group.arch, &group.carrier, &spec.placement.pull_secrets, &arguments);
    pod.start_agent(group.arch, AgentFolder::EmptyDir);
    secret::mount(&mut pod, spec);
    // A `load` can give a mirror to the seed of an earlier release, whose replicas it leaves as they are.
    if !spec.has_tls() && spec.pods.programs.agents.contains_key(&group.arch) {
        pod.container.args.get_or_insert_default().push("--unencrypted".into());
    }
    pod.spec.enable_service_links = Some(addresses.is_empty());
    let tcp_socket = Some(TCPSocketAction { host: Some("127.0.0.1".into()), port: Int(port.into()) });
    pod.container.startup_probe =
        Some(Probe { tcp_socket, period_seconds: Some(1), failure_threshold: Some(60), ..Default::default() });
    pod
}

pub fn group_id(prefix: &str, group: &RelayGroup) -> String {
    format!("{prefix}{}-{}", group.arch, &short_hash(&group.carrier)[..8])
}

/// Leads only to the pods of `revision`, so that a run decides when pulls move from the old pods to the new.
pub fn service_object(spec: &SeedSpec, revision: &str) -> Option<Service> {
    let state = spec.exposure.service()?;
    let node_port = (spec.route() == Route::NodePort).then_some(spec.port);
    let service_spec = core::ServiceSpec {
        // Nodes pull from 127.0.0.1, so a cluster that prefers IPv6 must route IPv4 too.
        ip_family_policy: Some("PreferDualStack".into()),
        // Otherwise kube-proxy would give an outsider's connection the address of a node.
        external_traffic_policy: spec.admits_nodes_by_address().then(|| "Local".into()),
        selector: Some(of_revision(&spec.seed, revision)),
        traffic_distribution: state.prefers_own_node.then(|| "PreferSameNode".into()),
        ..listening(node_port)
    };
    let metadata = ObjectSettings::of(spec).metadata("", Component::Registry);
    Some(Service { metadata, spec: Some(service_spec), status: None })
}

/// Asks for `node_port`, and leads nowhere.
pub fn port_trial(settings: ObjectSettings, node_port: u16) -> Service {
    let metadata = settings.metadata("-port-trial", Component::Registry);
    Service { metadata, spec: Some(holding_node_port(node_port)), status: None }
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
    let admission = spec.admission.as_ref()?;
    if spec.is_pinned() || !admission.may_have_network_policy {
        return None;
    }
    let ports = Some(vec![NetworkPolicyPort {
        port: Some(Int(POD_PORT.into())),
        protocol: Some("TCP".into()),
        end_port: None,
    }]);
    let mut policy = NetworkPolicySpec {
        pod_selector: selecting(spec.seed.labels(Component::Registry)).into(),
        ..Default::default()
    };
    let mut types = Vec::new();
    if admission.isolation.ingress {
        let leaves_it_to_the_replicas = spec.settings.is_open() || admission.isolation.cannot_name_nodes;
        let from = if leaves_it_to_the_replicas { None } else { Some(admitted_peers(spec, admission)) };
        policy.ingress = Some(vec![NetworkPolicyIngressRule { ports: ports.clone(), from }]);
        types.push("Ingress".into());
    }
    // Replicas copy from each other, by way of the Service's address.
    if admission.isolation.egress && spec.is_stream() {
        policy.egress = Some(vec![NetworkPolicyEgressRule { ports, to: None }]);
        types.push("Egress".into());
    }
    if types.is_empty() {
        return None;
    }
    policy.policy_types = Some(types);
    Some(NetworkPolicy { metadata: ObjectSettings::of(spec).metadata("", Component::Registry), spec: Some(policy) })
}

fn admitted_peers(spec: &SeedSpec, admission: &Admission) -> Vec<NetworkPolicyPeer> {
    let replicas = selecting(spec.seed.labels(Component::Registry));
    let mut peers = vec![NetworkPolicyPeer { pod_selector: Some(replicas), ..Default::default() }];
    let of_nodes = admission.nodes.values().flatten().map(|address| IpNet::from(*address).to_string());
    for cidr in of_nodes.chain(spec.settings.allowed().iter().cloned()) {
        peers.push(NetworkPolicyPeer { ip_block: Some(IPBlock { cidr, except: None }), ..Default::default() });
    }
    peers
}
