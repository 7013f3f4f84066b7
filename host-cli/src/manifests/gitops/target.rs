//! One thing that a controller installs, in terms that are the same for all of them.

use crate::manifests::charts::Remote;
use crate::manifests::yaml::{items, text};
use serde_json::Value;
use std::collections::BTreeMap;

pub struct Target {
    pub source: Source,
    /// For where the source is a chart.
    pub release: Option<String>,
    pub values: Vec<Values>,
    pub arguments: Vec<String>,
    /// The fields of kustomizations that are applied in turn to what the source gives.
    pub overrides: Vec<Value>,
    /// What Flux then puts in place of each `${NAME}`.
    pub variables: Option<BTreeMap<String, String>>,
    /// The objects that its chart and its values are from.
    pub inputs: Vec<String>,
    /// What it must do without.
    pub caveats: Vec<String>,
}

pub enum Source {
    /// A chart, a kustomization, or files down to this many folders.
    Folder(GitPath, usize),
    Remote(Remote),
    Packed(Vec<u8>),
}

/// A path in a Git repository, which may be the one that is being read.
#[derive(Clone, Default)]
pub struct GitPath {
    pub path: String,
    pub url: Option<String>,
    /// Flux was installed from that repository.
    pub is_bootstrap: bool,
}

pub enum Values {
    Text(String),
    /// A file, and whether it may be absent.
    InRepository(GitPath, bool),
    InChart(String, bool),
}

impl Target {
    pub fn of(source: Source) -> Self {
        let (release, values, arguments, overrides, variables, inputs, caveats) = Default::default();
        Self { source, release, values, arguments, overrides, variables, inputs, caveats }
    }

    /// Keeps those of `fields` that change what is installed.
    pub fn override_with(&mut self, fields: &Value) {
        let own = ["images", "patches", "components", "patchesStrategicMerge", "patchesJson6902"]
            .into_iter()
            .filter(|key| !items(&fields[key]).is_empty());
        let own = Value::from_iter(own.map(|key| (key, fields[key].clone())));
        self.overrides.extend(own.as_object().is_some_and(|own| !own.is_empty()).then_some(own));
    }

    /// `value` is a mapping of values, or YAML text.
    pub fn add_values(&mut self, value: &Value) {
        self.values.extend((!value.is_null()).then(|| Values::Text(text(value))));
    }

    /// helm splits a value at each comma.
    pub fn set(&mut self, flag: &str, key: &str, value: &str) {
        let value = if value.starts_with('{') && value.ends_with('}') {
            value.into()
        } else {
            value.replace("\\,", ",").replace(',', "\\,")
        };
        self.arguments.push(format!("{flag}={key}={value}"));
    }

    pub fn name_it(&mut self, names: [&Value; 2], namespaces: [&Value; 2]) {
        self.release = names.into_iter().find_map(Value::as_str).map(String::from);
        self.arguments.extend(namespaces.into_iter().find_map(Value::as_str).map(|own| format!("--namespace={own}")));
    }
}
