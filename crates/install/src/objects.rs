//! The objects of a release's manifests. No I/O.

use ociseed_base::Problem;
use ociseed_cluster::Lost;
use ociseed_manifests::yaml::{self, Allowance, Error};
use serde_json::Value;
use std::collections::BTreeSet;

/// Deleting one of these deletes data.
const WITH_DATA: [&str; 4] = ["PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition"];
const WITHOUT_A_NAMESPACE: [&str; 3] = ["PersistentVolume", "Namespace", "CustomResourceDefinition"];

pub struct Object {
    pub kind: String,
    /// The release's, unless it names another.
    pub namespace: String,
    pub name: String,
    pub json: Value,
}

/// `label` is for the error, and `namespace` is the release's.
pub fn all_in(label: &str, text: &str, namespace: &str) -> Result<Vec<Object>, Problem> {
    let mut documents = Vec::new();
    let outcome = yaml::documents(text, 0, &mut Allowance::default(), &mut |document, _| {
        documents.push(yaml::to_json(&document));
        Ok(())
    });
    if let Err(Error::Syntax { message, .. } | Error::Limit { message, .. }) = outcome {
        return Err(Problem::new(format!("the manifests of {label} cannot be read: {message}")));
    }
    let mut objects = Vec::new();
    for document in documents {
        add(document, namespace, &mut objects);
    }
    Ok(objects)
}

fn add(json: Value, namespace: &str, objects: &mut Vec<Object>) {
    let kind = yaml::text(&json["kind"]);
    if kind.ends_with("List") && json["items"].is_array() {
        for item in yaml::items(&json["items"]) {
            add(item.clone(), namespace, objects);
        }
    } else if !kind.is_empty() {
        let stated = yaml::text(&json["metadata"]["namespace"]);
        let namespace = if stated.is_empty() { namespace.into() } else { stated };
        objects.push(Object { kind, namespace, name: yaml::text(&json["metadata"]["name"]), json });
    }
}

impl Object {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.json["metadata"]["annotations"][key].as_str()
    }

    pub fn is_hook(&self) -> bool {
        self.annotation("helm.sh/hook").is_some()
    }

    /// Such as `Deployment shop/web`.
    pub fn label(&self) -> String {
        if WITHOUT_A_NAMESPACE.contains(&self.kind.as_str()) {
            return format!("{} {}", self.kind, self.name);
        }
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// The objects with data that Helm deletes when a release goes from the `old` objects to the `new`.
pub fn lost_data(old: &[Object], new: &[Object]) -> BTreeSet<Lost> {
    // A hook is no part of the release.
    let staying: BTreeSet<String> = new.iter().filter(|object| !object.is_hook()).map(Object::label).collect();
    let mut lost = BTreeSet::new();
    for object in old {
        let is_kept = object.annotation("helm.sh/resource-policy").is_some_and(|policy| policy.trim() == "keep");
        if WITH_DATA.contains(&object.kind.as_str()) && !is_kept && !staying.contains(&object.label()) {
            lost.insert(Lost::Object(format!("the {}", object.label())));
        }
    }
    lost
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_helm_would_delete_with_its_data_is_lost() {
        let old = "
{kind: PersistentVolumeClaim, metadata: {name: goes}}
---
{kind: PersistentVolumeClaim, metadata: {name: stays, namespace: shop}}
---
{kind: PersistentVolumeClaim, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}
---
{kind: List, items: [{kind: Namespace, metadata: {name: hook}}, {kind: ConfigMap, metadata: {name: harmless}}]}
";
        let new = "
{kind: PersistentVolumeClaim, metadata: {name: stays}}
---
{kind: Namespace, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}
";
        let lost = lost_data(&all_in("", old, "shop").unwrap(), &all_in("", new, "shop").unwrap());
        let expected = ["the Namespace hook", "the PersistentVolumeClaim shop/goes"];
        assert_eq!(lost, expected.map(|name| Lost::Object(name.into())).into());
    }
}
