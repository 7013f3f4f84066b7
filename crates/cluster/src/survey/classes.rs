//! Finds the cluster's StorageClasses, and which of them is the default.

use super::edge::Doing;
use crate::model::{Classes, Component, NamespaceState, Result, StandIn};
use crate::pods::ObjectSettings;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use ociseed_kube::{Api, Filter, Kind, Metadata, Object, unless_forbidden};
use serde_json::json;

/// A class with this provisioner only groups volumes that somebody has made by hand.
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// `None` if we may not list them.
pub async fn list(api: &Api) -> Result<Option<Classes>> {
    let listed =
        unless_forbidden(api.list::<StorageClass>(&Filter::default()).await).doing("list the StorageClasses")?;
    let Some(classes) = listed else { return Ok(None) };
    // Of several, Kubernetes takes the newest.
    let default =
        classes.iter().filter(|class| is_default(class)).max_by_key(|class| &class.metadata.creation_timestamp);
    let name_of = |class: &StorageClass| class.metadata.name().to_owned();
    Ok(Some(Classes { default: default.map(name_of), all: Some(classes.iter().map(name_of).collect()) }))
}

fn is_default(class: &StorageClass) -> bool {
    class.provisioner != NO_PROVISIONER
        && DEFAULT_MARKS.iter().any(|key| class.metadata.annotation(key) == Some("true"))
}

/// Admission writes the default class into a claim that names none, also in a dry run.
pub async fn ask_admission(api: &Api, object_settings: ObjectSettings<'_>, namespace: &NamespaceState) -> Classes {
    let api = if matches!(namespace, NamespaceState::Absent) { &api.in_namespace(StandIn::USUAL) } else { api };
    let metadata = object_settings.metadata("-rehearsal", Component::Storage);
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = Object::from_json(Kind::PersistentVolumeClaim, json!({"metadata": metadata, "spec": spec}));
    let admitted = api.dry_run::<PersistentVolumeClaim>(claim).await.ok();
    Classes { default: admitted.and_then(|claim| claim.spec?.storage_class_name), all: None }
}
