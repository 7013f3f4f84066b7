//! What the cluster is like. It changes only by a new survey.

use super::admission::Isolation;
use super::identity::Seed;
use super::node::Node;
use super::rights::Rights;
use super::running::Running;
use super::storage::Storage;
use k8s_openapi::api::core::v1::ResourceQuota;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The seed as it is now.
    pub running: Running,
    pub namespace: NamespaceState,
    /// `None` if we may not list them.
    pub nodes: Option<Vec<Node>>,
    /// Their free room allows for the pods of every namespace.
    pub knows_free_room: bool,
    pub stand_in: StandIn,
    pub is_openshift: bool,
    /// Admission has been seen to let a relay have the priority class that no kubelet evicts.
    pub admits_critical_relays: bool,
    /// The 34 of the API server's `v1.34.1`, if that tells.
    pub minor_version: Option<u32>,
    pub rights: Rights,
    pub other_seeds: Vec<OtherSeed>,
    pub classes: Classes,
    pub isolation: Isolation,
    /// Those of the seed's namespace. `None` if we may not list them.
    pub quotas: Option<Vec<ResourceQuota>>,
}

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

/// The namespace in which a dry run tries objects while their own does not exist.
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

/// The cluster's StorageClasses.
#[derive(Clone, Debug, Default)]
pub struct Classes {
    pub default: Option<String>,
    /// `None` if we may not list them.
    pub all: Option<Vec<String>>,
}

impl Observed {
    /// Empty if we may not list them.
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

    pub fn has_no_quota(&self) -> bool {
        self.quotas.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn lacks_namespace(&self) -> bool {
        matches!(self.namespace, NamespaceState::Absent)
    }

    /// How many copies of its images the running seed has, as far as is known. A folder on a node that is down counts.
    pub fn running_copies(&self) -> u32 {
        let Some(old) = self.running.finished_spec() else { return 0 };
        let copies = match &old.storage {
            Storage::Node(folders) => folders.hosts().filter(|host| !self.is_gone(&host.node)).count(),
            Storage::Class(_) => old.replicas as usize,
            Storage::Temporary | Storage::Etcd(_) => self.running.serving().count(),
        };
        old.replicas.min(copies as u32)
    }
}
