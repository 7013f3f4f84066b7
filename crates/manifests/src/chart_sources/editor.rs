//! Sets fields of an object in its text, and leaves every other byte as it is.

use super::Edit;
use crate::yaml::{Node, Text, to_json};
use serde_json::Value;

pub struct Editor<'a> {
    text: &'a str,
    pub edits: Vec<Edit>,
    /// Whether some field could not be set in place.
    pub is_blocked: bool,
}

impl<'a> Editor<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, edits: Vec::new(), is_blocked: false }
    }

    /// Gives `key` of `map` this value. A new key goes before the key `neighbour`. It writes JSON, which is YAML too.
    pub fn set(&mut self, map: &Node, neighbour: &str, key: &str, value: Value) {
        let entries = if let Node::Map(entries) = map { &entries[..] } else { &[] };
        let entry = |name: &str| entries.iter().find(|(key, _)| key.value() == name);
        let edit = match entry(key) {
            Some((_, old)) if to_json(old) == value => return,
            Some((_, old)) => old.text().and_then(|old| replacement(old, &value)),
            None => entry(neighbour).and_then(|(next, _)| self.insertion(next, key, &value)),
        };
        self.is_blocked |= edit.is_none();
        self.edits.extend(edit);
    }

    fn insertion(&self, next: &Text, key: &str, value: &Value) -> Option<Edit> {
        if !stands_alone(next) {
            return None;
        }
        if next.scalar.is_in_flow {
            return Some((next.site, next.site, format!("\"{key}\": {value}, ")));
        }
        let column = self.text[..next.site].chars().rev().take_while(|c| !['\n', '\r'].contains(c)).count();
        let line_end = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        Some((next.site, next.site, format!("{key}: {value}{line_end}{}", " ".repeat(column))))
    }
}

fn replacement(old: &Text, value: &Value) -> Option<Edit> {
    let written = old.scalar.written;
    if stands_alone(old) && !written.contains('\n') {
        Some((old.site, old.site + written.len(), value.to_string()))
    } else {
        None
    }
}

/// It has no alias, and is written as it reads.
fn stands_alone(text: &Text) -> bool {
    text.scalar.uses.get() == 1 && !text.value().is_empty() && text.scalar.written.contains(text.value())
}
