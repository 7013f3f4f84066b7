//! A chart as Helm loads it: its files, and the charts in its `charts/`.

use super::version;
use crate::yaml::{self, items, text};
use anyhow::{Context, Result, bail, ensure};
use ociseed_images::artifacts::chart::{self, UNPACKED_BYTES};
use ociseed_images::lfs;
use ociseed_registry::tar_guard::contained_path;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub const MOST_DEPTH: usize = 8;

/// `helm package` writes these anew, so their bytes may differ from the author's.
const REWRITTEN: [&str; 4] = ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock"];

#[derive(Clone)]
pub struct ChartFiles {
    /// Its `Chart.yaml`.
    pub metadata: Value,
    /// By their paths in the chart. Those of its subcharts are not among them.
    pub files: BTreeMap<String, Vec<u8>>,
    pub subcharts: Vec<Subchart>,
}

#[derive(Clone)]
pub struct Subchart {
    /// The name of its folder or archive in `charts/`.
    pub entry: String,
    pub chart: ChartFiles,
}

/// One entry of `dependencies`, in `Chart.yaml` or in the lock.
#[derive(Clone, PartialEq)]
pub struct Dependency {
    pub name: String,
    /// A range, or in the lock a version.
    pub version: String,
    pub repository: String,
    pub alias: String,
}

impl Subchart {
    pub fn is_archive(&self) -> bool {
        self.entry.ends_with(".tgz")
    }
}

impl Dependency {
    pub fn takes_version(&self, written: &str) -> bool {
        self.version.is_empty() || version::parse(written).is_some_and(|parsed| version::is_in(&parsed, &self.version))
    }

    pub fn is_met_by(&self, chart: &ChartFiles) -> bool {
        chart.name() == self.name && self.takes_version(&chart.version())
    }
}

impl ChartFiles {
    pub fn of_archive(archive: &[u8]) -> Result<Self> {
        let mut room = UNPACKED_BYTES;
        Self::load(unpack(archive, &mut room)?, 0, &mut room)
    }

    /// `files` are by their paths in the chart.
    pub fn of_files(files: BTreeMap<String, Vec<u8>>) -> Result<Self> {
        let mut room = UNPACKED_BYTES;
        Self::load(files, 0, &mut room)
    }

    /// `room` is what the archives inside it may still unpack to.
    fn load(all: BTreeMap<String, Vec<u8>>, depth: usize, room: &mut u64) -> Result<Self> {
        ensure!(depth <= MOST_DEPTH, "its dependencies are nested deeper than the limit of {MOST_DEPTH}");
        let mut files = BTreeMap::new();
        let mut entries = BTreeMap::<String, BTreeMap<String, Vec<u8>>>::new();
        for (path, mut content) in all {
            lfs::refuse_pointer(&content).with_context(|| path.clone())?;
            if content.starts_with("\u{feff}".as_bytes()) {
                content.drain(..3);
            }
            let Some(below) = path.strip_prefix("charts/").filter(|below| !below.ends_with(".prov")) else {
                files.insert(path, content);
                continue;
            };
            let (entry, inside) = below.split_once('/').unwrap_or((below, ""));
            if !entry.starts_with(['_', '.']) {
                entries.entry(entry.into()).or_default().insert(inside.into(), content);
            }
        }

        let written = files.get("Chart.yaml").context("it is not a chart: it has no Chart.yaml")?;
        let metadata = yaml::first_document(written).context("its Chart.yaml is not valid YAML")?;
        let mut subcharts = Vec::new();
        for (entry, mut inside) in entries {
            if let Some(archive) = inside.remove("") {
                inside = unpack(&archive, room).with_context(|| format!("charts/{entry}"))?;
            }
            let chart = Self::load(inside, depth + 1, room).with_context(|| format!("charts/{entry}"))?;
            subcharts.push(Subchart { entry, chart });
        }
        Ok(Self { metadata, files, subcharts })
    }

    pub fn name(&self) -> String {
        text(&self.metadata["name"])
    }

    pub fn version(&self) -> String {
        text(&self.metadata["version"])
    }

    pub fn dependencies(&self) -> Vec<Dependency> {
        self.listed_in("requirements.yaml").unwrap_or_else(|| dependencies_in(&self.metadata))
    }

    /// The name of its lock file, and what that has.
    pub fn lock(&self) -> Option<(&'static str, Vec<Dependency>)> {
        ["Chart.lock", "requirements.lock"].into_iter().find_map(|file| Some((file, self.listed_in(file)?)))
    }

    fn listed_in(&self, file: &str) -> Option<Vec<Dependency>> {
        Some(dependencies_in(&yaml::first_document(self.files.get(file)?)?))
    }

    /// This chart, and its subcharts at every depth.
    pub fn with_subcharts(&self) -> Vec<&Self> {
        let mut all = vec![self];
        for subchart in &self.subcharts {
            all.extend(subchart.chart.with_subcharts());
        }
        all
    }

    /// Whether two subcharts of one chart have the same name, at any depth.
    pub fn has_namesakes(&self) -> bool {
        self.with_subcharts().iter().any(|chart| {
            let names: BTreeSet<String> = chart.subcharts.iter().map(|subchart| subchart.chart.name()).collect();
            names.len() < chart.subcharts.len()
        })
    }

    /// All files below `top`. Each subchart gets a folder of its own, whose name means nothing to Helm.
    fn laid_out(&self, top: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut all: BTreeMap<_, _> =
            self.files.iter().map(|(path, content)| (top.join(path), content.clone())).collect();
        for (number, subchart) in self.subcharts.iter().enumerate() {
            let name = subchart.chart.name().replace(['/', '.', '_'], "-");
            all.extend(subchart.chart.laid_out(&top.join(format!("charts/{name}-{number}"))));
        }
        all
    }

    pub fn to_archive(&self) -> Result<Vec<u8>> {
        chart::archive_of(&self.laid_out(Path::new(&self.name().replace('/', "-"))))
    }

    /// It leaves out `.helmignore`. That has been applied already, and Helm would now apply it to the subcharts too.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        for (path, content) in self.laid_out(folder) {
            if path != folder.join(".helmignore") {
                std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
                std::fs::write(path, content)?;
            }
        }
        Ok(())
    }

    /// The paths at which Helm would load something else from `other`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        if (self.name(), self.version()) != (other.name(), other.version())
            || self.dependencies() != other.dependencies()
        {
            differences.push("Chart.yaml".to_owned());
        }
        let paths: BTreeSet<&String> = self.files.keys().chain(other.files.keys()).collect();
        for path in paths {
            // Helm does not load a subchart's provenance file with that subchart, and may move it.
            let is_loaded_as_it_is = !REWRITTEN.contains(&path.as_str()) && !path.ends_with(".prov");
            if is_loaded_as_it_is && self.files.get(path) != other.files.get(path) {
                differences.push(path.clone());
            }
        }

        let mut unmatched: Vec<&Subchart> = other.subcharts.iter().collect();
        for Subchart { entry, chart } in &self.subcharts {
            let is_counterpart = |candidate: &&Subchart| {
                (candidate.chart.name(), candidate.chart.version()) == (chart.name(), chart.version())
            };
            let Some(position) = unmatched.iter().position(is_counterpart) else {
                differences.push(format!("charts/{entry}"));
                continue;
            };
            for path in chart.differences(&unmatched.remove(position).chart) {
                differences.push(format!("charts/{entry}/{path}"));
            }
        }
        differences.extend(unmatched.iter().map(|subchart| format!("charts/{}", subchart.entry)));
        differences
    }
}

fn dependencies_in(document: &Value) -> Vec<Dependency> {
    let dependency = |entry: &Value| Dependency {
        name: text(&entry["name"]),
        version: text(&entry["version"]),
        repository: text(&entry["repository"]),
        alias: text(&entry["alias"]),
    };
    items(&document["dependencies"]).iter().map(dependency).collect()
}

/// By their paths below the archive's one folder.
fn unpack(archive: &[u8], room: &mut u64) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for (path, content) in chart::files_in(archive)? {
        let Some(left) = room.checked_sub(content.len() as u64) else {
            bail!("it unpacks to more than the limit of {} MiB", UNPACKED_BYTES >> 20);
        };
        *room = left;
        // An archive from Windows may have backslashes.
        let path = path.to_string_lossy().replace('\\', "/");
        let below = path.split_once('/').and_then(|(_, below)| contained_path(below));
        files.insert(below.with_context(|| format!("its file {path:?} is outside the chart's folder"))?, content);
    }
    Ok(files)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn chart_of(files: &[(&str, &str)]) -> ChartFiles {
        ChartFiles::of_files(files.iter().map(|(path, text)| (path.to_string(), text.as_bytes().into())).collect())
            .unwrap()
    }

    #[test]
    fn a_chart_differs_where_helm_would_load_something_else() {
        let top = ("Chart.yaml", "{name: shop, version: 1.0.0}");
        let meant = chart_of(&[
            top,
            ("charts/a/Chart.yaml", "{name: db, version: 1.0.0}"),
            ("charts/a/values.yaml", "tag: 1"),
            ("charts/b/Chart.yaml", "{name: db, version: 2.0.0}"),
            ("charts/.gitkeep", ""),
        ]);
        assert!(meant.has_namesakes());
        assert_eq!(meant.differences(&ChartFiles::of_archive(&meant.to_archive().unwrap()).unwrap()), [""; 0]);

        let merged = chart_of(&[
            top,
            ("extra", ""),
            ("charts/db/Chart.yaml", "version: 1.0.0\nname: db"),
            ("charts/db/values.yaml", "tag: 2"),
        ]);
        assert_eq!(meant.differences(&merged), ["extra", "charts/a/values.yaml", "charts/b"]);
    }
}
