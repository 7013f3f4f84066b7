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
use k8s_openapi::api::core::v1::{Container, PodTemplateSpec, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use std::collections::BTreeMap;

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

/// Pods that give every node its registry files when the node joins, is installed anew, or boots. Each group of relays
/// gets one kind for each folder that its nodes have. The most common kind also takes the nodes that join later.
pub fn joiners(spec: &SeedSpec, ledger: &Ledger, nodes: &[Node]) -> Vec<DaemonSet> {
    let (Some(relays), settings) = (&spec.relays, Settings::of(spec)) else { return Vec::new() };
    let mut all = Vec::new();
    for group in &relays.groups {
        let members = nodes.iter().filter(|node| relays.group_of(node) == Some(group));
        let mut kinds: BTreeMap<_, (Entry, Vec<String>)> = BTreeMap::new();
        for (node, own) in members.clone().filter_map(|node| Some((node, ledger.nodes.get(&node.name)?))) {
            let (entry, names) = kinds.entry((own.runtime, &own.folder)).or_insert((own.clone(), Vec::new()));
            entry.makes_folder |= own.makes_folder;
            entry.needs_capabilities |= own.needs_capabilities;
            names.push(node.name.clone());
        }
        let mut kinds = Vec::from_iter(kinds.into_values());
        kinds.sort_by_key(|(_, names)| names.len());
        let Some((entry, names)) = kinds.pop() else { continue };

        let is_unlike = |node: &&Node| match ledger.nodes.contains_key(&node.name) {
            true => !names.contains(&node.name),
            false => {
                !node.is_down()
                    && (Runtime::of(&node.runtime) != Some(entry.runtime)
                        || node.distribution.folder(entry.runtime).is_none())
            }
        };
        let others = Vec::from_iter(members.filter(is_unlike).map(|node| node.name.clone()));
        let mut template = joiner(settings, ledger, &entry, relays, group, &others);
        template.metadata.get_or_insert_default().annotate(Entry::ANNOTATION, serde_json::json!(entry).to_string());
        all.push(daemon_set(settings, Component::Joiner, &id("joiner-", group), template));

        for (entry, names) in kinds {
            let named = RelayGroup { nodes: Some(names), ..group.clone() };
            let hash = short_hash(&[&group.carrier, entry.runtime.name(), &entry.folder].join(" "));
            let template = joiner(settings, ledger, &entry, relays, &named, &[]);
            all.push(daemon_set(
                settings,
                Component::Joiner,
                &format!("joiner-{}-{}", group.arch, &hash[..8]),
                template,
            ));
        }
    }
    all
}

/// Only its init container, which ends at once, is root and sees the node's folder.
fn joiner(
    settings: Settings,
    ledger: &Ledger,
    entry: &Entry,
    relays: &Relays,
    group: &RelayGroup,
    except: &[String],
) -> PodTemplateSpec {
    let mut pod = writer_draft(settings, ledger, entry, "join", true);
    cover(&mut pod, relays, group, except);
    let mut template = pod.template(Component::Joiner, &pod.revision(Component::Joiner));
    let rest = Draft::injector(settings, group.arch, &group.carrier, &[], &["sleep"]).as_user();
    let own = template.spec.get_or_insert_default();
    let writer = own.containers.pop().map(|writer| Container { name: "writer".into(), ..writer });
    (own.init_containers, own.containers) = (listed(writer), vec![rest]);
    template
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
