//! Where a seed keeps its images.

use super::settings::Via;
use ociseed_node::Arch;
use ociseed_registry::digest::Digest;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    /// In chunks, which each replica unpacks. All others are filled by a stream.
    Etcd(Etcd),
    /// An emptyDir, which is lost with its pod.
    Temporary,
    Node(Folders),
    Class(Claims),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Etcd {
    pub kind: ChunkKind,
    /// `None` until the images are packed, which takes too long to do for each spec that is considered.
    pub chunks: Option<Chunks>,
    /// Upload in smaller chunks, because a proxy has refused a request of 1 MiB.
    pub has_small_chunks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkKind {
    ConfigMap,
    Secret,
}

/// A packed payload. The start of a file's checksum is its ID, and names its object.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chunks {
    pub sha256: Digest,
    pub ids: Vec<String>,
    pub seed_file_id: String,
    /// The least memory limit: the kubelet makes a projected volume a tmpfs no larger than its pod's limit.
    pub memory_mib: u64,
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

impl Storage {
    /// How the images get there.
    pub fn via(&self) -> Via {
        match self {
            Self::Etcd(Etcd { kind: ChunkKind::ConfigMap, .. }) => Via::ConfigMap,
            Self::Etcd(Etcd { kind: ChunkKind::Secret, .. }) => Via::Secret,
            Self::Temporary | Self::Node(_) | Self::Class(_) => Via::Stream,
        }
    }

    pub fn medium(&self) -> Medium {
        match self {
            Self::Etcd(_) => Medium::Api,
            Self::Temporary => Medium::Temporary,
            Self::Node(_) => Medium::Node,
            Self::Class(_) => Medium::Class,
        }
    }

    pub fn chunks(&self) -> Option<&Chunks> {
        if let Self::Etcd(etcd) = self { etcd.chunks.as_ref() } else { None }
    }

    pub fn has_small_chunks(&self) -> bool {
        matches!(self, Self::Etcd(Etcd { has_small_chunks: true, .. }))
    }

    /// A stream has no chunks, and stays as it is.
    pub fn with_chunks(self, chunks: Chunks) -> Self {
        match self {
            Self::Etcd(etcd) => Self::Etcd(Etcd { chunks: Some(chunks), ..etcd }),
            streamed => streamed,
        }
    }

    pub fn folders(&self) -> Option<&Folders> {
        if let Self::Node(folders) = self { Some(folders) } else { None }
    }

    pub fn claims(&self) -> Option<&Claims> {
        if let Self::Class(claims) = self { Some(claims) } else { None }
    }

    /// Whether the images outlast the pods without being in etcd.
    pub fn has_volumes(&self) -> bool {
        matches!(self, Self::Node(_) | Self::Class(_))
    }

    pub fn has_the_volumes_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Node(one), Self::Node(other)) => one.path == other.path,
            (Self::Class(one), Self::Class(other)) => one.class == other.class && one.serial == other.serial,
            _ => false,
        }
    }
}

impl Medium {
    /// For a sentence.
    pub fn description(self) -> &'static str {
        match self {
            Self::Node => "a folder on each node",
            Self::Class => "volumes of a StorageClass",
            Self::Temporary => "the replicas' pods",
            Self::Api => "ConfigMaps or Secrets",
        }
    }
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
