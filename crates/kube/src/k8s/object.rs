//! An object of any kind, for the code that sends and compares objects without knowing what they mean.

use super::subset::is_subset;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{
    ConfigMap, Event, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, PodTemplateSpec, ResourceQuota,
    Secret, Service, ServiceAccount,
};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fmt;

pub trait Typed: k8s_openapi::Metadata<Ty = ObjectMeta> + Serialize + DeserializeOwned {
    const OF: Kind;
}

macro_rules! kinds {
    ($($kind:ident),*) => {
        /// In the order in which objects are deleted or restored: what leads to a pod comes before what makes it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub fn resource(self) -> ApiResource {
                match self { $(Self::$kind => ApiResource::erase::<$kind>(&())),* }
            }

            pub fn is_namespaced(self) -> bool {
                let is_of_the_cluster = matches!(self, Self::Namespace | Self::Node | Self::PersistentVolume | Self::StorageClass);
                let is_a_clusters_right = matches!(self, Self::ClusterRole | Self::ClusterRoleBinding);
                !is_of_the_cluster && !is_a_clusters_right && !self.is_of_admission()
            }

            /// Kubernetes serves these from 1.30 on.
            pub fn is_of_admission(self) -> bool {
                matches!(self, Self::ValidatingAdmissionPolicy | Self::ValidatingAdmissionPolicyBinding)
            }
        }

        $(impl Typed for $kind { const OF: Kind = Kind::$kind; })*
    };
}

kinds! {
    Pod, DaemonSet, Service, Deployment, StatefulSet, PersistentVolumeClaim, NetworkPolicy, PodDisruptionBudget,
    ValidatingAdmissionPolicyBinding, ValidatingAdmissionPolicy, ConfigMap, Secret, ServiceAccount, Lease, PersistentVolume,
    Namespace, Node, ResourceQuota, Event, StorageClass, ClusterRoleBinding, ClusterRole, RoleBinding, Role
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

    pub fn of<K: Typed>(object: &K) -> Self {
        Self::new(K::OF, object.metadata().name())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

pub trait Metadata {
    fn name(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn annotate(&mut self, key: &str, value: impl Into<String>);
    /// The kind and name of the controller's object that made it.
    fn owner(&self) -> Option<(&str, &str)>;
}

impl Metadata for ObjectMeta {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn annotate(&mut self, key: &str, value: impl Into<String>) {
        self.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    fn owner(&self) -> Option<(&str, &str)> {
        self.owner_references.as_ref()?.first().map(|owner| (owner.kind.as_str(), owner.name.as_str()))
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub kind: Kind,
    pub metadata: ObjectMeta,
    /// All but the metadata. Kept as JSON so that a live object's fields survive even where our types lack them.
    fields: Value,
    /// The name and content of the one file of an immutable ConfigMap or Secret.
    pub file: Option<(&'static str, Bytes)>,
}

impl<K: Typed> From<&K> for Object {
    fn from(typed: &K) -> Self {
        Self::from_json(K::OF, json!(typed))
    }
}

impl Object {
    pub fn from_json(kind: Kind, mut fields: Value) -> Self {
        let metadata = fields.as_object_mut().and_then(|fields| fields.remove("metadata")).unwrap_or_default();
        let metadata = ObjectMeta::deserialize(metadata).unwrap_or_default();
        if !fields.is_object() {
            fields = json!({});
        }
        // The items of a list lack these two.
        let resource = kind.resource();
        fields["apiVersion"] = resource.api_version.into();
        fields["kind"] = resource.kind.into();
        Self { kind, metadata, fields, file: None }
    }

    pub fn key(&self) -> Key {
        Key::new(self.kind, self.metadata.name())
    }

    /// The pod that it is, or that its template describes.
    pub fn pod(&self) -> Option<Pod> {
        let spec = self.fields.pointer(if self.kind == Kind::Pod { "/spec" } else { "/spec/template/spec" })?;
        Some(Pod { spec: Deserialize::deserialize(spec).ok(), ..Default::default() })
    }

    pub fn typed<K: Typed>(&self) -> Option<K> {
        if self.kind != K::OF {
            return None;
        }
        K::deserialize(self.to_json()).ok()
    }

    /// The template of a workload's pods.
    pub fn template(&self) -> Option<PodTemplateSpec> {
        Deserialize::deserialize(self.fields.pointer("/spec/template")?).ok()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn to_json(&self) -> Value {
        let mut json = self.fields.clone();
        json["metadata"] = json!(self.metadata);
        if let Some((name, content)) = &self.file {
            let field = if self.kind == Kind::Secret { "data" } else { "binaryData" };
            json[field] = json!({*name: STANDARD.encode(content)});
        }
        json
    }

    /// Whether `live` has all that this one states. A file is compared byte for byte.
    pub fn is_met_by(&self, live: &Self) -> bool {
        let wanted = self.to_json();
        let live = live.to_json();
        match self.file {
            Some(_) => ["data", "binaryData"].iter().all(|field| wanted.get(field) == live.get(field)),
            None => is_subset(&wanted, &live),
        }
    }

    /// This earlier state of an object, as an update of `live` or, if that is gone, as a new object.
    pub fn restoring(&self, live: Option<&Self>) -> Self {
        let ObjectMeta { name, namespace, labels, annotations, .. } = self.metadata.clone();
        let rest = live.map(|live| live.metadata.clone()).unwrap_or_default();
        Self { metadata: ObjectMeta { name, namespace, labels, annotations, ..rest }, ..self.clone() }
    }
}
