//! What the user asked of a seed. It is stored with the seed, so that `add` and `repair` keep to it.

use super::admission::EVERYBODY;
use super::node::Node;
use super::spec::SeedSpec;
use clap::ValueEnum;
use ociseed_kube::Labels;
use ociseed_kube::selector::Selector;
use ociseed_node::Arch;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Not;

/// In the band that Kubernetes assigns last.
pub const DEFAULT_PORT: u16 = 30050;

pub const DEFAULT_MIRROR_PORT: u16 = 5051;

/// Whatever is `None` or empty is left to us, and may be chosen anew.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub via: Option<Via>,
    pub storage: Option<StorageChoice>,
    /// Of each claim of a class, in bytes.
    pub storage_size: Option<u64>,
    pub expose: Expose,
    pub port: Option<u16>,
    pub carrier: Option<String>,
    pub arch: Option<Arch>,
    pub nodes: Selection,
    pub pull_secrets: Vec<String>,
    pub policy: Policy,
    pub mirror: Option<MirrorOptions>,
    pub replicas: Option<u32>,
    /// It is false only in flags, for `--no-self-repair`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_repair: Option<bool>,
    /// It is false only in flags, for `--no-require-tls`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_tls: Option<bool>,
    /// The ranges that need no password, or [`EVERYBODY`].
    pub allow_from: Option<Vec<String>>,
    /// Each new image must be signed by one of these. They are the base64 of a PEM file.
    pub verify_keys: BTreeSet<String>,
    /// The same for each new payload as a whole.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub signed_by: BTreeSet<String>,
    /// The record was lost, and nothing told which keys it had. No image is added until the user has said.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_unknown_keys: bool,
}

/// What users call a key, which is given as the record stores it.
pub fn key_fingerprint(key: &str) -> String {
    ociseed_registry::digest::Digest::of(key.as_bytes()).hex()[..12].into()
}

impl Settings {
    /// For `up`. The port, where the images are kept and the need for TLS stay as they were `stored`,
    /// unless this request says otherwise.
    pub fn keeping_the_place_of(mut self, stored: &Self) -> Self {
        let may_be_a_stream = self.via.is_none_or(|via| via == Via::Stream);
        // Naming a storage takes the seed out of etcd.
        if self.via.is_none() && (stored.via == Some(Via::Stream) || !self.names_a_storage()) {
            self.via = stored.via;
        }
        if may_be_a_stream {
            self.storage = self.storage.or(stored.storage.clone());
            self.storage_size = self.storage_size.or(stored.storage_size);
        }
        self.port = self.port.or(stored.port);
        self.require_tls = self.require_tls.or(stored.require_tls);
        self
    }

    /// For `add`, `rm` and `repair`. All that was `stored` stays, unless this request says otherwise.
    pub fn merged_into(self, stored: &Self) -> Self {
        let given = self.keeping_the_place_of(stored);
        let stored = stored.clone();
        let join = |stored: Labels, given: Labels| stored.into_iter().chain(given).collect();
        let policy = Policy {
            labels: join(stored.policy.labels, given.policy.labels),
            annotations: join(stored.policy.annotations, given.policy.annotations),
            requests: join(stored.policy.requests, given.policy.requests),
            limits: join(stored.policy.limits, given.policy.limits),
            priority_class: given.policy.priority_class.or(stored.policy.priority_class),
            pod_security: stored.policy.pod_security,
        };
        let mirror = match (given.mirror, stored.mirror) {
            (Some(new), Some(old)) => Some(MirrorOptions {
                config: new.config.or(old.config),
                port: new.port.or(old.port),
                folder: new.folder.or(old.folder),
            }),
            (new, old) => new.or(old),
        };
        Self {
            expose: if given.expose == Expose::Auto { stored.expose } else { given.expose },
            port: given.port.or(stored.port),
            carrier: given.carrier.or(stored.carrier),
            arch: given.arch.or(stored.arch),
            nodes: if given.nodes == Selection::default() { stored.nodes } else { given.nodes },
            pull_secrets: if given.pull_secrets.is_empty() { stored.pull_secrets } else { given.pull_secrets },
            replicas: given.replicas.or(stored.replicas),
            self_repair: given.self_repair.or(stored.self_repair),
            allow_from: given.allow_from.or(stored.allow_from),
            verify_keys: &given.verify_keys | &stored.verify_keys,
            has_unknown_keys: stored.has_unknown_keys && given.verify_keys.is_empty() && given.signed_by.is_empty(),
            signed_by: &given.signed_by | &stored.signed_by,
            policy,
            mirror,
            ..given
        }
    }

    /// Image names contain the port, so the `old` seed keeps its own unless another is asked for.
    pub fn port_beside(&self, old: Option<&SeedSpec>) -> u16 {
        self.port.or(old.map(|old| old.port)).unwrap_or(DEFAULT_PORT)
    }

    /// The transport that the user has chosen. Only a stream has a storage, so naming one chooses that.
    pub fn chosen_via(&self) -> Option<Via> {
        self.via.or(self.names_a_storage().then_some(Via::Stream))
    }

    pub fn has_self_repair(&self) -> bool {
        self.self_repair == Some(true)
    }

    pub fn requires_tls(&self) -> bool {
        self.require_tls == Some(true)
    }

    pub fn allowed(&self) -> &[String] {
        self.allow_from.as_deref().unwrap_or_default()
    }

    pub fn is_open(&self) -> bool {
        self.allowed().iter().any(|range| range == EVERYBODY)
    }

    pub fn names_a_storage(&self) -> bool {
        self.storage.as_ref().is_some_and(|choice| *choice != StorageChoice::Auto)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StorageChoice {
    Auto,
    /// With the folder in which the seed gets one of its own.
    Node(Option<String>),
    Class(String),
    Temporary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    ConfigMap,
    Secret,
    Stream,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expose {
    /// Relays, or else a NodePort: the first that admission allows and a pull proves
    #[default]
    Auto,
    /// A NodePort Service
    NodePort,
    /// A relay on each node's loopback
    HostNetwork,
}

/// Which nodes are meant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Selection {
    pub names: Vec<String>,
    pub labels: Selector,
}

impl Selection {
    pub fn includes(&self, node: &Node) -> bool {
        (self.names.is_empty() || self.names.contains(&node.name)) && self.labels.matches(&node.labels)
    }
}

/// What a site's policies may demand of our objects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub labels: Labels,
    pub annotations: Labels,
    pub priority_class: Option<String>,
    /// These override the defaults one by one.
    pub requests: Labels,
    pub limits: Labels,
    /// For a namespace that we create.
    pub pod_security: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MirrorConfig {
    /// A marked block in each node's registry files
    Files,
    /// Write nothing to nodes, and print the settings in the distribution's own form
    Manual,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct MirrorOptions {
    pub config: Option<MirrorConfig>,
    pub port: Option<u16>,
    /// In place of the runtime's usual one.
    pub folder: Option<String>,
}
