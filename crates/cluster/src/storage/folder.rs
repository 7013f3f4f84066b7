//! A seed's folder on one node, and the two PersistentVolumes that lead a `restricted` pod to it.
//!
//! One is a `hostPath`, for which the kubelet makes the folder. The other is `local`, for which the kubelet gives the
//! folder to the pod's group.

use crate::model::{Component, Host, NAMESPACE, Policy, Seed};
use crate::pods::{ObjectSettings, short_hash, with};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use ociseed_kube::{Labels, Metadata};
use ociseed_node::Arch;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const ANNOTATION: &str = "ociseed/folder";
/// Nothing enforces the size of a folder, but a quota counts it.
pub const NOMINAL_SIZE: &str = "1Mi";

/// Each of its volumes stores this, since they outlast the namespace, and `down` must be able to run a pod there. Later
/// releases must be able to read it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Folder {
    pub host: Host,
    /// The seed's own folder is in this one.
    pub path: String,
    pub arch: Arch,
    pub carrier: String,
    pub pull_secrets: Vec<String>,
    pub policy: Policy,
    pub on_host_network: bool,
    pub leaves_uid_open: bool,
    /// The seed's. An earlier release did not note it.
    #[serde(default)]
    pub port: Option<u16>,
    /// It was to be emptied, and its node could not do that. So what it has is no seed.
    #[serde(default)]
    pub is_given_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Makes the folder.
    Maker,
    Data,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Maker, Self::Data];

    pub fn word(self) -> &'static str {
        if self == Self::Maker { "dir" } else { "data" }
    }
}

impl Folder {
    pub fn of(volume: &PersistentVolume) -> Option<Self> {
        serde_json::from_str(volume.metadata.annotation(ANNOTATION)?).ok()
    }

    /// Those that `volumes` lead to and the `others`, each once.
    pub fn all_of(volumes: &[PersistentVolume], others: Vec<Self>) -> Vec<Self> {
        let mut by_place = BTreeMap::new();
        for folder in others.into_iter().chain(volumes.iter().filter_map(Self::of)) {
            by_place.insert((folder.host.node.clone(), folder.path.clone()), folder);
        }
        by_place.into_values().collect()
    }

    /// For each of its volumes.
    pub fn patch_to_give_up(&self) -> Value {
        let given_up = Self { is_given_up: true, ..self.clone() };
        json!({"metadata": {"annotations": {ANNOTATION: json!(given_up).to_string()}}})
    }

    pub fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| (&other.host.node, &other.path) == (&self.host.node, &self.path))
    }

    /// As the node calls it. Neither name can hold a `_`, so no two seeds share one.
    pub fn full_path(&self, seed: &Seed) -> String {
        format!("{}/{}_{}", self.path, seed.namespace, seed.name)
    }

    pub fn id(&self, seed: &Seed) -> String {
        short_hash(&format!("{} {}", self.host.node, self.full_path(seed)))
    }

    pub fn volume_name(&self, seed: &Seed, role: Role) -> String {
        format!("ociseed-{}-{}-{}-{}", seed.namespace, seed.name, self.id(seed), role.word())
    }

    /// Only the claim of this name can have it.
    pub fn volume(&self, seed: &Seed, role: Role, claim: &str) -> PersistentVolume {
        let mut metadata = ObjectSettings::without_pods(seed, &self.policy).metadata("", Component::Storage);
        metadata.name = Some(self.volume_name(seed, role));
        metadata.namespace = None;
        metadata.labels.get_or_insert_default().extend(volume_labels(seed));
        metadata.annotate(ANNOTATION, json!(self).to_string());
        let path = self.full_path(seed);
        let on_the_node = core::NodeSelectorRequirement {
            key: "kubernetes.io/hostname".into(),
            operator: "In".into(),
            values: Some(vec![self.host.hostname.clone()]),
        };
        let node_selector_terms =
            vec![core::NodeSelectorTerm { match_expressions: Some(vec![on_the_node]), match_fields: None }];
        let mut spec = core::PersistentVolumeSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            capacity: Some([("storage".into(), Quantity(NOMINAL_SIZE.into()))].into()),
            claim_ref: Some(core::ObjectReference {
                namespace: Some(seed.namespace.clone()),
                name: Some(claim.into()),
                ..Default::default()
            }),

            node_affinity: Some(core::VolumeNodeAffinity {
                required: Some(core::NodeSelector { node_selector_terms }),
            }),
            persistent_volume_reclaim_policy: Some("Retain".into()),
            ..Default::default()
        };
        match role {
            Role::Maker => {
                spec.host_path = Some(core::HostPathVolumeSource { path, type_: Some("DirectoryOrCreate".into()) })
            }
            Role::Data => spec.local = Some(core::LocalVolumeSource { path, fs_type: None }),
        }
        PersistentVolume { metadata, spec: Some(spec), status: None }
    }
}

pub fn volume_labels(seed: &Seed) -> Labels {
    with(&seed.labels(Component::Storage), [(NAMESPACE, &seed.namespace)])
}
