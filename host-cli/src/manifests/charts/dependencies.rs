//! Gives a chart's folder the dependencies that it lacks, in a copy, as Flux and Argo CD do before they render it.

use super::fetch::Charts;
use super::remote::Remote;
use crate::manifests::yaml;
use anyhow::{Result, ensure};
use serde_json::Value;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use walkdir::WalkDir;

const MOST_DEPTH: usize = 8;

/// Those of its dependencies that have a repository, and are not in its `charts` folder.
fn lacking(folder: &Path) -> Vec<Value> {
    let listed =
        |name| yaml::file(&folder.join(name)).and_then(|mut own| own.get_mut("dependencies")?.as_array().cloned());
    let present =
        Vec::from_iter(fs::read_dir(folder.join("charts")).into_iter().flatten().flatten().map(|own| own.file_name()));
    let is_present = |name: &str| {
        let is_version = |rest: &str| rest.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        present
            .iter()
            .filter_map(|own| own.to_str()?.strip_prefix(name))
            .any(|rest| rest.is_empty() || rest.strip_prefix('-').is_some_and(is_version))
    };
    let mut all = ["Chart.lock", "Chart.yaml", "requirements.yaml"].into_iter().find_map(listed).unwrap_or_default();
    all.retain(|own| {
        own["repository"].as_str().is_some_and(|url| url.contains("://"))
            && !own["name"].as_str().is_none_or(is_present)
    });
    all
}

/// Gives false, and writes nothing, if it lacks none.
pub fn complete(folder: &Path, copy: &Path, charts: &Charts, arguments: &[OsString]) -> Result<bool> {
    let lacks_some = !lacking(folder).is_empty();
    lacks_some.then(|| copy_whole(folder, copy, charts, arguments, 0)).transpose().map(|_| lacks_some)
}

fn copy_whole(folder: &Path, copy: &Path, charts: &Charts, arguments: &[OsString], depth: usize) -> Result<()> {
    ensure!(depth < MOST_DEPTH, "its dependencies are nested deeper than the limit of {MOST_DEPTH}");
    for entry in WalkDir::new(folder).follow_links(true).into_iter().filter_entry(|own| own.file_name() != ".git") {
        let entry = entry?;
        let to = copy.join(entry.path().strip_prefix(folder)?);
        if entry.file_type().is_dir() { fs::create_dir_all(to)? } else { fs::copy(entry.path(), to).map(drop)? }
    }
    fs::create_dir_all(copy.join("charts"))?;
    for (number, dependency) in lacking(folder).iter().enumerate() {
        let [url, name, version] = ["repository", "name", "version"].map(|key| yaml::text(&dependency[key]));
        // helm goes by what is inside, so a name from the chart need not become a path.
        let to = copy.join(format!("charts/fetched{number}"));
        match url.strip_prefix("file://") {
            Some(path) => copy_whole(&folder.join(path), &to, charts, arguments, depth + 1)?,
            None => fs::write(
                to.with_extension("tgz"),
                charts.get(&Remote::in_repository(&url, &name, &version), arguments)?,
            )?,
        }
    }
    Ok(())
}
