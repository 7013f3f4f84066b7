//! Fills in an `ApplicationSet`'s templates. helm runs those in Go's language, since it has that and the same library of functions.

use crate::memo::Memo;
use crate::programs;
use crate::yaml::text;
use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ociseed_base::Problem;
use regex::Regex;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// Nested for Go's templates. For the plain ones, each key is a whole path such as `path.basename`.
pub type Parameters = Map<String, Value>;

const MARK: &str = "results: ";

/// For each set of parameters, what each template gives. Base64 keeps helm from changing any of it.
const RUNNER: &str = r#"
{{- $job := .Files.Get "job.json" | fromJson }}
{{- $all := list }}
{{- range $parameters := $job.parameters }}
{{- $results := list }}
{{- range $number := until (int $job.templates) }}
{{- $results = append $results (include (printf "set/templates/_%d.tpl" $number) $parameters) }}
{{- end }}
{{- $all = append $all $results }}
{{- end }}
results: {{ toJson $all | b64enc }}
"#;

/// Argo CD's own function `normalize`.
const NORMALIZE: &str =
    r#"{{ define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}"#;

/// What helm has given for each job so far.
#[derive(Default)]
pub struct GoTemplates(Memo<String, Result<Vec<Vec<String>>, String>>);

#[derive(Clone, Copy)]
pub enum Language<'a> {
    /// Nothing but `{{name}}`.
    Plain,
    Go(&'a GoTemplates),
}

impl Language<'_> {
    /// `template` once for each of `all`, with its keys and its strings filled in.
    pub fn fill(self, template: &Value, all: &[Parameters]) -> Result<Vec<Value>, String> {
        let Self::Go(memo) = self else {
            let fill_with = |parameters| map_strings(template, &mut |text| fill_plainly(text, parameters));
            return Ok(all.iter().map(fill_with).collect());
        };
        let mut templates = BTreeSet::new();
        map_strings(template, &mut |text| {
            if text.contains("{{") {
                templates.insert(text.to_owned());
            }
            String::new()
        });
        if templates.is_empty() || all.is_empty() {
            return Ok(vec![template.clone(); all.len()]);
        }

        let run = || {
            run_in_helm(&templates, all).map_err(|cause| Problem::from(cause.context("its Go template")).in_one_line())
        };
        let results = memo.0.get(json!([templates, all]).to_string(), run)?;
        let fill_with = |results: Vec<String>| {
            let results: BTreeMap<&str, String> = templates.iter().map(String::as_str).zip(results).collect();
            map_strings(template, &mut |text| results.get(text).cloned().unwrap_or(text.into()))
        };
        Ok(results.into_iter().map(fill_with).collect())
    }

    /// Gives `fields` the form that this language's parameters have.
    pub fn parameters(self, fields: &Value) -> Parameters {
        match self {
            Self::Plain => flattened(fields),
            Self::Go(_) => fields.as_object().cloned().unwrap_or_default(),
        }
    }
}

/// With a key such as `a.b.0` for each value, which is text.
pub fn flattened(fields: &Value) -> Parameters {
    let children: Vec<(String, &Value)> = match fields {
        Value::Object(entries) => entries.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(index, value)| (index.to_string(), value)).collect(),
        _ => Vec::new(),
    };
    let mut flat = Parameters::new();
    for (key, value) in children {
        if value.is_object() || value.is_array() {
            flat.extend(flattened(value).into_iter().map(|(below, value)| (format!("{key}.{below}"), value)));
        } else {
            flat.insert(key, text(value).into());
        }
    }
    flat
}

/// As a part of a DNS name.
pub fn normalized(name: &str) -> String {
    let legal = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    format!("{legal:.253}").trim_matches(['-', '.']).into()
}

fn map_strings(value: &Value, change: &mut dyn FnMut(&str) -> String) -> Value {
    match value {
        Value::Array(list) => list.iter().map(|item| map_strings(item, change)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (change(key), map_strings(field, change))).collect(),
        Value::String(text) => change(text).into(),
        other => other.clone(),
    }
}

/// A name that is not among the `parameters` stays as it is written.
fn fill_plainly(template: &str, parameters: &Parameters) -> String {
    let mut pieces = template.split("{{");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known =
            piece.split_once("}}").and_then(|(name, rest)| Some((parameters.get(name.trim())?.as_str()?, rest)));
        let (value, rest) = known.unwrap_or(("{{", piece));
        filled += value;
        filled += rest;
    }
    filled
}

fn run_in_helm(templates: &BTreeSet<String>, all: &[Parameters]) -> Result<Vec<Vec<String>>> {
    let scratch = programs::private_folder()?;
    let write = |name: &str, content: &str| fs::write(scratch.path().join(name), content);
    fs::create_dir(scratch.path().join("templates"))?;
    write("Chart.yaml", "{apiVersion: v2, name: set, version: 1.0.0}")?;
    write("job.json", &json!({"parameters": all, "templates": templates.len()}).to_string())?;
    write("templates/runner.yaml", RUNNER)?;
    write("templates/_functions.tpl", NORMALIZE)?;
    let call_of_normalize = Regex::new(r"(?-u)((?:\{\{-?|[|(=])\s*)normalize\b")?;
    for (number, template) in templates.iter().enumerate() {
        write(
            &format!("templates/_{number}.tpl"),
            &call_of_normalize.replace_all(template, r#"${1}include "normalize""#),
        )?;
    }

    let output = programs::helm("run", vec!["template".into(), scratch.path().into()])?.text();
    let encoded = output.lines().find_map(|line| line.strip_prefix(MARK)).context("helm has printed no result")?;
    Ok(serde_json::from_slice(&BASE64_STANDARD.decode(encoded)?)?)
}
