//! The objects that have been read so far, for those that refer to one another by name.

use crate::manifests::find::object_label;
use crate::manifests::yaml::text;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use std::collections::BTreeMap;

/// By kind and name, each with the number of the text that it is in.
#[derive(Default)]
pub struct Objects {
    all: BTreeMap<(String, String), Vec<(usize, Value)>>,
    /// The text whose own objects come first. A repository may have one of a name for each of its clusters.
    pub near: usize,
}

impl Objects {
    pub fn add(&mut self, text_number: usize, object: &Value) {
        if let Some(name) = object["metadata"]["name"].as_str() {
            self.all.entry((text(&object["kind"]), name.into())).or_default().push((text_number, object.clone()));
        }
    }

    /// The nearest first.
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        let mut all = Vec::from_iter(self.all.iter().filter(|((own, _), _)| own == kind).flat_map(|(_, own)| own));
        all.sort_by_key(|(number, _)| number.abs_diff(self.near));
        all.into_iter().map(|(_, object)| object)
    }

    /// What `reference` of `user` names. A namespace is often set only later, so one that fits is preferred and not demanded.
    pub fn find(&self, kind: &str, reference: &Value, user: &Value) -> Option<&Value> {
        let namespace = reference["namespace"].as_str().or(user["metadata"]["namespace"].as_str());
        let rank = |(number, object): &&(usize, Value)| {
            (object["metadata"]["namespace"].as_str() != namespace, number.abs_diff(self.near))
        };
        Some(&self.all.get(&(kind.into(), text(&reference["name"])))?.iter().min_by_key(rank)?.1)
    }
}

pub fn label_of(object: &Value) -> String {
    object_label(&text(&object["kind"]), object["metadata"]["namespace"].as_str(), &text(&object["metadata"]["name"]))
}

/// The keys of a ConfigMap or a Secret. `None` if it is encrypted.
pub fn data_of(object: &Value) -> Option<BTreeMap<String, String>> {
    let entries = |key| object[key].as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)));
    let decoded = |(key, value): (String, String)| match object["kind"] == "Secret" {
        true => Some((key, String::from_utf8(BASE64_STANDARD.decode(value.replace('\n', "")).ok()?).ok()?)),
        false => Some((key, value)),
    };
    object["sops"].is_null().then(|| entries("data").filter_map(decoded).chain(entries("stringData")).collect())
}
