//! A seed's identity: the names and labels by which its objects are told from everything else.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_base::Problem;
use ociseed_kube::{Key, Labels, Metadata};
use std::fmt;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const INSTANCE: &str = "app.kubernetes.io/instance";
pub const COMPONENT: &str = "app.kubernetes.io/component";
/// How the keys of our other labels and annotations begin.
pub const PREFIX: &str = "ociseed/";
/// Tells apart pods of one component. Replicas with the same one are interchangeable, and the Service selects it.
pub const REVISION: &str = "ociseed/revision";
/// Tells apart the pods of two workloads that have the same component.
pub const GROUP: &str = "ociseed/group";
/// On an object that has no namespace of its own.
pub const NAMESPACE: &str = "ociseed/namespace";
/// An annotation on a namespace that may be deleted with its last seed.
pub const CREATED: &str = "ociseed/created";
pub const OCISEED: &str = "ociseed";
pub const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// The pod that holds the payload, and what exposes it.
    Registry,
    /// The ConfigMap that says what the seed is.
    Record,
    /// The pull secret.
    Access,
    /// The reservation of the port, and the hold on a drain.
    Safeguard,
    Injector,
    Payload,
    /// A replica's claims and volumes.
    Storage,
    /// A short-lived pod that empties a node's folder, or that tries a replica's new template.
    Helper,
    Relay,
    /// A short-lived pod that makes a node pull an image.
    Pull,
    /// The ledger, and the relays on the mirror's port.
    Mirror,
    /// A short-lived pod that edits a node's registry files.
    Writer,
    /// Edits the registry files of each node that joins.
    Joiner,
    /// Holds images on a node against the kubelet's garbage collection.
    Keeper,
    /// The history, and the site's values.
    History,
    /// The pods of self-repair, and their rights.
    Repair,
    Lock,
    /// Tells other seeds' runs which ports this run is about to take.
    Claim,
}

impl Component {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn includes(self, object: &ObjectMeta) -> bool {
        object.label(COMPONENT) == Some(&self.name())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seed {
    pub name: String,
    pub namespace: String,
    /// This run's `--context` and the like, each after a space, so that a hint reaches the same cluster.
    pub login_flags: String,
}

impl Seed {
    pub fn labels(&self, component: Component) -> Labels {
        let pairs = [(MANAGED_BY, OCISEED), (INSTANCE, &self.name), (COMPONENT, &component.name())];
        pairs.map(|(key, value)| (key.into(), value.into())).into()
    }

    /// Selects all of its objects.
    pub fn selector(&self) -> String {
        format!("{MANAGED_BY}={OCISEED},{INSTANCE}={}", self.name)
    }

    pub fn selector_of(&self, component: Component) -> String {
        format!("{},{COMPONENT}={}", self.selector(), component.name())
    }

    pub fn owns(&self, object: &ObjectMeta) -> bool {
        object.label(MANAGED_BY) == Some(OCISEED) && object.label(INSTANCE) == Some(&self.name)
    }

    /// Whether the name of `key` goes on, after that of the seed, with one of these.
    pub fn has_suffix(&self, key: &Key, beginnings: &[&str]) -> bool {
        let suffix = key.name.strip_prefix(&self.name).unwrap_or_default();
        beginnings.iter().any(|beginning| suffix.starts_with(beginning))
    }

    /// The seed that `object` belongs to, in the same cluster.
    pub fn owner_of(&self, object: &ObjectMeta) -> Option<Self> {
        Some(Self { name: object.label(INSTANCE)?.into(), namespace: object.namespace.clone()?, ..self.clone() })
    }

    /// A command line for this seed, for hints.
    pub fn command(&self, words: &str) -> String {
        format!("`{}`", self.command_line(words))
    }

    pub fn command_line(&self, words: &str) -> String {
        let mut line = format!("ociseed {words}");
        if self.namespace != OCISEED {
            line += &format!(" -n {}", self.namespace);
        }
        if self.name != "seed" {
            line += &format!(" --name {}", self.name);
        }
        line + &self.login_flags
    }

    pub fn kubectl(&self, words: &str) -> String {
        format!("`kubectl {words}{}`", self.login_flags)
    }

    /// Somebody else's object has the name that one of ours needs.
    pub fn name_clash(&self, key: &Key) -> Problem {
        Problem::new(format!("{key} exists in namespace {}, and is not this seed's", self.namespace))
            .hint("choose another name with --name, or another namespace with -n")
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// As every node's runtime reaches a seed or a mirror.
pub fn registry_address(port: u16) -> String {
    format!("127.0.0.1:{port}")
}
