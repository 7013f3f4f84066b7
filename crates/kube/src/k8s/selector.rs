//! Label selectors in kubectl's syntax, in the form that a node affinity takes.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut is_in_set = false;
        let terms = text.split(|c| {
            is_in_set = (is_in_set || c == '(') && c != ')';
            c == ',' && !is_in_set
        });
        let requirement = |term| {
            requirement(term).ok_or(format!("'{term}' is not like KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY or !KEY"))
        };
        terms.map(requirement).collect::<Result<_, _>>().map(Self)
    }

    /// From a LabelSelector, which the API server has validated.
    pub fn from_json(json: &serde_json::Value) -> Self {
        let exact = Labels::deserialize(&json["matchLabels"]).unwrap_or_default().into_iter();
        let exact = exact.map(|(key, value)| Requirement { key, operator: Operator::In, values: vec![value] });
        Self(exact.chain(Vec::deserialize(&json["matchExpressions"]).unwrap_or_default()).collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, operator, values }| match (operator, labels.get(key)) {
            (Operator::In, value) => value.is_some_and(|value| values.contains(value)),
            (Operator::NotIn, value) => !value.is_some_and(|value| values.contains(value)),
            (Operator::Exists, value) => value.is_some(),
            (Operator::DoesNotExist, value) => value.is_none(),
        })
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
        }
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let term = term.trim();
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let (key, word) = head.trim().split_once(' ')?;
        let (_, operator) =
            [("in", Operator::In), ("notin", Operator::NotIn)].into_iter().find(|(name, _)| *name == word.trim())?;
        (key, operator, set.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (term, Operator::Exists, Vec::new())
    };
    let values: Vec<String> = values.iter().map(|value| value.trim().into()).collect();
    let is_valid = is_key(key.trim()) && values.iter().all(|value| is_value(value));
    is_valid.then(|| Requirement { key: key.trim().into(), operator, values })
}

/// Of a label or an annotation.
pub fn is_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
    !name.is_empty() && is_value(name) && prefix.len() <= 253 && prefix.split('.').all(is_dns_label)
}

/// Of a label.
pub fn is_value(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let has_plain_ends = text.is_empty() || (text.starts_with(is_plain) && text.ends_with(is_plain));
    text.len() <= 63 && has_plain_ends && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

pub fn is_dns_label(text: &str) -> bool {
    !text.is_empty() && is_value(text) && !text.contains(|c: char| c.is_ascii_uppercase() || "_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_do_for_kubectl() {
        let labels = Labels::from([("a.io/zone".into(), "x".into()), ("role".into(), String::new())]);
        for (text, expected) in [
            ("a.io/zone=x", true),
            ("a.io/zone == x, role", true),
            ("role=", true),
            ("a.io/zone!=x", false),
            ("other!=x", true),
            ("a.io/zone in (y, x),!other", true),
            ("a.io/zone notin (x,y)", false),
            ("!role", false),
        ] {
            assert_eq!(Selector::parse(text).unwrap().matches(&labels), expected, "{text}");
        }
        assert!(
            ["", "a=b,", "a b", "a in x", "a in (b", "a=b c", "=b"].iter().all(|bad| Selector::parse(bad).is_err())
        );
    }
}
