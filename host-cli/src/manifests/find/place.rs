//! Where in a document the search is, and what that says about the strings there.

use super::key::{Hint, Key};
use crate::manifests::yaml::Node;
use std::rc::Rc;

/// A mapping with one of these beside its `image` is a container, whatever it is called.
const CONTAINER_FIELDS: [&str; 8] =
    ["imagePullPolicy", "command", "args", "script", "env", "volumeMounts", "securityContext", "resources"];
/// The `image` of such a kind is usually a disk's.
const MACHINES: [&str; 4] = ["Machine", "Instance", "NodePool", "Disk"];

#[derive(Clone, Default)]
pub struct Place {
    pub hint: Hint,
    /// What gives the hint, such as `the flag --image`.
    pub label: Rc<str>,
    pub object: Option<Rc<str>>,
    /// Why nothing here counts, however it looks.
    pub doubt: Option<&'static str>,
    pub is_list_item: bool,
    pub is_other_package: bool,
    /// What is there must not be printed on a mere guess.
    pub is_secret: bool,
    pub depth: usize,
    /// How many strings this is inside.
    pub nesting: usize,
    is_container: bool,
    is_machine: bool,
    in_spec: bool,
}

impl Place {
    /// Takes note if `map` is a Kubernetes object, or an item of a `List`.
    pub fn within(&self, map: &Node) -> Self {
        let (Some(kind), Some(metadata)) = (map.value_of("kind"), map.get("metadata")) else { return self.clone() };
        if self.object.as_deref().is_some_and(|outer| !outer.split(' ').next().unwrap_or(outer).ends_with("List")) {
            return self.clone();
        }
        let namespace = metadata.value_of("namespace").map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = metadata.value_of("name").or(metadata.value_of("generateName")).unwrap_or_default();
        Self {
            object: Some(format!("{kind} {namespace}{name}").trim_end().into()),
            doubt: self.doubt.or((kind == "CustomResourceDefinition").then_some("it is in a schema")),
            is_secret: kind == "Secret",
            is_machine: MACHINES.iter().any(|machine| kind.contains(machine)),
            ..self.clone()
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
        let is_container = || self.is_container || CONTAINER_FIELDS.iter().any(|field| map.get(field).is_some());
        let hint = match key {
            "image" if self.is_machine && !self.is_container => Hint::Near,
            "image" if is_container() => Hint::Container,
            "image" if self.in_spec => Hint::Plain,
            // An image volume.
            "reference" if self.hint >= Hint::Named => Hint::Plain,
            _ if !key.contains(char::is_lowercase) => words.hint_as_setting(),
            _ => words.hint(),
        };
        Some(Self {
            is_container: words.ends_with(&["containers", "container"]),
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
        let talk = key.is_talk().then_some("it is in a description, an example or a rule");
        Self {
            hint: hint.max(inherited),
            label: if hint > Hint::None { label().into() } else { self.label.clone() },
            doubt: self.doubt.or(talk),
            is_list_item: false,
            is_other_package: key.is_about_other_packages(),
            is_container: false,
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
