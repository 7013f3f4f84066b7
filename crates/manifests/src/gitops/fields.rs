//! Finds the fields of an object that we know nothing about. Any of those might change an image.

use serde_json::Value;

/// One mapping of an object. The names in each list are parted by spaces.
pub struct Mapping {
    /// Where it is. A list on the way stands for each of its items.
    pub path: &'static str,
    pub followed: &'static str,
    /// These cannot bring in another image. Some can take one away, and then we carry more than is needed.
    pub harmless: &'static str,
}

/// The paths of the fields of `value` that its `table` lacks. A field with no value counts as absent.
pub fn unknown(value: &Value, table: &[Mapping]) -> Vec<String> {
    let mut paths = Vec::new();
    for Mapping { path, followed, harmless } in table {
        let is_known =
            |key: &str| followed.split_whitespace().chain(harmless.split_whitespace()).any(|name| name == key);
        for mapping in at(value, path) {
            for (key, field) in mapping.as_object().into_iter().flatten() {
                if !field.is_null() && !is_known(key) {
                    paths.push(if path.is_empty() { key.clone() } else { format!("{path}.{key}") });
                }
            }
        }
    }
    paths
}

fn at<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    let mut found = vec![value];
    for key in path.split('.').filter(|key| !key.is_empty()) {
        let below = found.iter().filter_map(|mapping| mapping.get(key));
        found = below.flat_map(|field| field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice)).collect();
    }
    found
}
