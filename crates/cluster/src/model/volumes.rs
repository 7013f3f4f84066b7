//! Where a streamed seed keeps its images. This is part of the spec, and so of the record.

use ociseed_node::Arch;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    /// An emptyDir, which is lost with its pod.
    Temporary,
    Node(Folders),
    Class(Claims),
}

/// A folder on each of some nodes.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Folders {
    /// The seed's own folder is in this one.
    pub path: String,
    /// Usually one. Nodes that have no carrier in common need a StatefulSet each.
    pub sets: Vec<FolderSet>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FolderSet {
    /// Follows the seed's name in that of the StatefulSet.
    pub suffix: String,
    pub arch: Arch,
    pub carrier: String,
    /// The ordinal of the first host. It rises when that host leaves, so that the others keep their pods.
    pub first_ordinal: u32,
    pub hosts: Vec<Host>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Host {
    pub node: String,
    /// The node's `kubernetes.io/hostname` label, by which a volume names it.
    pub hostname: String,
}

/// A claim of a StorageClass for each replica.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Claims {
    pub class: String,
    /// Follows the seed's name in that of the StatefulSet.
    pub suffix: String,
    /// Rises whenever the seed moves to new claims.
    pub serial: u32,
    /// In bytes.
    pub size: u64,
    /// The size in the StatefulSet's template, which cannot change.
    pub first_size: u64,
}

/// What holds a seed's images. Its JSON form is public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Medium {
    Node,
    Class,
    Temporary,
    /// ConfigMaps or Secrets.
    Api,
}

impl fmt::Display for Medium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Folders {
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.sets.iter().flat_map(|set| &set.hosts)
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.hosts().any(|host| host.node == node)
    }
}
