//! A seed's identity: the names and labels by which its objects are told from everything else.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const INSTANCE: &str = "app.kubernetes.io/instance";
pub const COMPONENT: &str = "app.kubernetes.io/component";
/// Tells apart pods of one component: a hash of their template.
pub const REVISION: &str = "ociseed/revision";
/// An annotation on a namespace that may be deleted with its last seed.
pub const CREATED: &str = "ociseed/created";
pub const OCISEED: &str = "ociseed";

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// The pod that holds the payload, and what exposes it.
    Registry,
    Injector,
    Payload,
    Relay,
    /// A short-lived pod that makes a node pull an image.
    Pull,
    /// The ledger, and the relays on the mirror's port.
    Mirror,
    /// A short-lived pod that edits a node's registry files.
    Writer,
    Lock,
}

impl Component {
    pub fn name(self) -> &'static str {
        match self {
            Self::Registry => "registry",
            Self::Injector => "injector",
            Self::Payload => "payload",
            Self::Relay => "relay",
            Self::Pull => "pull",
            Self::Mirror => "mirror",
            Self::Writer => "writer",
            Self::Lock => "lock",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seed {
    pub name: String,
    pub namespace: String,
}

impl Seed {
    pub fn labels(&self, component: Component) -> Labels {
        let pairs = [(MANAGED_BY, OCISEED), (INSTANCE, &self.name), (COMPONENT, component.name())];
        pairs.map(|(key, value)| (key.into(), value.into())).into()
    }

    /// Selects all of its objects.
    pub fn selector(&self) -> String {
        format!("{MANAGED_BY}={OCISEED},{INSTANCE}={}", self.name)
    }

    pub fn selector_of(&self, component: Component) -> String {
        format!("{},{COMPONENT}={}", self.selector(), component.name())
    }

    pub fn owns(&self, labels: Option<&Labels>) -> bool {
        let label = |key| labels.and_then(|labels| labels.get(key)).map(String::as_str);
        label(MANAGED_BY) == Some(OCISEED) && label(INSTANCE) == Some(&self.name)
    }

    /// A command line for this seed, for hints.
    pub fn command(&self, words: &str) -> String {
        let flag =
            |flag, value: &str, default| if value == default { String::new() } else { format!(" {flag} {value}") };
        format!("`ociseed {words}{}{}`", flag("-n", &self.namespace, OCISEED), flag("--name", &self.name, "seed"))
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// For the name of a short-lived pod.
pub fn unique_suffix(role: &str) -> String {
    format!("-{role}-{:012x}", RandomState::new().hash_one(role) >> 16)
}
