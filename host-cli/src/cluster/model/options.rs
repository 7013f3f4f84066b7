//! What the user asked of a seed.

use super::node::Node;
use super::seed::Seed;
use crate::cluster::k8s::Labels;
use crate::cluster::k8s::selector::Selector;
use crate::injectors::Arch;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// In the band that Kubernetes assigns last.
pub const DEFAULT_PORT: u16 = 30050;
pub const DEFAULT_MIRROR_PORT: u16 = 5051;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    ConfigMap,
    Secret,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expose {
    /// The first of the others that admission allows and a pull proves
    Auto,
    /// A NodePort Service
    NodePort,
    /// A relay on each node's loopback
    HostNetwork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Probe {
    /// From one node, not the seed's own if there is another
    One,
    /// From every node
    All,
    None,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum MirrorConfig {
    /// A marked block in each node's registry files
    Files,
    /// Write nothing to nodes, and print the settings in the distribution's own form
    Manual,
}

#[derive(Clone, Debug, Default)]
pub struct MirrorOptions {
    pub config: Option<MirrorConfig>,
    pub port: Option<u16>,
    /// In place of the runtime's usual one.
    pub folder: Option<String>,
}

/// What `load` asks beside a seed.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub nodes: Selection,
    pub parallel: usize,
    /// Without any, the images are the running seed's.
    pub has_sources: bool,
    /// The seed stays, and pods hold the images on the nodes.
    pub keeps: bool,
    /// Also the images whose preloaded copies a pull would spoil.
    pub is_forced: bool,
}

/// Where `None`, a running seed keeps what it has. Only a mirror must be asked for each time.
#[derive(Clone, Debug)]
pub struct Options {
    pub seed: Seed,
    pub via: Option<Via>,
    pub expose: Expose,
    pub port: Option<u16>,
    pub carrier: Option<String>,
    pub arch: Option<Arch>,
    pub nodes: Selection,
    pub pull_secrets: Vec<String>,
    pub policy: Policy,
    pub mirror: Option<MirrorOptions>,
    pub probe: Probe,
    /// For each wait.
    pub timeout: Duration,
    pub keep_on_failure: bool,
    pub dry_run: bool,
    pub any_platform: bool,
    pub load: Option<Load>,
    /// `None` is `auto`.
    pub replicas: Option<u32>,
    /// There are no sources, and the images stay those of the running seed.
    pub is_repair: bool,
    /// The images and flags were made from those of the running seed, by `add` or `rm`.
    pub is_change: bool,
}

impl Options {
    pub fn new(seed: Seed) -> Self {
        Self {
            seed,
            via: None,
            expose: Expose::Auto,
            port: None,
            carrier: None,
            arch: None,
            nodes: Selection::default(),
            pull_secrets: Vec::new(),
            policy: Policy::default(),
            mirror: None,
            probe: Probe::One,
            timeout: Duration::from_secs(180),
            keep_on_failure: false,
            dry_run: false,
            any_platform: false,
            load: None,
            replicas: None,
            is_repair: false,
            is_change: false,
        }
    }

    /// Whether the run leaves a seed, as all but a plain `load` do.
    pub fn is_lasting(&self) -> bool {
        self.load.as_ref().is_none_or(|load| load.keeps)
    }

    /// Whether the images are for this node. Only `load` leaves some out.
    pub fn is_target(&self, node: &Node) -> bool {
        self.load.as_ref().is_none_or(|load| load.nodes.includes(node))
    }
}
