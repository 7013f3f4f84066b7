//! Merges a `HelmRelease`'s values in Flux's order. helm's own `--set` would beat every file, and so cannot stand in for `targetPath`.

use crate::yaml::merge;
use serde_json::{Value, json};

/// Helm takes no higher index of a list, and no longer path.
const MOST_INDEX: usize = 65_536;
const MOST_STEPS: usize = 30;

pub struct Merger {
    merged: Value,
    inline: Value,
}

/// How the value for a `targetPath` is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    AsHelmSetDoes,
    Literally,
}

#[derive(Clone)]
enum Step {
    Key(String),
    Index(usize),
}

impl Merger {
    pub fn new(inline: &Value) -> Self {
        Self { merged: json!({}), inline: if inline.is_object() { inline.clone() } else { json!({}) } }
    }

    pub fn add(&mut self, values: &Value) {
        if values.is_object() {
            merge(&mut self.merged, values);
        }
    }

    /// `None` if helm could not parse it.
    pub fn set(&mut self, path: &str, value: &str, reading: Reading) -> Option<()> {
        let is_quoted = ['\'', '"'].iter().any(|quote| value.starts_with(*quote) && value.ends_with(*quote));
        let settings = match reading {
            Reading::Literally => vec![(parse_path(path)?, value.into())],
            _ if is_quoted => {
                parse_settings(&format!("{path}={}", value.trim_matches(['\'', '"'])), |text| text.into())?
            }
            _ => parse_settings(&format!("{path}={value}"), typed)?,
        };
        let earlier = self.merged.clone();
        merge(&mut self.merged, &self.inline);
        for (steps, value) in settings {
            if is_shared(&earlier, &self.inline, &steps) {
                put(&mut self.inline, &steps, value.clone());
            }
            put(&mut self.merged, &steps, value);
        }
        Some(())
    }

    /// The inline values are merged once more at the end.
    pub fn finish(mut self) -> Value {
        merge(&mut self.merged, &self.inline);
        self.merged
    }
}

/// Flux's merge copies no mapping or list that only the inline values have. Setting a path in there so changes those values too,
/// and only then does `targetPath` beat them.
fn is_shared(mut earlier: &Value, mut inline: &Value, steps: &[Step]) -> bool {
    for step in &steps[..steps.len().saturating_sub(1)] {
        let Step::Key(key) = step else { return false };
        earlier = &earlier[key];
        inline = &inline[key];
        if !inline.is_object() {
            return inline.is_array();
        }
        if !earlier.is_object() {
            return true;
        }
    }
    false
}

fn put(mut place: &mut Value, steps: &[Step], value: Value) {
    for step in steps {
        match step {
            Step::Key(key) => {
                if !place.is_object() {
                    *place = json!({});
                }
                place = &mut place[key];
            }
            Step::Index(index) => {
                let mut list = place.as_array_mut().map(std::mem::take).unwrap_or_default();
                list.resize(list.len().max(index + 1), Value::Null);
                *place = list.into();
                place = &mut place[index];
            }
        }
    }
    *place = value;
}

/// `a.b=1,c[0]={x,y}`. `read` gives the value of a text.
fn parse_settings(mut rest: &str, read: fn(&str) -> Value) -> Option<Vec<(Vec<Step>, Value)>> {
    let mut settings = Vec::new();
    while !rest.is_empty() {
        let (path, after) = split_unescaped(rest, '=');
        let after = after?;
        if split_unescaped(path, ',').1.is_some() {
            return None;
        }
        let value;
        if let Some(inside) = after.strip_prefix('{') {
            let (list, after_the_list) = split_unescaped(inside, '}');
            value = all_between(list, ',').into_iter().map(|item| read(&unescaped(item))).collect();
            rest = after_the_list?.trim_start_matches(',');
        } else {
            let (written, next) = split_unescaped(after, ',');
            value = read(&unescaped(written));
            rest = next.unwrap_or_default();
        }
        settings.push((parse_path(path)?, value));
    }
    Some(settings)
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    for part in all_between(path, '.') {
        let pieces = all_between(part, '[');
        let (key, indexes) = pieces.split_first()?;
        steps.push(Step::Key(unescaped(key)));
        for index in indexes {
            steps.push(Step::Index(index.strip_suffix(']')?.parse().ok().filter(|index| *index <= MOST_INDEX)?));
        }
    }
    if steps.len() <= MOST_STEPS { Some(steps) } else { None }
}

fn typed(text: &str) -> Value {
    match text.to_ascii_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        "0" => 0.into(),
        _ if text.starts_with('0') => text.into(),
        _ => text.parse::<i64>().map_or(text.into(), Value::from),
    }
}

/// At the first `separator` that has no backslash before it.
fn split_unescaped(text: &str, separator: char) -> (&str, Option<&str>) {
    let mut characters = text.char_indices();
    while let Some((position, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == separator {
            return (&text[..position], Some(&text[position + 1..]));
        }
    }
    (text, None)
}

fn all_between(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut rest = Some(text);
    while let Some(text) = rest {
        let (part, after) = split_unescaped(text, separator);
        parts.push(part);
        rest = after;
    }
    parts
}

fn unescaped(text: &str) -> String {
    let mut result = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        result.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_setting(inline: Value, earlier: Value, path: &str, value: &str, reading: Reading) -> Value {
        let mut merger = Merger::new(&inline);
        merger.add(&earlier);
        merger.set(path, value, reading).unwrap();
        merger.finish()
    }

    #[test]
    fn a_value_is_read_as_helm_reads_it() {
        for (path, value, reading, expected) in [
            ("tag", "\"2\"", Reading::AsHelmSetDoes, json!({"tag": "2"})),
            ("tag", "2", Reading::AsHelmSetDoes, json!({"tag": 2})),
            ("tag", "4.0,extra=5.0", Reading::AsHelmSetDoes, json!({"tag": "4.0", "extra": "5.0"})),
            (r"a\.b.c[1].d", r"{x,y\,z}", Reading::AsHelmSetDoes, json!({"a.b": {"c": [null, {"d": ["x", "y,z"]}]}})),
            ("tag", "{a,b}", Reading::Literally, json!({"tag": "{a,b}"})),
        ] {
            assert_eq!(after_setting(json!({}), json!({}), path, value, reading), expected);
        }
        assert!(Merger::new(&json!({})).set("tag", "a,b", Reading::AsHelmSetDoes).is_none());
    }

    #[test]
    fn a_target_path_beats_an_inline_value_only_in_a_mapping_that_no_earlier_entry_has() {
        let tag = |inline, earlier, path| after_setting(inline, earlier, path, "set", Reading::AsHelmSetDoes);
        let nested = json!({"image": {"tag": "inline"}});
        assert_eq!(tag(json!({"tag": "inline"}), json!({}), "tag")["tag"], "inline");
        assert_eq!(tag(nested.clone(), json!({}), "image.tag")["image"]["tag"], "set");
        assert_eq!(tag(nested, json!({"image": {"name": "a"}}), "image.tag")["image"]["tag"], "inline");
    }
}
