//! Compares an object as we state it with the one that the API server has stored.

use super::quantity::thousandths;
use serde_json::Value;

/// Whether `live` has all that `wanted` states. The API server adds defaults, leaves out what is empty, and rewrites
/// quantities. Admission may add items to a list of objects.
pub fn is_subset(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_subset(value, &live[key])),
        (Value::Array(items), Value::Array(live)) if items.first().is_some_and(Value::is_object) => {
            items.iter().all(|item| live.iter().any(|other| is_subset(item, other)))
        }
        (Value::Array(items), Value::Null) => items.is_empty(),
        (Value::String(text), Value::Null) => text.is_empty(),
        (Value::Bool(false), Value::Null) => true,
        (Value::String(one), Value::String(other)) => {
            one == other || thousandths(one).is_some_and(|amount| thousandths(other) == Some(amount))
        }
        _ => wanted == live,
    }
}

#[cfg(test)]
mod tests {
    use super::is_subset;
    use serde_json::json;

    #[test]
    fn only_what_we_state_counts() {
        for (wanted, live, expected) in [
            (json!({"a": 1}), json!({"a": 1, "b": 2}), true),
            (json!({"a": "", "b": false, "c": {}}), json!({}), true),
            (json!({"memory": "1024Mi"}), json!({"memory": "1Gi"}), true),
            (json!([{"name": "a"}]), json!([{"name": "b"}, {"name": "a", "more": 1}]), true),
            (json!({"replicas": 2}), json!({"replicas": 0}), false),
            (json!(["serve"]), json!(["serve", "--quiet"]), false),
            (json!({"labels": {"a": "b"}}), json!({}), false),
        ] {
            assert_eq!(is_subset(&wanted, &live), expected, "{wanted} in {live}");
        }
    }
}
