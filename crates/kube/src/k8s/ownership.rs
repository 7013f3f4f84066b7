//! Reads which fields of an object the API server counts as ours. Server-side apply removes those that we no longer state.

use super::selector::Labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use serde_json::{Map, Value, json};

pub const FIELD_MANAGER: &str = "ociseed";

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.subresource.is_none()
}

fn owned_fields(live: &ObjectMeta) -> Value {
    fn join(all: &mut Value, more: &Value) {
        for (key, below) in more.as_object().into_iter().flatten() {
            if let Some(all) = all.as_object_mut() {
                join(all.entry(key).or_insert(json!({})), below);
            }
        }
    }
    let (mut all, ours) = (json!({}), live.managed_fields.iter().flatten().filter(|entry| is_ours(entry)));
    ours.filter_map(|entry| entry.fields_v1.as_ref()).for_each(|fields| join(&mut all, &fields.0));
    all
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
    let entries = Vec::from_iter(entries.iter().filter(|entry| !is_ours(entry)).chain([&applied]));
    Some(json!({"metadata": {"resourceVersion": live.resource_version, "managedFields": entries}}))
}

/// The merge patch that gives `live` the labels and annotations of `wanted`, and takes away our others. `None` if
/// it has just those.
pub fn patch_to_relabel(wanted: &ObjectMeta, live: &ObjectMeta) -> Option<Value> {
    let owned = owned_fields(live);
    let changes = |field: &str, wanted: &Option<Labels>, live: &Option<Labels>| {
        let (wanted, live) = (wanted.clone().unwrap_or_default(), live.clone().unwrap_or_default());
        let is_dropped =
            |key: &&String| !wanted.contains_key(*key) && owned["f:metadata"][field].get(format!("f:{key}")).is_some();
        let dropped = live.keys().filter(is_dropped).map(|key| (key.clone(), Value::Null));
        let stated = wanted.iter().filter(|(key, value)| live.get(*key) != Some(value));
        Map::from_iter(dropped.chain(stated.map(|(key, value)| (key.clone(), json!(value)))))
    };
    let labels = changes("f:labels", &wanted.labels, &live.labels);
    let annotations = changes("f:annotations", &wanted.annotations, &live.annotations);
    (!labels.is_empty() || !annotations.is_empty())
        .then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
}
