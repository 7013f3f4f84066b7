//! Flux's substitution of `${NAME}`, with the string functions of bash that it knows.

use crate::yaml;
use glob::Pattern;
use std::collections::{BTreeMap, BTreeSet};

/// As a label or an annotation with the value `disabled`, it spares an object.
const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";

/// Defaults within defaults.
const MOST_DEPTH: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Variables {
    /// The value of each, or why it cannot be seen.
    named: BTreeMap<String, Result<String, String>>,
    /// Why any other one may have a value too.
    others: Option<String>,
}

pub struct Substituted {
    pub text: String,
    /// Why the text may be wrong.
    pub unread: Vec<String>,
}

impl Variables {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.others.is_none()
    }

    pub fn set(&mut self, name: String, value: &str) {
        self.named.insert(name, Ok(value.replace('\n', "")));
    }

    pub fn hide(&mut self, name: String, why: String) {
        self.named.insert(name, Err(why));
    }

    /// For a source that may set any variable, and that wins over those before it.
    pub fn hide_all(&mut self, why: String) {
        self.others = Some(why);
        self.named.retain(|_, value| value.is_err());
    }

    pub fn substitute(&self, text: &str) -> Substituted {
        let mut run = Run { variables: self, hidden: BTreeMap::new() };
        let mut documents = Vec::new();
        for document in text.split("\n---") {
            if is_spared(document) {
                documents.push(document.to_owned());
                continue;
            }
            // Flux has dropped the comments by then. A line like that within a script names no image either.
            let substitute =
                |line: &str| if line.trim_start().starts_with('#') { line.into() } else { run.expand(line, 0) };
            documents.push(document.split_inclusive('\n').map(substitute).collect());
        }
        let describe = |(why, names): (String, BTreeSet<String>)| {
            let names: Vec<String> = names.into_iter().map(|name| format!("${{{name}}}")).collect();
            format!("{why}, so {} cannot be known", names.join(", "))
        };
        Substituted { text: documents.join("\n---"), unread: run.hidden.into_iter().map(describe).collect() }
    }
}

fn is_spared(document: &str) -> bool {
    if !document.contains(OPT_OUT) {
        return false;
    }
    let object = yaml::first_document(document.as_bytes()).unwrap_or_default();
    ["labels", "annotations"].iter().any(|key| object["metadata"][key][OPT_OUT] == "disabled")
}

struct Run<'a> {
    variables: &'a Variables,
    /// The variables that were used and are not known, by the reason.
    hidden: BTreeMap<String, BTreeSet<String>>,
}

impl Run<'_> {
    fn expand(&mut self, text: &str, depth: usize) -> String {
        let mut result = String::new();
        let mut rest = text;
        while let Some(start) = rest.find("${") {
            let (before, after) = (&rest[..start], &rest[start + 2..]);
            // `$${NAME}` is how the text itself gets a `${NAME}`.
            if before.ends_with('$') {
                result += before;
                result += "{";
                rest = after;
                continue;
            }
            if depth >= MOST_DEPTH {
                break;
            }
            let Some(end) = closing_brace(after) else { break };
            result += before;
            // One that is not known stays, so that no name is made up of what is left.
            result += &self.evaluate(&after[..end], depth).unwrap_or_else(|| format!("${{{}}}", &after[..end]));
            rest = &after[end + 1..];
        }
        result + rest
    }

    fn evaluate(&mut self, expression: &str, depth: usize) -> Option<String> {
        let unprefixed = expression.strip_prefix('#').unwrap_or(expression);
        let name_end = unprefixed.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(unprefixed.len());
        let (name, operation) = unprefixed.split_at(name_end);
        if name.is_empty() {
            return None;
        }
        let value = match (self.variables.named.get(name), &self.variables.others) {
            (Some(Ok(value)), _) => Some(value.clone()),
            (Some(Err(why)), _) | (None, Some(why)) => {
                self.hidden.entry(why.clone()).or_default().insert(name.into());
                None
            }
            (None, None) => Some(String::new()),
        };

        if let Some(default) = [":=", ":-", "="].iter().find_map(|sign| operation.strip_prefix(sign)) {
            return Some(value.filter(|value| !value.is_empty()).unwrap_or_else(|| self.expand(default, depth + 1)));
        }
        let value = value?;
        if expression.starts_with('#') {
            return Some(value.len().to_string());
        }
        let result = apply(&value, &self.expand(operation, depth + 1));
        if result.is_none() {
            self.hidden
                .entry("a function of its variables is not followed".into())
                .or_default()
                .insert(expression.into());
        }
        result
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0;
    for (position, sign) in text.match_indices(['{', '}']) {
        match sign {
            "{" if text[..position].ends_with('$') => open += 1,
            "}" if open == 0 => return Some(position),
            "}" => open -= 1,
            _ => {}
        }
    }
    None
}

/// `operation` is what follows the variable's name.
fn apply(value: &str, operation: &str) -> Option<String> {
    let signs = ["^^", ",,", "^", ",", ":", "//", "/#", "/%", "/", "##", "#", "%%", "%", ""];
    let (sign, argument) = signs.into_iter().find_map(|sign| Some((sign, operation.strip_prefix(sign)?)))?;
    let (first, others) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let (old, new) = argument.split_once('/').unwrap_or((argument, ""));
    Some(match (sign, argument) {
        ("", "") => value.into(),
        ("^^", "") => value.to_uppercase(),
        (",,", "") => value.to_lowercase(),
        ("^", "") => first.to_uppercase() + others,
        (",", "") => first.to_lowercase() + others,
        (":", _) => {
            let (start, length) = argument.split_once(':').unwrap_or((argument, ""));
            let length = if length.is_empty() { usize::MAX } else { length.parse().ok()? };
            value.chars().skip(start.parse().ok()?).take(length).collect()
        }
        ("//", _) => value.replace(old, new),
        ("/", _) => value.replacen(old, new, 1),
        ("/#", _) => value.strip_prefix(old).map_or(value.into(), |rest| format!("{new}{rest}")),
        ("/%", _) => value.strip_suffix(old).map_or(value.into(), |rest| format!("{rest}{new}")),
        ("#" | "##" | "%" | "%%", _) => trim(value, sign, &Pattern::new(argument).ok()?).into(),
        _ => return None,
    })
}

/// `#` takes off the shortest start that matches, `%` the shortest end, and doubled they take the longest.
fn trim<'a>(value: &'a str, sign: &str, pattern: &Pattern) -> &'a str {
    let mut cuts: Vec<usize> = value.char_indices().map(|(position, _)| position).chain([value.len()]).collect();
    if sign == "##" || sign == "%" {
        cuts.reverse();
    }
    for (start, end) in cuts.into_iter().map(|cut| value.split_at(cut)) {
        let (taken, left) = if sign.starts_with('#') { (start, end) } else { (end, start) };
        if pattern.matches(taken) {
            return left;
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_functions_are_those_of_bash() {
        let mut variables = Variables::default();
        variables.set("V".into(), "v1.2.3");
        for (written, expected) in [
            ("${V} $V $${V} ${UNSET}.", "v1.2.3 $V ${V} ."),
            ("${UNSET:=a} ${UNSET:-${V}} ${V:=a}", "a v1.2.3 v1.2.3"),
            ("${V#v} ${V##*.} ${V%.*} ${V%%.*}", "1.2.3 3 v1.2 v1"),
            ("${V:1} ${V:1:3} ${#V} ${V^^}", "1.2.3 1.2 6 V1.2.3"),
            ("${V/./-} ${V//./-} ${V/#v/w}", "v1-2.3 v1-2-3 w1.2.3"),
            ("${ ${} ${V", "${ ${} ${V"),
        ] {
            let substituted = variables.substitute(written);
            assert_eq!((substituted.text.as_str(), substituted.unread.len()), (expected, 0));
        }
        let spared = format!("\n---\nmetadata: {{labels: {{{OPT_OUT}: disabled}}}}\na: ${{V}}\n---\n");
        assert_eq!(variables.substitute(&format!("a: ${{V}}{spared}")).text, format!("a: v1.2.3{spared}"));
    }

    #[test]
    fn a_source_that_cannot_be_seen_matters_only_for_what_it_may_set() {
        let mut variables = Variables::default();
        variables.set("EARLY".into(), "1");
        variables.hide_all("it is absent".into());
        variables.set("LATE".into(), "2");
        assert_eq!(variables.substitute("${LATE}\n# ${OTHER}").unread, [""; 0]);
        let substituted = variables.substitute("${EARLY} ${OTHER:=3}");
        assert_eq!(substituted.text, "${EARLY} 3");
        assert_eq!(substituted.unread, ["it is absent, so ${EARLY}, ${OTHER} cannot be known"]);
    }
}
