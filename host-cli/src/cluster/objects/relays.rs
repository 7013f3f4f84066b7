//! Relays: one on each node's loopback, from a DaemonSet for each pair of architecture and carrier.

use super::metadata::{Settings, short_hash, with};
use super::pod::Draft;
use super::registry::selecting;
use crate::cluster::model::options::Selection;
use crate::cluster::model::seed::registry_address;
use crate::cluster::model::spec::{POD_PORT, RelayGroup, Relays};
use crate::cluster::model::{Component, Seed, SeedSpec};
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy, RollingUpdateDaemonSet};
use k8s_openapi::api::core::v1::{Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

const GROUP: &str = "ociseed/group";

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
    let (seed, settings) = (&spec.seed, Settings::of(spec));
    // Where the Service does not exist yet, as for `render`, the kubelet supplies its address.
    let from_kubelet = (format!("$({}_SERVICE_HOST)", seed.name.to_uppercase().replace('-', "_")), POD_PORT);
    let (host, upstream_port) =
        spec.upstream().map_or(from_kubelet, |address| (address.ip().to_string(), address.port()));
    let arguments = ["relay", &registry_address(port), &host, &upstream_port.to_string()];
    let mut pod = Draft::injector(settings, group.arch, &group.carrier, &spec.placement.pull_secrets, &arguments);
    (pod.spec.host_network, pod.spec.enable_service_links) = (Some(true), Some(spec.upstream().is_none()));
    pod.tolerate_everything();
    let named =
        relays.groups.iter().filter(|other| other.arch == group.arch).flat_map(|other| other.nodes.iter().flatten());
    match group.nodes.clone() {
        Some(names) => pod.choose_nodes(&Selection { names, ..Default::default() }, &[], None),
        None => pod.choose_nodes(
            &Selection::default(),
            &Vec::from_iter(named.chain(relays.uncovered.keys()).cloned()),
            None,
        ),
    }
    let tcp_socket = Some(TCPSocketAction { host: Some("127.0.0.1".into()), port: IntOrString::Int(port.into()) });
    pod.container.startup_probe =
        Some(Probe { tcp_socket, period_seconds: Some(1), failure_threshold: Some(60), ..Default::default() });

    let prefix = if component == Component::Relay { relay_prefix(seed) } else { mirror_prefix(seed, port) };
    let id = format!("{}{}-{}", &prefix[seed.name.len() + 1..], group.arch, &short_hash(&group.carrier)[..8]);
    let revision = pod.revision(component);
    let mut template = pod.template(component, &revision);
    template.metadata.get_or_insert_default().labels.get_or_insert_default().insert(GROUP.into(), id.clone());
    // One dead node must not hold up the others.
    let rolling_update =
        Some(RollingUpdateDaemonSet { max_unavailable: Some(IntOrString::String("100%".into())), max_surge: None });
    let spec = DaemonSetSpec {
        revision_history_limit: Some(0),
        update_strategy: Some(DaemonSetUpdateStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        selector: selecting(with(&seed.labels(component), [(GROUP, &id)])),
        template,
        min_ready_seconds: None,
    };
    let daemon_set =
        DaemonSet { metadata: settings.metadata(&format!("-{id}"), component), spec: Some(spec), status: None };
    Relay { daemon_set, group: group.clone(), revision }
}
