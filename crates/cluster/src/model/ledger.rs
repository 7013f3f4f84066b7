//! Which nodes may hold a seed's block, and how to reach it there. It is stored before any node is touched, so that
//! `down` finds them after a crash. Later releases must be able to read it.

use super::fault::{Fault, Result};
use super::identity::{Component, Seed, registry_address};
use super::node::Node;
use super::settings::{MirrorConfig, MirrorOptions, Policy};
use super::stored::{self, Unreadable};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_kube::{Key, Kind, Metadata, PodState};
use ociseed_node::Arch;
use ociseed_node::runtime::Runtime;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub port: u16,
    pub hosts: BTreeSet<String>,
    pub nodes: BTreeMap<String, Entry>,
    /// A writer's pod needs this field and the next two, and `down` has no flags for them.
    pub pull_secrets: Vec<String>,
    pub policy: Policy,
    pub on_host_network: bool,
    /// The seed's own port, which a runtime's settings may keep it from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed_port: Option<u16>,
    /// The operator applies the settings, so `nodes` has none of this mirror's.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_manual: bool,
    /// CRI-O gets the seed's authority in place of `insecure` entries, where its files are in the usual folder.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_authority: bool,
    /// The nodes that wait for the operator to reload CRI-O or apply the settings, and have not pulled since.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unproved: BTreeSet<String>,
    /// Docker Hub's repositories as pods may name them, such as `nginx`. Empty unless some node runs CRI-O.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub short_names: BTreeSet<String>,
    /// A made-up host that CRI-O's file also mirrors, and that changes with that file. A pull from it shows that the runtime has
    /// loaded the file as it is now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marker_host: Option<String>,
    /// Those of `nodes` from which a run has begun to take the block, so that they may have it or not.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub restoring: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub runtime: Runtime,
    pub folder: String,
    /// The writer needs the folder above: this one was not there, or CRI-O gets the authority beside it.
    pub makes_folder: bool,
    pub arch: Arch,
    pub carrier: String,
    /// `folder` is the distribution's own: neither the runtime's usual one, nor one that the user named.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_distributions: bool,
    /// The files belong to another user or group than root.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub needs_capabilities: bool,
}

impl Ledger {
    pub const SUFFIX: &str = "-mirror";
    pub const FILE: &str = "ledger.json";

    pub fn key(seed: &Seed) -> Key {
        Key::new(Kind::ConfigMap, format!("{}{}", seed.name, Self::SUFFIX))
    }

    /// `None` if the ConfigMap is somebody else's.
    pub fn parse(seed: &Seed, map: ConfigMap) -> Result<Option<Self>, Unreadable> {
        if !seed.owns(&map.metadata) {
            return Ok(None);
        }
        match map.data.unwrap_or_default().get(Self::FILE) {
            Some(text) => Ok(Some(stored::parse(text)?)),
            None => Ok(None),
        }
    }

    /// Adds the nodes that have joined since it was stored, and on which a joiner has started.
    pub fn adopt(&mut self, pods: &[Pod]) {
        for pod in pods.iter().filter(|pod| Component::Joiner.includes(&pod.metadata)) {
            let mut writers = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
            if writers.any(|writer| writer.container_id.is_some())
                && let Some(node) = pod.node()
                && let Some(entry) = Entry::of(&pod.metadata)
                && !self.nodes.contains_key(node)
            {
                // CRI-O was running before its file was there.
                if entry.runtime == Runtime::Crio {
                    self.unproved.insert(node.into());
                }
                self.nodes.insert(node.into(), entry);
            }
        }
    }

    /// An eviction takes away the pod that shows where a joiner has written. So this adds every node on which one could
    /// have run: restoring a node that has no block changes nothing.
    pub fn adopt_possible(&mut self, joiners: &[DaemonSet], pods: &[Pod], nodes: &[Node]) {
        self.adopt(pods);
        let templates = joiners.iter().filter_map(|set| set.spec.as_ref()?.template.metadata.as_ref());
        for entry in templates.filter_map(Entry::of) {
            for node in nodes.iter().filter(|node| entry.may_have_run_on(node, pods)) {
                self.nodes.entry(node.name.clone()).or_insert_with(|| entry.clone());
            }
        }
    }

    /// The flags that would make this mirror again.
    pub fn options(&self) -> MirrorOptions {
        let is_named = |entry: &&Entry| entry.folder != entry.runtime.usual_folder() && !entry.is_distributions;
        MirrorOptions {
            config: self.is_manual.then_some(MirrorConfig::Manual),
            port: Some(self.port),
            folder: self.nodes.values().find(is_named).map(|entry| entry.folder.clone()),
        }
    }

    /// The names of the probe image that `node` can pull only with the whole mirror in effect.
    pub fn probes_for(&self, node: &str) -> Vec<String> {
        let hosts: Vec<&String> = match (self.nodes.get(node).map(|entry| entry.runtime), &self.marker_host) {
            // It reads its files at each pull.
            (Some(Runtime::Containerd), _) => self.hosts.first().into_iter().collect(),
            (Some(Runtime::Crio), Some(marker)) => vec![marker],
            _ => self.hosts.iter().collect(),
        };
        hosts.iter().map(|host| format!("{host}/{}", ociseed_registry::probe::IMAGE)).collect()
    }

    pub fn address(&self) -> String {
        registry_address(self.port)
    }
}

impl Entry {
    /// Whether CRI-O's `certs.d` is known to be in the same folder as `folder`.
    pub fn has_certs_beside(&self) -> bool {
        self.runtime == Runtime::Crio && self.folder == Runtime::Crio.usual_folder()
    }

    /// On a joiner's pod.
    pub const ANNOTATION: &str = "ociseed/entry";

    fn of(joiner: &ObjectMeta) -> Option<Self> {
        stored::parse(joiner.annotation(Self::ANNOTATION)?).ok()
    }

    fn may_have_run_on(&self, node: &Node, pods: &[Pod]) -> bool {
        let is_alike = node.is_alive_linux()
            && Arch::from_name(&node.arch) == Some(self.arch)
            && Runtime::of(&node.runtime) == Some(self.runtime);
        // A node is slow to list an image, and lists only its largest. So an evicted pod counts too.
        let mut evicted = pods.iter().filter(|pod| pod.node() == Some(&node.name) && pod.phase() == Some("Failed"));
        is_alike && (node.holds(&self.carrier) || evicted.any(|pod| Self::of(&pod.metadata).as_ref() == Some(self)))
    }

    /// What to try after a writer has met `fault`.
    pub fn after(&self, fault: &Fault) -> Option<Self> {
        let mut next = self.clone();
        match fault {
            Fault::NoFolder if !self.makes_folder => next.makes_folder = true,
            // A distribution can be set up with the node's own runtime.
            Fault::NoFolder if self.is_distributions => {
                next.folder = self.runtime.usual_folder().into();
                next.makes_folder = false;
                next.is_distributions = false;
            }
            Fault::NoAccess if !self.needs_capabilities => next.needs_capabilities = true,
            _ => return None,
        }
        Some(next)
    }

    pub fn has_same_files(&self, other: &Self) -> bool {
        (self.runtime, &self.folder) == (other.runtime, &other.folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::{Access, Health, NodeImage};
    use serde_json::{from_value, json};

    #[test]
    fn a_later_node_is_restored_also_when_its_joiner_is_gone() {
        let entry = json!({"runtime": Runtime::Containerd, "folder": "/certs.d", "makesFolder": false,
            "arch": Arch::from_name("amd64"), "carrier": "pause:3"});
        let metadata = json!({"annotations": {Entry::ANNOTATION: entry.to_string()}});
        let joiner = from_value(json!({"spec": {"selector": {}, "template": {"metadata": metadata}}})).unwrap();
        let pod = |node: &str, phase: &str| {
            let spec = json!({"nodeName": node, "containers": []});
            from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}})).unwrap()
        };
        let node = |name: &str| Node {
            name: name.into(),
            os: "linux".into(),
            arch: "amd64".into(),
            runtime: "containerd://2.0.0".into(),
            images: vec![NodeImage { names: vec!["pause:3".into()], size: None, access: Access::Open }],
            ..Default::default()
        };
        let nodes = [
            node("alike"),
            Node { images: Vec::new(), ..node("evicted") },
            Node { images: Vec::new(), ..node("no-carrier") },
            Node { arch: "arm64".into(), ..node("arm") },
            Node { runtime: "cri-o://1.30.0".into(), ..node("crio") },
            Node { health: Health::Down(String::new()), ..node("down") },
        ];

        let mut ledger = Ledger::default();
        ledger.adopt_possible(&[joiner], &[pod("evicted", "Failed"), pod("no-carrier", "Pending")], &nodes);
        assert_eq!(ledger.nodes.keys().collect::<Vec<_>>(), ["alike", "evicted"]);
    }
}
