//! What a controller installs, in terms that are the same for all of them.

use super::fields::{self, Mapping};
use super::flux::Variables;
use super::git::Place;
use crate::charts::{Life, Remote};
use crate::kustomize::Edits;
use crate::yaml::text;
use serde_json::Value;
use std::collections::BTreeSet;

/// All that one object installs.
#[derive(Default)]
pub struct Installation {
    pub targets: Vec<Target>,
    /// Why those may not be all, or may not be right.
    pub unread: BTreeSet<String>,
    /// Whether it refers to an object that has not been seen, and that another one may still bring.
    pub lacks_an_object: bool,
    /// The labels of the objects that its charts and values are from.
    pub inputs: Vec<String>,
    /// The addresses outside this checkout from which it takes manifests or values.
    pub downloads: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub enum Target {
    Chart(ChartTarget),
    Folder(FolderTarget),
}

#[derive(Clone, Debug)]
pub struct ChartTarget {
    pub chart: ChartSource,
    /// The names by which the user can give it more values.
    pub names: Vec<String>,
    pub release: Option<String>,
    pub life: Life,
    /// Flux merges these, and puts them in the place of the chart's `values.yaml`.
    pub default_values: Vec<Values>,
    /// A later one wins.
    pub values: Vec<Values>,
    pub arguments: Vec<String>,
    pub post_renderers: Vec<Edits>,
    /// Whether it is certain that those get the hooks too.
    pub post_renders_hooks: bool,
    /// The image in which k3s runs helm, if the object names one.
    pub job_image: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ChartSource {
    InGit(Place),
    Remote(Remote),
    Packed(Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum Values {
    Text(String),
    /// It is known to exist.
    InGit(Place),
    InChart {
        pattern: String,
        is_optional: bool,
    },
}

#[derive(Clone, Debug)]
pub struct FolderTarget {
    pub place: Place,
    pub layout: Layout,
    pub edits: Edits,
    /// What Flux then puts in the place of each `${NAME}`.
    pub variables: Option<Variables>,
}

#[derive(Clone, Debug)]
pub enum Layout {
    /// The folder's kustomization or else, as Flux takes them, all files and kustomizations below it.
    Kustomized,
    /// Argo CD's plain files. Each glob may be empty.
    Files { recurses: bool, include: String, exclude: String },
}

impl Target {
    /// Its folder or archive, if that is in Git.
    pub fn place(&self) -> Option<&Place> {
        match self {
            Self::Folder(FolderTarget { place, .. })
            | Self::Chart(ChartTarget { chart: ChartSource::InGit(place), .. }) => Some(place),
            Self::Chart(_) => None,
        }
    }
}

impl Installation {
    /// `owner` says whose fields they are, as in "its" or "its GitRepository's".
    pub fn check_fields(&mut self, owner: &str, value: &Value, table: &[Mapping]) {
        for path in fields::unknown(value, table) {
            self.unread.insert(format!("{owner} field {path} is not followed"));
        }
    }

    /// Gives what there is, and notes why the rest is unread.
    pub fn or_unread<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(reason) => {
                self.unread.insert(reason);
                None
            }
        }
    }
}

impl ChartTarget {
    /// `name` is that of its object, and of its release too unless that is changed.
    pub fn new(chart: ChartSource, name: &Value, life: Life) -> Self {
        Self {
            chart,
            names: vec![text(name)],
            release: name.as_str().map(String::from),
            life,
            default_values: Vec::new(),
            values: Vec::new(),
            arguments: Vec::new(),
            post_renderers: Vec::new(),
            post_renders_hooks: false,
            job_image: None,
        }
    }

    /// `value` is a mapping of values, or YAML text.
    pub fn add_values(&mut self, value: &Value) {
        if !value.is_null() {
            self.values.push(Values::Text(text(value)));
        }
    }

    /// helm would split the value at each comma.
    pub fn set(&mut self, flag: &str, key: &str, value: &str) {
        let is_list = value.starts_with('{') && value.ends_with('}');
        let value = if is_list { value.into() } else { value.replace("\\,", ",").replace(',', "\\,") };
        self.arguments.push(format!("{flag}={key}={value}"));
    }

    /// The first that is given counts.
    pub fn set_namespace(&mut self, candidates: [&Value; 2]) {
        if let Some(namespace) = first_given(candidates) {
            self.arguments.push(format!("--namespace={namespace}"));
        }
    }
}

pub fn first_given(candidates: [&Value; 2]) -> Option<&str> {
    candidates.into_iter().filter_map(Value::as_str).find(|text| !text.is_empty())
}
