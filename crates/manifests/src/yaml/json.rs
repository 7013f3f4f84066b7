//! A document as Kubernetes would store it.

use super::{Allowance, Node, documents};
use crate::input::read_within;
use crate::limits;
use granit_parser::ScalarStyle;
use serde_json::{Number, Value};
use std::fs::File;
use std::path::Path;

/// kubectl and helm read YAML 1.1, in which `yes` and `off` are booleans.
pub fn to_json(node: &Node) -> Value {
    match node {
        Node::List(items) => items.iter().map(to_json).collect(),
        Node::Map(entries) => entries.iter().map(|(key, value)| (key.value().to_owned(), to_json(value))).collect(),
        Node::Text(text) if text.scalar.style != ScalarStyle::Plain => text.value().into(),
        Node::Text(text) => match text.value().to_ascii_lowercase().as_str() {
            "" => Value::Null,
            "true" | "yes" | "on" | "y" => true.into(),
            "false" | "no" | "off" | "n" => false.into(),
            other => other.parse::<Number>().map_or(text.value().into(), Value::Number),
        },
    }
}

/// The first document of a small file, if that can be read.
pub fn file(path: &Path) -> Option<Value> {
    let bytes = read_within(File::open(path).ok()?, limits::BYTES).ok()?;
    first_document(&bytes)
}

/// Null for a text that has no document, and `None` for one that is not YAML.
pub fn first_document(bytes: &[u8]) -> Option<Value> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let mut first = None;
    let outcome = documents(&text, 0, &mut Allowance::default(), &mut |document, _| {
        first.get_or_insert_with(|| to_json(&document));
        Ok(())
    });
    outcome.ok()?;
    Some(first.unwrap_or_default())
}

/// The same, with an empty mapping for an empty text.
pub fn values(bytes: &[u8]) -> Option<Value> {
    first_document(bytes).map(|document| if document.is_null() { Value::Object(Default::default()) } else { document })
}

/// A string as it is, and a number as it would be written. A null is empty.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Empty for anything but a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Lays `winner` over `base` as Helm does with values: mappings are merged, and all else is replaced.
pub fn merge(base: &mut Value, winner: &Value) {
    let (Some(fields), Some(changes)) = (base.as_object_mut(), winner.as_object()) else {
        *base = winner.clone();
        return;
    };
    for (key, change) in changes {
        merge(fields.entry(key).or_insert(Value::Null), change);
    }
}
