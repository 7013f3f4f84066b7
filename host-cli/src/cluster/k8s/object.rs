//! An object of any kind, for the code that sends and compares objects without knowing what they mean.

use super::Labels;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{
    ConfigMap, Event, Namespace, Node, Pod, ResourceQuota, Secret, Service, ServiceAccount,
};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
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
            /// Its API group and version, and its name in paths and roles.
            pub fn resource(self) -> (&'static str, &'static str) {
                match self { $(Self::$kind => ($kind::API_VERSION, $kind::URL_PATH_SEGMENT)),* }
            }

            pub fn is_namespaced(self) -> bool {
                !matches!(self, Self::Namespace | Self::Node)
            }
        }

        $(impl Typed for $kind { const OF: Kind = Kind::$kind; })*
    };
}

kinds! {
    Pod, DaemonSet, Service, Deployment, NetworkPolicy, PodDisruptionBudget, ConfigMap, Secret, ServiceAccount, Lease,
    Namespace, Node, ResourceQuota, Event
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
    /// Its pods hold data, so an update leaves a live pod template alone as long as that has our labels.
    pub spares_pods: bool,
    /// It is changed by deleting and creating it, for which the least role suffices.
    pub is_recreated: bool,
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
        let fields = if fields.is_object() { fields } else { json!({}) };
        Self { kind, metadata, fields, file: None, spares_pods: false, is_recreated: false }
    }

    pub fn key(&self) -> Key {
        Key::new(self.kind, self.metadata.name())
    }

    /// The pod that it is, or that its template describes.
    pub fn pod(&self) -> Option<Pod> {
        let spec = self.fields.pointer(if self.kind == Kind::Pod { "/spec" } else { "/spec/template/spec" })?;
        Some(Pod { spec: Deserialize::deserialize(spec).ok(), ..Default::default() })
    }

    /// A Deployment with another number of pods, and with its template untouched.
    pub fn scaled(mut self, replicas: u32) -> Self {
        self.fields["spec"]["replicas"] = replicas.into();
        self
    }

    pub fn to_json(&self) -> Value {
        let mut json = self.fields.clone();
        json["metadata"] = json!(self.metadata);
        if let Some((name, content)) = &self.file {
            json[if self.kind == Kind::Secret { "data" } else { "binaryData" }] =
                json!({*name: STANDARD.encode(content)});
        }
        json
    }

    /// Whether `live` has all that this one states. A file is compared byte for byte.
    pub fn is_met_by(&self, live: &Self) -> bool {
        let (wanted, live) = (self.to_json(), live.to_json());
        match self.file {
            Some(_) => ["data", "binaryData"].iter().all(|field| wanted.get(field) == live.get(field)),
            None => is_subset(&wanted, &live),
        }
    }

    /// This object as an update of `live`. What others have added stays, except annotations that `is_ours`.
    pub fn updating(&self, live: &Self, is_ours: impl Fn(&str) -> bool) -> Self {
        let mut metadata = live.metadata.clone();
        metadata.annotations.get_or_insert_default().retain(|key, _| !is_ours(key));
        let add = |to: &mut Option<Labels>, from: &Option<Labels>| {
            to.get_or_insert_default().extend(from.clone().unwrap_or_default());
        };
        add(&mut metadata.labels, &self.metadata.labels);
        add(&mut metadata.annotations, &self.metadata.annotations);

        let mut fields = self.fields.clone();
        // A ServiceAccount's, which OpenShift fills in.
        for field in ["secrets", "imagePullSecrets"].into_iter().filter(|field| live.fields.get(field).is_some()) {
            fields[field] = live.fields[field].clone();
        }
        // Any change to a template replaces its pods, even dropping the mark that `kubectl rollout restart` leaves.
        let compared = if self.spares_pods { "/spec/template/metadata/labels" } else { "/spec/template" };
        if self.fields.pointer(compared).zip(live.fields.pointer(compared)).is_some_and(|(a, b)| is_subset(a, b)) {
            fields["spec"]["template"] = live.fields["spec"]["template"].clone();
        }
        Self { metadata, fields, ..self.clone() }
    }

    /// This earlier state of an object, as an update of `live` or, if that is gone, as a new object.
    pub fn restoring(&self, live: Option<&Self>) -> Self {
        let ObjectMeta { name, namespace, labels, annotations, .. } = self.metadata.clone();
        let rest = live.map(|live| live.metadata.clone()).unwrap_or_default();
        Self { metadata: ObjectMeta { name, namespace, labels, annotations, ..rest }, ..self.clone() }
    }
}

/// The API server adds defaults, and leaves out what is false or empty.
fn is_subset(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_subset(value, &live[key])),
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && wanted.iter().zip(live).all(|(a, b)| is_subset(a, b))
        }
        (Value::Bool(false), Value::Null) => true,
        _ => wanted == live,
    }
}
