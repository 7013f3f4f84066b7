//! Where in a document the search is, and what that says about the strings there.

use super::key::{Hint, Key};
use crate::yaml::Node;
use std::sync::Arc;

/// A list's item with one of these beside its `image` is a container, whatever the list is called.
const CONTAINER_FIELDS: [&str; 8] =
    ["imagePullPolicy", "command", "args", "script", "env", "volumeMounts", "securityContext", "resources"];
/// The `image` of such a kind is usually a disk's.
const MACHINES: [&str; 4] = ["Machine", "Instance", "NodePool", "Disk"];
/// The endings of kinds that speak of images, and run none.
const RULE_KINDS: [&str; 6] =
    ["ImagePolicy", "ImageRepository", "AdmissionPolicy", "MirrorSet", "ContentSourcePolicy", "ConstraintTemplate"];
/// The endings of keys that hold a chart's values.
const VALUES: [&str; 7] =
    ["values", "Values", "valuesObject", "valuesContent", "valuesInline", "values.yaml", "values.yml"];

#[derive(Clone, Default)]
pub struct Place {
    pub hint: Hint,
    /// What gives the hint, such as `the flag --image`.
    pub label: Arc<str>,
    pub object: Option<Arc<str>>,
    /// Why nothing here counts, however it looks.
    pub doubt: Option<&'static str>,
    pub is_list_item: bool,
    pub is_other_package: bool,
    /// What is there must not be printed on a mere guess.
    pub is_secret: bool,
    /// A chart's templates will read it, and may add to it.
    pub is_values: bool,
    /// It is the list in which kustomize is told to replace images.
    pub is_override: bool,
    pub depth: usize,
    /// How many strings this is inside.
    pub nesting: usize,
    /// Of the object, and of the field that this is the value of.
    kind: Arc<str>,
    key: Arc<str>,
    is_in_containers: bool,
    is_machine: bool,
    in_spec: bool,
}

impl Place {
    /// Takes note if `map` is a Kubernetes object, or an item of a `List`.
    pub fn within(&self, map: &Node) -> Self {
        let (Some(kind), Some(metadata)) = (map.value_of("kind"), map.get("metadata")) else { return self.clone() };
        if self.object.is_some() && !self.kind.ends_with("List") {
            return self.clone();
        }
        let name = metadata.value_of("name").or(metadata.value_of("generateName")).unwrap_or_default();
        let is_rule = RULE_KINDS.iter().any(|own| kind.ends_with(own))
            || map.value_of("apiVersion").is_some_and(|own| own.starts_with("constraints."));
        let doubt = (kind == "CustomResourceDefinition").then_some("it is in a schema").or(is_rule.then_some(TALK));
        Self {
            object: Some(object_label(kind, metadata.value_of("namespace"), name).into()),
            kind: kind.into(),
            doubt: self.doubt.or(doubt),
            is_secret: kind == "Secret",
            is_machine: MACHINES.iter().any(|machine| kind.contains(machine)),
            ..self.clone()
        }
    }

    /// Whether the runtime gets the `image` of `map` just as it is written.
    pub fn is_container(&self, map: &Node) -> bool {
        match self.is_list_item {
            true => self.is_in_containers || (!self.is_values && has_container_fields(map)),
            false => self.is_in_containers && !self.is_values,
        }
    }

    /// The place of the value of `key` in `map`, or `None` if no image that is needed can be there.
    pub fn below(&self, key: &str, map: &Node) -> Option<Self> {
        let words = Key::of(key);
        let is_record = key == "managedFields" || key == "status" && map.get("kind").is_some();
        // A label's value cannot hold a name with a path or a tag.
        if is_record || key == "labels" || key == "matchLabels" || key == "nodeSelector" || key == "podLabels" {
            return None;
        }
        let hint = match key {
            "image" if self.is_machine && !self.is_in_containers => Hint::Near,
            "image" if self.is_container(map) => Hint::Container,
            "image" if self.in_spec || has_container_fields(map) => Hint::Plain,
            // An image volume.
            "reference" if *self.key == *"image" => Hint::Container,
            _ if !key.contains(char::is_lowercase) => words.hint_as_setting(),
            _ => words.hint(),
        };
        let holds_values = VALUES.iter().any(|own| key.ends_with(own))
            || (*self.key == *"helm" && key == "parameters")
            || (*self.kind == *"HelmChart" && key == "set");
        Some(Self {
            key: key.into(),
            is_in_containers: words.ends_with(&["containers", "container"]),
            is_values: self.is_values || holds_values,
            is_override: key == "images" && (*self.key == *"kustomize" || *self.kind == *"Kustomization"),
            in_spec: self.in_spec || key == "spec",
            ..self.keyed(&words, hint, || format!("the field {key}"))
        })
    }

    /// The place of the value of a flag or a variable.
    pub fn setting(&self, name: &str) -> Self {
        let words = Key::of(name);
        let kind = if name.starts_with('-') { "flag" } else { "setting" };
        self.keyed(&words, words.hint_as_setting(), || format!("the {kind} {name}"))
    }

    fn keyed(&self, key: &Key, hint: Hint, label: impl FnOnce() -> String) -> Self {
        let inherited = if self.hint >= Hint::Named { Hint::Near } else { Hint::None };
        Self {
            hint: hint.max(inherited),
            label: if hint > Hint::None { label().into() } else { self.label.clone() },
            doubt: self.doubt.or(key.is_talk().then_some(TALK)),
            is_list_item: false,
            is_other_package: key.is_about_other_packages(),
            is_in_containers: false,
            is_override: false,
            depth: self.depth + 1,
            ..self.clone()
        }
    }

    pub fn doubted(&self, reason: &'static str) -> Self {
        Self { doubt: self.doubt.or(Some(reason)), ..self.clone() }
    }

    pub fn item(&self) -> Self {
        Self { is_list_item: true, depth: self.depth + 1, ..self.clone() }
    }

    /// The root of a document that is inside a string here.
    pub fn nested(&self) -> Self {
        Self { nesting: self.nesting + 1, hint: self.hint.min(Hint::Named), in_spec: false, ..self.clone() }
    }
}

const TALK: &str = "it is in a description, an example or a rule";

fn has_container_fields(map: &Node) -> bool {
    CONTAINER_FIELDS.iter().any(|field| map.get(field).is_some())
}

/// Such as `Deployment web/app`.
pub fn object_label(kind: &str, namespace: Option<&str>, name: &str) -> String {
    format!("{kind} {}{name}", namespace.map(|own| format!("{own}/")).unwrap_or_default()).trim_end().into()
}
