//! Reads which fields of an object the API server counts as ours. Server-side apply removes those that we no longer state.

use super::selector::Labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use serde_json::{Map, Value, json};

pub const FIELD_MANAGER: &str = "ociseed";

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.subresource.is_none()
}

fn owned_fields(live: &ObjectMeta) -> Value {
    let mut all = json!({});
    for entry in live.managed_fields.iter().flatten().filter(|entry| is_ours(entry)) {
        if let Some(FieldsV1(fields)) = &entry.fields_v1 {
            join(&mut all, fields);
        }
    }
    all
}

/// Both are trees of field names.
fn join(all: &mut Value, more: &Value) {
    let (Some(all), Some(more)) = (all.as_object_mut(), more.as_object()) else { return };
    for (key, below) in more {
        join(all.entry(key).or_insert(json!({})), below);
    }
}

/// An apply never removes what a create or a replace has written, even under the same manager. This merge patch counts
/// those fields as applied. `None` if there are none.
pub fn patch_to_apply_all(live: &ObjectMeta) -> Option<Value> {
    let entries = live.managed_fields.as_ref()?;
    let updated = entries.iter().find(|entry| is_ours(entry) && entry.operation.as_deref() == Some("Update"))?;
    let applied = ManagedFieldsEntry {
        operation: Some("Apply".into()),
        fields_v1: Some(FieldsV1(owned_fields(live))),
        ..updated.clone()
    };
    let mut entries: Vec<&ManagedFieldsEntry> = entries.iter().filter(|entry| !is_ours(entry)).collect();
    entries.push(&applied);
    Some(json!({"metadata": {"resourceVersion": live.resource_version, "managedFields": entries}}))
}

/// The merge patch that gives `live` the labels and annotations of `wanted`, and takes away our others. `None` if
/// it has just those.
pub fn patch_to_relabel(wanted: &ObjectMeta, live: &ObjectMeta) -> Option<Value> {
    let owned = &owned_fields(live)["f:metadata"];
    let labels = changes(wanted.labels.clone(), live.labels.clone(), &owned["f:labels"]);
    let annotations = changes(wanted.annotations.clone(), live.annotations.clone(), &owned["f:annotations"]);
    if labels.is_empty() && annotations.is_empty() {
        return None;
    }
    Some(json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

/// `owned` has the keys that count as ours, each after `f:`.
fn changes(wanted: Option<Labels>, live: Option<Labels>, owned: &Value) -> Map<String, Value> {
    let wanted = wanted.unwrap_or_default();
    let live = live.unwrap_or_default();
    let mut changes = Map::new();
    for key in live.keys() {
        if !wanted.contains_key(key) && owned.get(format!("f:{key}")).is_some() {
            changes.insert(key.clone(), Value::Null);
        }
    }
    for (key, value) in wanted {
        if live.get(&key) != Some(&value) {
            changes.insert(key, value.into());
        }
    }
    changes
}
