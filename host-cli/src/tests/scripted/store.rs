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
}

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
        self.objects.iter().filter(|((own, ..), _)| own == resource).map(|(_, object)| object.clone()).collect()
    }

    /// Of everything in a namespace. A pod stands as its component, since its name is random.
    pub fn names(&self) -> Vec<String> {
        let namespaced = self.objects.iter().filter(|((_, namespace, _), _)| !namespace.is_empty());
        let name = |((resource, _, name), object): (&(String, String, String), &Arc<Value>)| match resource.as_str() {
            "pods" => format!("pods/{}", text(object, "metadata labels app.kubernetes.io/component")),
            _ => format!("{resource}/{name}"),
        };
        let mut names = Vec::from_iter(namespaced.map(name));
        names.sort();
        names
    }

    pub fn put(&mut self, resource: &str, mut object: Value) -> Arc<Value> {
        let (version, old) = (self.history.len() + 1, self.objects.get(&key(resource, &object)));
        if let Some(same) = old.filter(|old| ***old == object) {
            return same.clone();
        }
        object["metadata"]["uid"] = old.map_or(json!(format!("uid-{version}")), |old| old["metadata"]["uid"].clone());
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let object = Arc::new(object);
        self.history.push((resource.into(), if old.is_some() { "MODIFIED" } else { "ADDED" }, object.clone()));
        self.objects.insert(key(resource, &object), object.clone());
        self.changes.send_replace(());
        object
    }

    pub fn remove(&mut self, resource: &str, object: &Value) {
        if let Some(mut old) = self.objects.remove(&key(resource, object)).map(Arc::unwrap_or_clone) {
            old["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
            self.history.push((resource.into(), "DELETED", old.into()));
            self.changes.send_replace(());
        }
    }
}
