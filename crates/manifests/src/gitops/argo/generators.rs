//! The sets of parameters that an `ApplicationSet`'s generators give.

use super::application::tree_at;
use super::fields;
use super::templates::{Language, Parameters, flattened, normalized};
use crate::gitops::context::Context;
use crate::gitops::git::Place;
use crate::gitops::objects::data_of;
use crate::gitops::target::Installation;
use crate::limits;
use crate::yaml::{self, items, merge, text};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub const KINDS: [&str; 5] = ["list", "clusters", "git", "matrix", "merge"];

const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
const LOCAL_SERVER: &str = "https://kubernetes.default.svc";

/// Argo CD lets a matrix or a merge have one more of those in it, and no deeper.
const MOST_DEPTH: usize = 2;

pub struct Generators<'a> {
    pub language: Language<'a>,
    pub context: &'a Context<'a>,
    /// Gets the reasons why there may be more sets than it gives.
    pub installation: &'a mut Installation,
}

impl Generators<'_> {
    /// `outer` is what the first generator of a matrix has given, which the second may use.
    pub fn run(&mut self, generator: &Value, outer: &Parameters) -> Result<Vec<Parameters>, String> {
        if depth_of(generator) > MOST_DEPTH {
            return Err("its generators are nested deeper than Argo CD allows".into());
        }
        self.installation.check_fields("its generator's", generator, fields::GENERATOR);
        let mut all = Vec::new();
        for kind in KINDS.into_iter().filter(|kind| generator[kind].is_object()) {
            let settings = &generator[kind];
            all.extend(match kind {
                "matrix" => self.matrix(settings, outer)?,
                "merge" => self.merge(settings, outer)?,
                _ => self.simple(kind, settings, outer)?,
            });
        }
        if all.len() > limits::FOLLOWED {
            return Err(too_many());
        }
        let selector = selector(&generator["selector"])?;
        all.retain(|parameters| selector.matches(&labels(&flattened(&parameters.clone().into()).into())));
        Ok(all)
    }

    fn simple(&mut self, kind: &str, settings: &Value, outer: &Parameters) -> Result<Vec<Parameters>, String> {
        // Its `values` may use its own parameters too, and so are filled in last.
        let mut settings = settings.clone();
        let values = settings["values"].take();
        settings["template"].take();
        if !outer.is_empty() {
            settings = self.language.fill(&settings, std::slice::from_ref(outer))?.pop().unwrap_or_default();
        }
        let mut all = match kind {
            "list" => self.list(&settings)?,
            "clusters" => self.clusters(&settings)?,
            _ => self.git(&settings)?,
        };

        if values.is_object() {
            let visible: Vec<Parameters> = all.iter().map(|parameters| merged(parameters, outer)).collect();
            for (parameters, values) in all.iter_mut().zip(self.language.fill(&values, &visible)?) {
                parameters.extend(self.language.parameters(&json!({"values": values})));
            }
        }
        if settings["flatList"] == true {
            return Ok(vec![self.language.parameters(&json!({"clusters": all}))]);
        }
        Ok(all)
    }

    fn list(&self, settings: &Value) -> Result<Vec<Parameters>, String> {
        let written = text(&settings["elementsYaml"]);
        let more = yaml::values(written.as_bytes()).ok_or("its elementsYaml is not valid YAML")?;
        Ok(items(&settings["elements"])
            .iter()
            .chain(items(&more))
            .map(|element| self.language.parameters(element))
            .collect())
    }

    fn clusters(&mut self, settings: &Value) -> Result<Vec<Parameters>, String> {
        let selector = selector(&settings["selector"])?;
        let mut secrets = self.context.objects.of_kind("Secret", self.context.lineage);
        secrets.retain(|secret| secret["metadata"]["labels"][SECRET_TYPE] == "cluster");
        if secrets.is_empty() {
            self.installation.lacks_an_object = true;
            self.installation.unread.insert(format!(
                "its clusters are not among the manifests; give their Secrets, which have the label {SECRET_TYPE}=cluster, as \
                 another PATH"
            ));
        }

        let mut clusters = Vec::new();
        for secret in secrets.into_iter().filter(|secret| selector.matches(&labels(&secret["metadata"]["labels"]))) {
            let metadata = &secret["metadata"];
            let data = data_of(secret)
                .ok_or(format!("the Secret {} of one of its clusters is encrypted", text(&metadata["name"])));
            let Some(data) = self.installation.or_unread(data) else { continue };
            let [name, server, project] =
                ["name", "server", "project"].map(|key| data.get(key).cloned().unwrap_or_default());
            let cluster = json!({
                "nameNormalized": normalized(&name),
                "name": name,
                "server": server,
                "project": project,
                "metadata": {"labels": labels(&metadata["labels"]), "annotations": labels(&metadata["annotations"])},
            });
            if !clusters.contains(&cluster) {
                clusters.push(cluster);
            }
        }
        // The cluster that Argo CD runs in needs no Secret, and then has no labels.
        if selector.selects_all() && clusters.iter().all(|cluster| cluster["server"] != LOCAL_SERVER) {
            clusters.push(json!({
                "name": "in-cluster",
                "nameNormalized": "in-cluster",
                "server": LOCAL_SERVER,
                "project": "",
                "metadata": {"labels": {}, "annotations": {}},
            }));
        }
        Ok(clusters.iter().map(|cluster| self.language.parameters(cluster)).collect())
    }

    fn git(&mut self, settings: &Value) -> Result<Vec<Parameters>, String> {
        let prefix = text(&settings["pathParamPrefix"]);
        let mut all = Vec::new();
        for place in self.matching(settings, "directories")? {
            let is_hidden = place.relative.split('/').any(|part| part.starts_with('.'));
            if place.path().is_dir() && !is_hidden {
                all.push(self.path_parameters(&prefix, &place.relative, None));
            }
        }
        for place in self.matching(settings, "files")?.into_iter().filter(|place| place.path().is_file()) {
            let content = std::fs::read(place.path()).ok().and_then(|bytes| yaml::values(&bytes));
            let content =
                content.ok_or(format!("its generator's file {} is not valid YAML or JSON", place.relative))?;
            let (folder, file) = place.relative.rsplit_once('/').unwrap_or((".", &place.relative));
            for entry in content.as_array().map_or(std::slice::from_ref(&content), Vec::as_slice) {
                let mut parameters = self.language.parameters(entry);
                parameters.extend(self.path_parameters(&prefix, folder, Some(file)));
                all.push(parameters);
            }
        }
        Ok(all)
    }

    /// What the patterns under `key` match, without what those with `exclude` match.
    fn matching(&mut self, settings: &Value, key: &str) -> Result<Vec<Place>, String> {
        let mut included = BTreeMap::new();
        let mut excluded = BTreeSet::new();
        for entry in items(&settings[key]) {
            let pattern = text(&entry["path"]);
            let tree = tree_at(&settings["repoURL"], &settings["revision"], &pattern, self.context, self.installation);
            if entry["exclude"] == true && tree.is_err() {
                continue;
            }
            // By default Argo CD lets Git match the files, and there a `*` crosses folders.
            for place in tree?.matching(&pattern, key == "files")? {
                if entry["exclude"] == true {
                    excluded.insert(place.relative);
                } else {
                    included.insert(place.relative.clone(), place);
                }
            }
        }
        Ok(included.into_values().filter(|place| !excluded.contains(&place.relative)).collect())
    }

    fn path_parameters(&self, prefix: &str, folder: &str, file: Option<&str>) -> Parameters {
        let segments: Vec<&str> = folder.split('/').collect();
        let basename = segments.last().copied().unwrap_or_default();
        let mut path = json!({"basename": basename, "basenameNormalized": normalized(basename)});
        if let Some(file) = file {
            path["filename"] = file.into();
            path["filenameNormalized"] = normalized(file).into();
        }
        let mut fields = json!({});
        if let Language::Go(_) = self.language {
            path["path"] = folder.into();
            path["segments"] = segments.into();
            fields["path"] = path;
        } else {
            fields = flattened(&json!({"path": path})).into();
            fields["path"] = folder.into();
            for (number, segment) in segments.into_iter().enumerate() {
                fields[format!("path[{number}]")] = segment.into();
            }
        }
        self.language.parameters(&if prefix.is_empty() { fields } else { json!({prefix: fields}) })
    }

    fn matrix(&mut self, settings: &Value, outer: &Parameters) -> Result<Vec<Parameters>, String> {
        let [first, second] = items(&settings["generators"]) else {
            return Err("its matrix needs two generators".into());
        };
        let mut all = Vec::new();
        for left in self.run(first, outer)? {
            for right in self.run(second, &merged(outer, &left))? {
                all.push(merged(&right, &left));
            }
            if all.len() > limits::FOLLOWED {
                return Err(too_many());
            }
        }
        Ok(all)
    }

    /// The first generator gives the sets. Each later one changes those that agree with one of its own in the merge keys.
    fn merge(&mut self, settings: &Value, outer: &Parameters) -> Result<Vec<Parameters>, String> {
        let (first, others) = items(&settings["generators"]).split_first().ok_or("its merge has no generators")?;
        let key_of = |parameters: &Parameters| {
            let values: Vec<_> = items(&settings["mergeKeys"]).iter().map(|key| parameters.get(&text(key))).collect();
            json!(values).to_string()
        };
        let mut all = self.run(first, outer)?;
        for other in others {
            let changes: BTreeMap<_, _> = self.run(other, outer)?.into_iter().map(|set| (key_of(&set), set)).collect();
            for parameters in &mut all {
                if let Some(change) = changes.get(&key_of(parameters)) {
                    *parameters = merged(parameters, change);
                }
            }
        }
        Ok(all)
    }
}

fn depth_of(generator: &Value) -> usize {
    let children = ["matrix", "merge"].into_iter().flat_map(|kind| items(&generator[kind]["generators"]));
    children.map(|child| 1 + depth_of(child)).max().unwrap_or(0)
}

fn too_many() -> String {
    format!("its generators give more than the limit of {} applications", limits::FOLLOWED)
}

fn merged(base: &Parameters, winner: &Parameters) -> Parameters {
    let mut result = Value::Object(base.clone());
    merge(&mut result, &winner.clone().into());
    result.as_object_mut().map(std::mem::take).unwrap_or_default()
}

fn labels(mapping: &Value) -> BTreeMap<String, String> {
    mapping.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
}

fn selector(written: &Value) -> Result<Selector, String> {
    let parsed: Option<LabelSelector> =
        serde_json::from_value(written.clone()).map_err(|cause| format!("its selector is malformed: {cause}"))?;
    Selector::try_from(parsed.unwrap_or_default()).map_err(|cause| format!("its selector is malformed: {cause}"))
}
