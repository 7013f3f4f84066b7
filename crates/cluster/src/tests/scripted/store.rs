//! The scripted cluster's objects, and the history that watches read.

use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Store {
    /// By resource, namespace and name.
    objects: BTreeMap<(String, String, String), Arc<Value>>,
    /// Each change's resource, type and object. An object's version is its place in here, from 1.
    pub history: Vec<(String, &'static str, Arc<Value>)>,
    changes: watch::Sender<()>,
    /// The last byte of the address that the next Service gets.
    pub service_number: u8,
    /// How many pods the seed's namespace may have.
    pub pod_quota: Option<usize>,
}

pub const OVER_QUOTA: &str = "pods is forbidden: exceeded quota: pods";

/// `path` has keys and indexes, with spaces between them.
pub fn text<'a>(object: &'a Value, path: &str) -> &'a str {
    let step = |value: &'a Value, key: &str| key.parse::<usize>().map_or_else(|_| &value[key], |index| &value[index]);
    path.split(' ').fold(object, step).as_str().unwrap_or_default()
}

fn key(resource: &str, object: &Value) -> (String, String, String) {
    (resource.into(), text(object, "metadata namespace").into(), text(object, "metadata name").into())
}

impl Store {
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Has the controllers look again.
    pub fn touch(&self) {
        self.changes.send_replace(());
    }

    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.objects.get(&(resource.into(), namespace.into(), name.into())).cloned()
    }

    pub fn all(&self, resource: &str) -> Vec<Arc<Value>> {
        self.objects.iter().filter(|((kind, ..), _)| kind == resource).map(|(_, object)| object.clone()).collect()
    }

    /// No controller looks at any other object, which is only there to be listed.
    pub fn in_the_seeds_namespace(&self, resource: &str) -> Vec<Arc<Value>> {
        let mut objects = self.all(resource);
        objects.retain(|object| text(object, "metadata namespace") == "site");
        objects
    }

    pub fn seed_pods(&self) -> Vec<Arc<Value>> {
        self.in_the_seeds_namespace("pods")
    }

    pub fn set_pod_quota(&mut self, pods: Option<usize>) {
        self.pod_quota = pods;
        let quota = json!({"metadata": {"name": "pods", "namespace": "site"}, "spec": {"hard": {"pods": pods.unwrap_or(0).to_string()}}});
        if pods.is_some() {
            self.put("resourcequotas", quota);
        } else {
            self.remove("resourcequotas", &quota);
        }
    }

    pub fn is_quota_used_up(&self) -> bool {
        self.pod_quota.is_some_and(|quota| self.seed_pods().len() >= quota)
    }

    pub fn put(&mut self, resource: &str, mut object: Value) -> Arc<Value> {
        let (version, old) = (self.history.len() + 1, self.objects.get(&key(resource, &object)));
        let generation = old
            .and_then(|old| Some(old["metadata"]["generation"].as_u64()? + u64::from(old["spec"] != object["spec"])));
        object["metadata"]["generation"] = generation.unwrap_or(1).into();
        object["metadata"]["uid"] = old.map_or(json!(format!("uid-{version}")), |old| old["metadata"]["uid"].clone());
        object["metadata"]["resourceVersion"] = json!(old.map(|old| &old["metadata"]["resourceVersion"]));
        if let Some(same) = old.filter(|old| ***old == object) {
            return same.clone();
        }
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let object = Arc::new(object);
        self.history.push((resource.into(), if old.is_some() { "MODIFIED" } else { "ADDED" }, object.clone()));
        self.objects.insert(key(resource, &object), object.clone());
        self.changes.send_replace(());
        object
    }

    /// Changes a copy of `object`, and stores that.
    pub fn edit(&mut self, resource: &str, object: &Value, change: impl FnOnce(&mut Value)) {
        let mut object = object.clone();
        change(&mut object);
        self.put(resource, object);
    }

    /// A controller removes it once nothing holds it.
    pub fn terminate(&mut self, resource: &str, object: &Value) {
        self.edit(resource, object, |object| object["metadata"]["deletionTimestamp"] = "2000-01-01T00:00:00Z".into());
    }

    /// All that a run may have made, as `RESOURCE/NAME` with what it states. A pod stands as its component and node.
    pub fn contents(&self) -> BTreeMap<String, Value> {
        let made = self
            .objects
            .iter()
            .filter(|((resource, ..), _)| !["nodes", "namespaces", "events"].contains(&resource.as_str()));
        let entry = |((resource, _, name), object): (&(String, String, String), &Arc<Value>)| {
            if resource == "pods" {
                let name = format!(
                    "pods/{} on {}",
                    text(object, "metadata labels app.kubernetes.io/component"),
                    text(object, "spec nodeName")
                );
                return (name, object["metadata"]["labels"]["x"].clone());
            }
            let (metadata, mut spec) = (&object["metadata"], object["spec"].clone());
            spec.pointer_mut("/claimRef/uid").map(Value::take);
            // A claim that the StatefulSet has made again has other labels than ours, and is as good.
            let labels = if resource == "persistentvolumeclaims" {
                &metadata["labels"]["app.kubernetes.io/instance"]
            } else {
                &metadata["labels"]
            };
            (
                format!("{resource}/{name}"),
                json!([
                    labels,
                    metadata["annotations"],
                    spec,
                    object["data"].as_object().filter(|_| resource != "secrets")
                ]),
            )
        };
        made.map(entry).collect()
    }

    pub fn remove(&mut self, resource: &str, object: &Value) {
        if let Some(mut old) = self.objects.remove(&key(resource, object)).map(Arc::unwrap_or_clone) {
            old["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
            self.history.push((resource.into(), "DELETED", old.into()));
            self.changes.send_replace(());
        }
    }
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True" && !is_terminating(pod)
}
