//! A mirror's objects: its relays, the ledger, and the pods that edit a node's registry files.

use crate::access::{self, Relay};
use crate::model::{Component, Entry, Ledger, Mirror, Node, RelayGroup, Seed, SeedSpec, registry_address};
use crate::pods::{Draft, ObjectSettings, Target, daemon_set, listed, run_as, short_hash, short_lived};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodTemplateSpec};
use ociseed_kube::{Metadata, Object};
use ociseed_node::runtime::Runtime;
use serde_json::json;
use std::collections::BTreeMap;

/// With the port, so that the relays of an old mirror hold theirs until no node points at it.
pub fn mirror_prefix(seed: &Seed, port: u16) -> String {
    format!("{}-mirror-{port}-", seed.name)
}

pub fn relays(spec: &SeedSpec) -> Vec<Relay> {
    let of_mirror = |Mirror { port, nodes, .. }: &Mirror| {
        access::relays_on(spec, Component::Mirror, *port, &mirror_prefix(&spec.seed, *port), nodes)
    };
    spec.mirror.as_ref().map(of_mirror).unwrap_or_default()
}

pub fn ledger_map(settings: ObjectSettings, ledger: &Ledger) -> Object {
    let data = Some([(Ledger::FILE.into(), json!(ledger).to_string())].into());
    let metadata = ObjectSettings { policy: &ledger.policy, ..settings }.metadata(Ledger::SUFFIX, Component::Mirror);
    Object::from(&ConfigMap { metadata, data, ..Default::default() })
}

/// Pods that give every node its registry files when the node joins, is installed anew, or boots. Each group of relays
/// gets one kind for each folder that its nodes have. The most common kind also takes the nodes that join later.
pub fn joiners(spec: &SeedSpec, ledger: &Ledger, nodes: &[Node]) -> Vec<DaemonSet> {
    let (Some(relays), Some(mirror), settings) = (&spec.relays, &spec.mirror, ObjectSettings::of(spec)) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for group in &relays.groups {
        let members = nodes.iter().filter(|node| relays.group_of(node) == Some(group));
        let mut kinds: BTreeMap<_, (Entry, Vec<String>)> = BTreeMap::new();
        for (node, own) in members.clone().filter_map(|node| Some((node, ledger.nodes.get(&node.name)?))) {
            let (entry, names) = kinds
                .entry((own.runtime, &own.folder))
                .or_insert((Entry { carrier: group.carrier.clone(), ..own.clone() }, Vec::new()));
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
        if let Some(mut template) =
            joiner(settings, ledger, &entry, |pod| access::cover(pod, relays, group, &mirror.nodes, &others))
        {
            template.metadata.get_or_insert_default().annotate(Entry::ANNOTATION, serde_json::json!(entry).to_string());
            all.push(daemon_set(settings, Component::Joiner, &access::group_id("joiner-", group), template));
        }

        for (entry, names) in kinds {
            let named = RelayGroup { nodes: Some(names), ..group.clone() };
            let hash = short_hash(&[&group.carrier, entry.runtime.name(), &entry.folder].join(" "));
            let template =
                joiner(settings, ledger, &entry, |pod| access::cover(pod, relays, &named, &mirror.nodes, &[]));
            let id = format!("joiner-{}-{}", group.arch, &hash[..8]);
            all.extend(template.map(|template| daemon_set(settings, Component::Joiner, &id, template)));
        }
    }
    all
}

/// Only its init container, which ends at once, is root and sees the node's folder.
fn joiner(
    settings: ObjectSettings,
    ledger: &Ledger,
    entry: &Entry,
    place: impl Fn(&mut Draft) -> Option<()>,
) -> Option<PodTemplateSpec> {
    let mut pod = writer_draft(settings, ledger, entry, "join", true);
    place(&mut pod)?;
    let mut template = pod.template(Component::Joiner, &pod.revision(Component::Joiner));
    let rest = Draft::injector(settings, entry.arch, &entry.carrier, &[], &["sleep"]).as_user();
    let own = template.spec.get_or_insert_default();
    let writer = own.containers.pop().map(|writer| Container { name: "writer".into(), ..writer });
    (own.init_containers, own.containers) = (listed(writer), vec![rest]);
    Some(template)
}

/// Root, which may write to one folder of the node. Unless it `writes`, it restores.
pub fn writer(settings: ObjectSettings, ledger: &Ledger, entry: &Entry, target: Target, writes: bool) -> core::Pod {
    let settings = ObjectSettings { policy: &ledger.policy, ..settings };
    let mut draft = writer_draft(settings, ledger, entry, "mirror", writes);
    short_lived::place(&mut draft, target, ledger.on_host_network);
    short_lived::pod(settings, "writer", short_lived::finish(&draft, Component::Writer))
}

fn writer_draft<'a>(
    settings: ObjectSettings<'a>,
    ledger: &Ledger,
    entry: &Entry,
    command: &str,
    writes: bool,
) -> Draft<'a> {
    let (owner, address) = (settings.seed.to_string(), ledger.address());
    // The kubelet expands $(NAME) in arguments.
    let folder = entry.folder.replace('$', "$$");
    let seed = ledger.seed_port.map(|port| format!("seed={}", registry_address(port)));
    let mut arguments = vec![command, entry.runtime.name(), &folder, &owner];
    arguments.extend([&address].into_iter().chain(&ledger.hosts).chain(&seed).map(String::as_str).filter(|_| writes));
    arguments.extend((writes && entry.is_distributions).then_some("generated=refuse"));

    let mut draft = Draft::injector(settings, entry.arch, &entry.carrier, &ledger.pull_secrets, &arguments);
    // The only type that SELinux lets write to the node's /etc.
    let se_linux_options = Some(core::SELinuxOptions { type_: Some("spc_t".into()), ..Default::default() });
    draft.spec.security_context = Some(core::PodSecurityContext { se_linux_options, ..run_as(Some(0)) });
    if entry.needs_capabilities {
        let capabilities =
            draft.container.security_context.get_or_insert_default().capabilities.get_or_insert_default();
        capabilities.add = Some(vec!["CHOWN".into(), "DAC_OVERRIDE".into()]);
    }
    // Each at its own path, so that links mean the same as on the node.
    let above = entry.folder.rsplit_once('/').map_or("", |(above, _)| above);
    let mut share = |name, path: &str, is_read_only| {
        let source = core::HostPathVolumeSource { path: path.into(), type_: Some("Directory".into()) };
        draft.mount(name, path, is_read_only, |volume| volume.host_path = Some(source));
    };
    if entry.runtime == Runtime::Crio && !entry.makes_folder {
        share("registries-conf", above, true);
    }
    share("registries", if entry.makes_folder { above } else { &entry.folder }, false);
    draft
}
