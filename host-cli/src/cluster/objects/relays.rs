//! Relays: one on each node's loopback, from a DaemonSet for each pair of architecture and carrier. A mirror's
//! joiners run wherever its relays do.

use super::daemon_set::daemon_set;
use super::metadata::{Settings, listed, short_hash};
use super::pod::Draft;
use super::short_lived::writer_draft;
use crate::cluster::k8s::Metadata;
use crate::cluster::model::options::Selection;
use crate::cluster::model::seed::registry_address;
use crate::cluster::model::spec::{RelayGroup, Relays};
use crate::cluster::model::{Component, Entry, Ledger, Node, Seed, SeedSpec};
use crate::runtime::Runtime;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Container, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub struct Relay {
    pub daemon_set: DaemonSet,
    pub group: RelayGroup,
    pub revision: String,
}

/// How the names of the DaemonSets on the seed's own port begin.
pub fn relay_prefix(seed: &Seed) -> String {
    format!("{}-relay-", seed.name)
}

/// With the port, so that the relays of an old mirror hold theirs until no node points at it.
pub fn mirror_prefix(seed: &Seed, port: u16) -> String {
    format!("{}-mirror-{port}-", seed.name)
}

pub fn all(spec: &SeedSpec, component: Component, port: u16) -> Vec<Relay> {
    let Some(relays) = &spec.relays else { return Vec::new() };
    relays.groups.iter().map(|group| relay(spec, relays, group, component, port)).collect()
}

fn relay(spec: &SeedSpec, relays: &Relays, group: &RelayGroup, component: Component, port: u16) -> Relay {
    let (seed, settings, upstreams) = (&spec.seed, Settings::of(spec), spec.upstreams());
    let hosts = match Vec::from_iter(upstreams.iter().map(|address| address.ip().to_string())).join(",") {
        // Where the Service does not exist yet, as for `render`, the kubelet supplies its address.
        none if none.is_empty() => format!("$({}_SERVICE_HOST)", seed.name.to_uppercase().replace('-', "_")),
        hosts => hosts,
    };
    let arguments = ["relay", &registry_address(port), &hosts, &spec.pod_port().to_string()];
    let mut pod = Draft::injector(settings, group.arch, &group.carrier, &spec.placement.pull_secrets, &arguments);
    pod.spec.enable_service_links = Some(upstreams.is_empty());
    cover(&mut pod, relays, group, &[]);
    let tcp_socket = Some(TCPSocketAction { host: Some("127.0.0.1".into()), port: IntOrString::Int(port.into()) });
    pod.container.startup_probe =
        Some(Probe { tcp_socket, period_seconds: Some(1), failure_threshold: Some(60), ..Default::default() });

    let prefix = if component == Component::Relay { relay_prefix(seed) } else { mirror_prefix(seed, port) };
    let revision = pod.revision(component);
    let template = pod.template(component, &revision);
    let daemon_set = daemon_set(settings, component, &id(&prefix[seed.name.len() + 1..], group), template);
    Relay { daemon_set, group: group.clone(), revision }
}

/// For each group of relays, a pod that gives every node its registry files when the node joins, is installed anew, or
/// boots. It does as was done on the group's first node, and so leaves out the nodes that needed something else.
pub fn joiners(spec: &SeedSpec, ledger: &Ledger, nodes: &[Node]) -> Vec<DaemonSet> {
    let (Some(relays), settings) = (&spec.relays, Settings::of(spec)) else { return Vec::new() };
    let joiner = |group: &RelayGroup| {
        let members = nodes.iter().filter(|node| relays.group_of(node) == Some(group));
        let mut entry = members.clone().find_map(|node| ledger.nodes.get(&node.name))?.clone();
        entry.makes_folder = ledger.nodes.values().any(|own| own.has_same_files(&entry) && own.makes_folder);
        let others =
            members.filter(|node| Runtime::of(&node.runtime).is_none_or(|own| own != entry.runtime) && !node.is_down());
        let mut pod = writer_draft(settings, ledger, &entry, "join", true);
        cover(&mut pod, relays, group, &Vec::from_iter(others.map(|node| node.name.clone())));

        // Only the init container, which ends at once, is root and sees the node's folder.
        let mut template = pod.template(Component::Joiner, &pod.revision(Component::Joiner));
        let rest = Draft::injector(settings, group.arch, &group.carrier, &[], &["sleep"]).as_user();
        let own = template.spec.get_or_insert_default();
        let writer = own.containers.pop().map(|writer| Container { name: "writer".into(), ..writer });
        (own.init_containers, own.containers) = (listed(writer), vec![rest]);
        template.metadata.get_or_insert_default().annotate(Entry::ANNOTATION, serde_json::json!(entry).to_string());
        Some(daemon_set(settings, Component::Joiner, &id("joiner-", group), template))
    };
    relays.groups.iter().filter_map(joiner).collect()
}

fn id(prefix: &str, group: &RelayGroup) -> String {
    format!("{prefix}{}-{}", group.arch, &short_hash(&group.carrier)[..8])
}

/// Puts the pod on the host network of each of the group's nodes, `except` some.
fn cover(pod: &mut Draft, relays: &Relays, group: &RelayGroup, except: &[String]) {
    pod.spec.host_network = Some(true);
    pod.tolerate_everything();
    let named =
        relays.groups.iter().filter(|other| other.arch == group.arch).flat_map(|other| other.nodes.iter().flatten());
    let avoided = Vec::from_iter(named.chain(relays.uncovered.keys()).chain(except).cloned());
    match group.nodes.clone() {
        Some(names) => pod.choose_nodes(&Selection { names, ..Default::default() }, except, None),
        None => pod.choose_nodes(&Selection::default(), &avoided, None),
    }
}
