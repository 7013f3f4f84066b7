//! The objects that have been read so far, for those that refer to one another by name.

use crate::find::object_label;
use crate::yaml::text;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// How SOPS begins each value that it has encrypted.
pub const ENCRYPTED: &str = "ENC[AES256_GCM,";

/// How a text was reached. A repository may have an object of one name for each of its clusters, and the nearest is meant.
#[derive(Clone, PartialEq, Eq)]
pub struct Lineage {
    /// The number of the PATH that it began in.
    pub checkout: usize,
    /// The folder that it began in.
    pub start: PathBuf,
    /// The parts of the path that it began at, and then the number of each text on the way from there.
    steps: Vec<OsString>,
}

impl Lineage {
    pub fn of_path(checkout: usize, path: &Path) -> Self {
        let start = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        Self { checkout, start: start.into(), steps: path.iter().map(OsString::from).collect() }
    }

    /// That of a text which an object in this one has installed.
    pub fn then(&self, text_number: usize) -> Self {
        let mut next = self.clone();
        next.steps.push(format!("/{text_number}").into());
        next
    }

    fn steps_in_common(&self, other: &Self) -> usize {
        self.steps.iter().zip(&other.steps).take_while(|(left, right)| left == right).count()
    }
}

/// By kind and name.
#[derive(Default)]
pub struct Objects(BTreeMap<(String, String), Vec<(Lineage, Value)>>);

pub enum Found<'a> {
    None,
    One(&'a Value),
    /// They are equally near, and say different things.
    Several,
}

impl Objects {
    pub fn add(&mut self, lineage: &Lineage, object: &Value) {
        if let Some(name) = object["metadata"]["name"].as_str() {
            self.0.entry((text(&object["kind"]), name.into())).or_default().push((lineage.clone(), object.clone()));
        }
    }

    /// The nearest first.
    pub fn of_kind(&self, kind: &str, near: &Lineage) -> Vec<&Value> {
        let named = self.0.range((kind.to_owned(), String::new())..).take_while(|((other, _), _)| other == kind);
        let mut all: Vec<_> = named.flat_map(|(_, objects)| objects).collect();
        all.sort_by_key(|(lineage, _)| std::cmp::Reverse(lineage.steps_in_common(near)));
        all.into_iter().map(|(_, object)| object).collect()
    }

    /// What `reference` of `user` names. A namespace is often set only when an object is applied, so one that is absent fits any.
    pub fn find(&self, kind: &str, reference: &Value, user: &Value, near: &Lineage) -> Found<'_> {
        let wanted = reference["namespace"].as_str().or(user["metadata"]["namespace"].as_str());
        let mut candidates = Vec::new();
        for (lineage, object) in self.0.get(&(kind.into(), text(&reference["name"]))).into_iter().flatten() {
            let namespace = object["metadata"]["namespace"].as_str();
            if namespace.is_none() || wanted.is_none() || namespace == wanted {
                let nearness = (lineage.steps_in_common(near), lineage == near, namespace == wanted);
                candidates.push((nearness, object));
            }
        }
        let Some(&(best, object)) = candidates.iter().max_by_key(|(nearness, _)| *nearness) else { return Found::None };
        if candidates.iter().any(|(nearness, other)| *nearness == best && !say_the_same(object, other)) {
            return Found::Several;
        }
        Found::One(object)
    }
}

fn say_the_same(left: &Value, right: &Value) -> bool {
    let without_timing = |object: &Value| {
        let mut spec = object["spec"].as_object().cloned().unwrap_or_default();
        spec.retain(|key, _| key != "interval" && key != "timeout");
        spec
    };
    data_of(left) == data_of(right) && without_timing(left) == without_timing(right)
}

pub fn label_of(object: &Value) -> String {
    object_label(&text(&object["kind"]), object["metadata"]["namespace"].as_str(), &text(&object["metadata"]["name"]))
}

/// The keys of a ConfigMap or a Secret. `None` if it is encrypted.
pub fn data_of(object: &Value) -> Option<BTreeMap<String, String>> {
    if !object["sops"].is_null() {
        return None;
    }
    let mut data = BTreeMap::new();
    for field in ["data", "stringData"] {
        for (key, value) in object[field].as_object().into_iter().flatten() {
            let mut value = text(value);
            if field == "data" && object["kind"] == "Secret" {
                let decoded = BASE64_STANDARD.decode(value.replace('\n', "")).unwrap_or(value.into_bytes());
                value = String::from_utf8_lossy(&decoded).into();
            }
            // kustomize makes a Secret of an encrypted file with no `sops` field of its own.
            if value.contains(ENCRYPTED) {
                return None;
            }
            data.insert(key.clone(), value);
        }
    }
    Some(data)
}

/// Those can be read even where the values are encrypted.
pub fn keys_of(object: &Value) -> Vec<String> {
    let fields = ["data", "stringData"].into_iter().filter_map(|field| object[field].as_object());
    fields.flat_map(|entries| entries.keys().cloned()).collect()
}
