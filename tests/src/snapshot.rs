//! Holds public output against the files in `snapshots/`. A field may be added to one, and never taken from it.

use crate::tools::repository;
use serde_json::Value;
use std::collections::BTreeSet;

/// The path and type of every field.
#[track_caller]
pub fn assert_shape(name: &str, json: &Value) {
    let mut fields = BTreeSet::new();
    add_fields(&mut fields, "", json);
    assert_text(name, &fields.into_iter().collect::<String>());
}

#[track_caller]
pub fn assert_text(name: &str, actual: &str) {
    let path = repository().join("tests/snapshots").join(name);
    if std::env::var_os("WRITE_SNAPSHOTS").is_some() {
        assert!(!crate::suite::is_ci(), "WRITE_SNAPSHOTS is set in CI, where it would make every snapshot pass");
        std::fs::write(&path, actual).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(
        actual == expected,
        "{} is out of date; if nothing is lost, run again with WRITE_SNAPSHOTS=1:\n{actual}",
        path.display()
    );
}

fn add_fields(fields: &mut BTreeSet<String>, path: &str, value: &Value) {
    let kind = match value {
        Value::Object(members) => {
            return members.iter().for_each(|(key, member)| add_fields(fields, &format!("{path}.{key}"), member));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| add_fields(fields, &format!("{path}[]"), item));
            "list"
        }
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    fields.insert(format!("{path}: {kind}\n"));
}
