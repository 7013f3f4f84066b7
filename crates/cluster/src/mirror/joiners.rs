//! Joiners: pods that give every node its registry files when the node joins, is installed anew, or boots. No I/O.

use super::objects::{Job, writer_draft};
use crate::access::{self, Coverage};
use crate::model::{Component, Entry, Ledger, Node, RelayGroup, SeedSpec};
use crate::pods::{Draft, ObjectSettings, daemon_set, listed, short_hash};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use ociseed_kube::Metadata;
use ociseed_node::runtime::Runtime;
use serde_json::json;
use std::collections::BTreeMap;

/// Nodes of one relay group that have their registry files in the same place.
struct Alike {
    entry: Entry,
    names: Vec<String>,
}

/// Each group of relays gets one DaemonSet for each folder that its nodes have. The one for the most nodes also takes those
/// that join later.
pub fn joiners(spec: &SeedSpec, ledger: &Ledger, nodes: &[Node]) -> Vec<DaemonSet> {
    let mut joiners = Vec::new();
    let (Some(relays), Some(mirror)) = (&spec.relays, &spec.mirror) else { return joiners };
    let settings = ObjectSettings::of(spec);
    for group in &relays.groups {
        let members: Vec<&Node> = nodes.iter().filter(|node| relays.group_of(node) == Some(group)).collect();
        let mut kinds = by_folder(&members, group, ledger);
        let Some(most_common) = kinds.pop() else { continue };

        let unlike = members.iter().filter(|node| is_unlike(node, &most_common, ledger));
        let unlike: Vec<String> = unlike.map(|node| node.name.clone()).collect();
        if let Some(coverage) = Coverage::of(relays, group, &mirror.nodes, &unlike) {
            let mut template = template(settings, ledger, &most_common.entry, &coverage);
            template.metadata.get_or_insert_default().annotate(Entry::ANNOTATION, json!(most_common.entry).to_string());
            joiners.push(daemon_set(settings, Component::Joiner, &access::group_id("joiner-", group), template));
        }

        for Alike { entry, names } in kinds {
            let named = RelayGroup { nodes: Some(names), ..group.clone() };
            let Some(coverage) = Coverage::of(relays, &named, &mirror.nodes, &[]) else { continue };
            let hash = short_hash(&[&group.carrier, entry.runtime.name(), &entry.folder].join(" "));
            let id = format!("joiner-{}-{}", group.arch, &hash[..8]);
            joiners.push(daemon_set(settings, Component::Joiner, &id, template(settings, ledger, &entry, &coverage)));
        }
    }
    joiners
}

/// The kind with the most nodes comes last.
fn by_folder(members: &[&Node], group: &RelayGroup, ledger: &Ledger) -> Vec<Alike> {
    let mut kinds = BTreeMap::new();
    for node in members {
        let Some(entry) = ledger.nodes.get(&node.name) else { continue };
        let first = Alike { entry: Entry { carrier: group.carrier.clone(), ..entry.clone() }, names: Vec::new() };
        let alike = kinds.entry((entry.runtime, &entry.folder)).or_insert(first);
        alike.entry.makes_folder |= entry.makes_folder;
        alike.entry.needs_capabilities |= entry.needs_capabilities;
        alike.names.push(node.name.clone());
    }
    let mut kinds: Vec<Alike> = kinds.into_values().collect();
    kinds.sort_by_key(|alike| alike.names.len());
    kinds
}

fn is_unlike(node: &Node, alike: &Alike, ledger: &Ledger) -> bool {
    if ledger.nodes.contains_key(&node.name) {
        return !alike.names.contains(&node.name);
    }
    let runtime = alike.entry.runtime;
    !node.is_down() && (Runtime::of(&node.runtime) != Some(runtime) || node.distribution.folder(runtime).is_none())
}

/// Only its init container, which ends at once, is root and sees the node's folder.
fn template(settings: ObjectSettings, ledger: &Ledger, entry: &Entry, coverage: &Coverage) -> PodTemplateSpec {
    let mut draft = writer_draft(settings, ledger, entry, Job::Join);
    coverage.place(&mut draft);
    let mut template = draft.template(Component::Joiner, &draft.revision(Component::Joiner));
    let pod = template.spec.get_or_insert_default();
    let writer = pod.containers.pop().map(|writer| Container { name: "writer".into(), ..writer });
    pod.init_containers = listed(writer);
    pod.containers = vec![Draft::injector(settings, entry.arch, &entry.carrier, &[], &["sleep"]).as_user()];
    template
}
