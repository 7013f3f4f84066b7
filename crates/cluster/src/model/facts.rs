//! What the cluster and the images are like, and all that a decision may look at.

use super::admission::Isolation;
use super::identity::Seed;
use super::last_add::LastAdd;
use super::node::Node;
use super::options::Options;
use super::rights::Rights;
use super::running::Running;
use super::settings::{Settings, Via};
use super::spec::{InjectorIds, SeedSpec};
use super::volumes::Storage;
use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_images::Summary;
use ociseed_registry::digest::Digest;

#[derive(Clone, Debug, Default)]
pub enum NamespaceState {
    /// Also one that is being deleted, since nothing in it will last.
    Absent,
    Present(Box<ObjectMeta>),
    /// We may not read it, so we may not create it either.
    #[default]
    Hidden,
}

#[derive(Clone, Debug)]
pub struct OtherSeed {
    pub seed: Seed,
    pub port: u16,
}

/// Where objects are tried while their own namespace does not exist.
#[derive(Clone, Debug)]
pub struct StandIn {
    pub namespace: String,
    /// The webhooks and policies that treat it otherwise than the new one. `None` if that is not known.
    pub unlike: Option<Vec<String>>,
}

impl StandIn {
    pub const USUAL: &str = "default";
}

impl Default for StandIn {
    fn default() -> Self {
        Self { namespace: Self::USUAL.into(), unlike: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub namespace: NamespaceState,
    /// `None` if we may not list them.
    pub nodes: Option<Vec<Node>>,
    pub stand_in: StandIn,
    pub is_openshift: bool,
    /// The 34 of the API server's `v1.34.1`, if that tells.
    pub minor_version: Option<u32>,
    pub rights: Rights,
    pub other_seeds: Vec<OtherSeed>,
    pub classes: Classes,
    pub isolation: Isolation,
    /// The namespace is known to have no ResourceQuota.
    pub has_no_quota: bool,
}

/// The cluster's StorageClasses.
#[derive(Clone, Debug, Default)]
pub struct Classes {
    pub default: Option<String>,
    /// `None` if we may not list them.
    pub all: Option<Vec<String>>,
}

impl Facts {
    pub fn known_nodes(&self) -> &[Node] {
        self.nodes.as_deref().unwrap_or_default()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.known_nodes().iter().find(|node| node.name == name)
    }

    /// Whether the node is known to have left the cluster.
    pub fn is_gone(&self, name: &str) -> bool {
        self.nodes.is_some() && self.node(name).is_none()
    }

    pub fn replaces_nodes(&self) -> bool {
        self.known_nodes().iter().any(|node| node.gets_replaced)
    }

    pub fn lacks_namespace(&self) -> bool {
        matches!(self.namespace, NamespaceState::Absent)
    }
}

/// What the seed is to serve.
#[derive(Clone, Debug)]
pub struct Content {
    pub index: Digest,
    /// `index.json` itself. Empty where there are no sources, and nothing in the cluster has told it.
    pub index_bytes: Bytes,
    pub images: Vec<Summary>,
    pub last_add: LastAdd,
    pub blob_sizes: Vec<u64>,
    /// The size of the blobs that the running seed is not known to have.
    pub unheld: u64,
    /// Whether `--via auto` would put it into ConfigMaps.
    pub is_small: bool,
}

impl Content {
    /// What the seed of `spec` has, for a run with no sources. `index_bytes` is empty if nothing has told it.
    pub fn of_the_running(spec: &SeedSpec, index_bytes: Bytes) -> Self {
        let images = Summary::from_index(&index_bytes).unwrap_or_default();
        Self {
            // A reconstructed record has none, and the run then learns it from the replicas before it needs it.
            index: spec.index.clone().unwrap_or_else(|| Digest::of(&index_bytes)),
            index_bytes,
            last_add: spec.last_add.clone(),
            // Images share layers, so only the largest tells for certain how much disk a node needs.
            blob_sizes: images.iter().map(|image| image.size).max().into_iter().collect(),
            images,
            unheld: 0,
            is_small: spec.via != Via::Stream,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Inputs {
    pub options: Options,
    pub injectors: InjectorIds,
    pub content: Content,
    pub facts: Facts,
    pub running: Running,
    /// The ID for a seed that has none yet.
    pub new_id: String,
}

impl Inputs {
    /// The running seed's ID, or else the new one.
    pub fn id(&self) -> &str {
        self.running.spec().map(|old| &old.id).filter(|id| !id.is_empty()).unwrap_or(&self.new_id)
    }

    /// How many copies of its images the running seed has, as far as is known. A folder on a node that is down counts.
    pub fn running_copies(&self) -> u32 {
        let Some(old) = self.running.finished().map(|record| &record.spec) else { return 0 };
        let count = match &old.storage {
            Some(Storage::Node(folders)) => folders.hosts().filter(|host| !self.facts.is_gone(&host.node)).count(),
            Some(Storage::Class(_)) => old.replicas as usize,
            Some(Storage::Temporary) | None => self.running.serving().count(),
        };
        old.replicas.min(count as u32)
    }

    /// What the seed is to keep to, and what its record will store.
    pub fn settings(&self) -> Settings {
        let given = self.options.settings.clone();
        match self.running.finished() {
            Some(old) => given.keeping_the_place_of(&old.spec.settings),
            None => given,
        }
    }
}
