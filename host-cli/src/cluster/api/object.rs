//! An object as a plan makes it. Large data stays on disk until the moment it is sent.

use crate::extent::Extent;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use std::{fmt, io};

/// In the order in which a seed's objects are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Pod,
    DaemonSet,
    Service,
    Deployment,
    NetworkPolicy,
    ConfigMap,
    Secret,
    ServiceAccount,
    Lease,
    Namespace,
    Node,
    ResourceQuota,
    Event,
}

impl Kind {
    /// Its API group and version, and its name in paths and roles.
    pub fn resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Pod => ("v1", "pods"),
            Self::DaemonSet => ("apps/v1", "daemonsets"),
            Self::Service => ("v1", "services"),
            Self::Deployment => ("apps/v1", "deployments"),
            Self::NetworkPolicy => ("networking.k8s.io/v1", "networkpolicies"),
            Self::ConfigMap => ("v1", "configmaps"),
            Self::Secret => ("v1", "secrets"),
            Self::ServiceAccount => ("v1", "serviceaccounts"),
            Self::Lease => ("coordination.k8s.io/v1", "leases"),
            Self::Namespace => ("v1", "namespaces"),
            Self::Node => ("v1", "nodes"),
            Self::ResourceQuota => ("v1", "resourcequotas"),
            Self::Event => ("v1", "events"),
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Namespace | Self::Node)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Key {
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub key: Key,
    pub body: Value,
    /// The one file of an immutable ConfigMap or Secret.
    pub file: Option<(&'static str, Extent)>,
}

impl Object {
    pub fn file_size(&self) -> u64 {
        self.file.as_ref().map_or(0, |(_, content)| content.size())
    }

    /// With its file.
    pub fn to_json(&self) -> io::Result<Value> {
        let mut json = self.body.clone();
        if let Some((name, content)) = &self.file {
            let field = if self.key.kind == Kind::Secret { "data" } else { "binaryData" };
            json[field][name] = STANDARD.encode(content.to_vec()?).into();
        }
        Ok(json)
    }
}
