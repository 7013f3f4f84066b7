//! What a controller writes into a kustomization before it builds it.

use crate::yaml::items;
use serde_json::{Map, Value};

/// A controller adds to these.
const LISTS: [&str; 4] = ["patches", "components", "patchesStrategicMerge", "patchesJson6902"];

/// A controller sets these. They change no image, but they say which objects a release finds, and what it is called.
const SETTINGS: [&str; 3] = ["namespace", "namePrefix", "nameSuffix"];

#[derive(Clone, Debug, Default)]
pub struct Edits {
    fields: Map<String, Value>,
    image_rule: ImageRule,
}

/// What becomes of an entry of `images` that the kustomization has for the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ImageRule {
    /// It keeps its new name or its version, where Flux gives none.
    #[default]
    Merge,
    /// As `kustomize edit set image` does for Argo CD.
    Replace,
}

impl Edits {
    /// `fields` have the names that a kustomization gives them. Any others are passed over.
    pub fn of(fields: &Value, image_rule: ImageRule) -> Self {
        let mut kept = Map::new();
        for key in LISTS.into_iter().chain(["images"]).filter(|key| !items(&fields[key]).is_empty()) {
            kept.insert(key.into(), fields[key].clone());
        }
        for key in SETTINGS.into_iter().filter(|key| fields[key].as_str().is_some_and(|text| !text.is_empty())) {
            kept.insert(key.into(), fields[key].clone());
        }
        Self { fields: kept, image_rule }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// `kustomization` must be a mapping.
    pub fn apply_to(&self, kustomization: &mut Value) {
        for (key, value) in &self.fields {
            let mut list = items(&kustomization[key]).to_vec();
            kustomization[key] = if key == "images" {
                for image in items(value) {
                    self.set_image(&mut list, image);
                }
                list.into()
            } else if value.is_array() {
                list.extend_from_slice(items(value));
                list.into()
            } else {
                value.clone()
            };
        }
    }

    fn set_image(&self, images: &mut Vec<Value>, new: &Value) {
        let Some(old) = images.iter_mut().find(|old| old.is_object() && old["name"] == new["name"]) else {
            return images.push(new.clone());
        };
        if self.image_rule == ImageRule::Replace {
            *old = new.clone();
            return;
        }
        if !new["newName"].is_null() {
            old["newName"] = new["newName"].clone();
        }
        if !new["newTag"].is_null() || !new["digest"].is_null() {
            old["newTag"] = new["newTag"].clone();
            old["digest"] = new["digest"].clone();
        }
    }
}
