//! What a kustomization refers to, on this machine and elsewhere.

use super::FILE_NAMES;
use crate::charts::Remote;
use crate::yaml::{self, items, text};
use ociseed_images::remote::without_login;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Their entries may be other kustomizations, here or in Git.
const FOLDER_KEYS: [&str; 6] = ["resources", "bases", "components", "generators", "transformers", "validators"];

/// At any depth, their strings are files, each of which may be a URL.
const FILE_KEYS: [&str; 8] =
    ["path", "files", "envs", "crds", "configurations", "patchesStrategicMerge", "valuesFile", "additionalValuesFiles"];

/// One kustomization, and all that it builds on.
pub struct Kustomizations(pub Vec<Kustomization>);

pub struct Kustomization {
    /// It has no link in it.
    pub file: PathBuf,
    pub fields: Value,
}

/// An entry of `helmCharts`.
pub struct Inflated {
    /// Where kustomize looks for the chart before it downloads it.
    pub folder: PathBuf,
    pub remote: Option<Remote>,
}

impl Kustomization {
    pub fn in_folder(folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().ok()?;
        let file = FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())?;
        Some(Self { fields: yaml::file(&file).filter(Value::is_object)?, file })
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    fn entries(&self) -> impl Iterator<Item = &str> {
        let listed = FOLDER_KEYS.iter().flat_map(|key| items(&self.fields[key]));
        // A transformer may also be written out in its place.
        listed.filter_map(Value::as_str).filter(|entry| !entry.contains('\n'))
    }

    fn local_entries(&self) -> Vec<PathBuf> {
        self.entries().filter_map(|entry| self.folder().join(entry).canonicalize().ok()).collect()
    }

    fn files(&self) -> Vec<&str> {
        let mut files = Vec::new();
        collect_files(&self.fields, &mut files);
        files
    }
}

impl Kustomizations {
    pub fn from(first: Kustomization) -> Self {
        let mut seen = BTreeSet::from([first.file.clone()]);
        let mut pending = vec![first];
        let mut all = Vec::new();
        while let Some(kustomization) = pending.pop() {
            for base in kustomization.local_entries().iter().filter_map(|entry| Kustomization::in_folder(entry)) {
                if seen.insert(base.file.clone()) {
                    pending.push(base);
                }
            }
            all.push(kustomization);
        }
        Self(all)
    }

    /// Empty if the folder's own cannot be read. kustomize then says why.
    pub fn in_folder(folder: &Path) -> Self {
        Kustomization::in_folder(folder).map_or(Self(Vec::new()), Self::from)
    }

    /// The files and folders that the first builds on.
    pub fn bases(&self) -> Vec<PathBuf> {
        self.0.iter().flat_map(Kustomization::local_entries).collect()
    }

    /// The innermost folder that has all that they read.
    pub fn top(&self) -> PathBuf {
        let mut paths = self.bases();
        for kustomization in &self.0 {
            paths.push(kustomization.folder().into());
            paths.extend(
                kustomization.files().iter().filter_map(|file| kustomization.folder().join(file).canonicalize().ok()),
            );
            // A path may climb higher than where it ends.
            for written in kustomization.entries().chain(kustomization.files()).chain([chart_home(kustomization)]) {
                let climbs = Path::new(written).iter().filter(|part| *part == "..").count();
                paths.extend(kustomization.folder().ancestors().nth(climbs).map(PathBuf::from));
            }
        }
        let first = paths.first().cloned().unwrap_or_default();
        let top = first.ancestors().find(|folder| paths.iter().all(|path| path.starts_with(folder)));
        top.unwrap_or(Path::new("/")).into()
    }

    /// The bases and files that kustomize would download.
    pub fn urls(&self) -> BTreeSet<String> {
        let mut urls = BTreeSet::new();
        for kustomization in &self.0 {
            for written in kustomization.entries().chain(kustomization.files()) {
                let is_remote = written.contains("://") || written.contains('@') || written.starts_with("github.com");
                if is_remote && !kustomization.folder().join(written).exists() {
                    urls.insert(without_login(written));
                }
            }
        }
        urls
    }

    pub fn inflated_charts(&self) -> Vec<Inflated> {
        let mut charts = Vec::new();
        for kustomization in &self.0 {
            let home = kustomization.folder().join(chart_home(kustomization));
            for chart in items(&kustomization.fields["helmCharts"]) {
                let [name, version, url] = ["name", "version", "repo"].map(|key| text(&chart[key]));
                let has_own_home = !url.is_empty() && !version.is_empty();
                let home = if has_own_home { home.join(format!("{name}-{version}")) } else { home.clone() };
                let remote = if url.is_empty() { None } else { Some(Remote::in_repository(&url, &name, &version)) };
                charts.push(Inflated { folder: home.join(name), remote });
            }
        }
        charts
    }
}

fn chart_home(kustomization: &Kustomization) -> &str {
    kustomization.fields["helmGlobals"]["chartHome"].as_str().unwrap_or("charts")
}

fn collect_files<'a>(value: &'a Value, files: &mut Vec<&'a str>) {
    for item in items(value) {
        collect_files(item, files);
    }
    for (key, field) in value.as_object().into_iter().flatten().filter(|(key, _)| *key != "valuesInline") {
        if !FILE_KEYS.contains(&key.as_str()) {
            collect_files(field, files);
            continue;
        }
        for written in items(field).iter().chain([field]).filter_map(Value::as_str).filter(|file| !file.contains('\n'))
        {
            // A generator's file may be `KEY=FILE`.
            let named = written.split_once('=').filter(|(name, _)| !name.contains('/'));
            files.push(named.map_or(written, |(_, file)| file));
        }
    }
}
