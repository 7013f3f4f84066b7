//! What a kustomization refers to.

use super::input::KUSTOMIZATIONS;
use super::yaml::{self, items, text};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The kustomization of `folder`, and each that it builds on.
fn kustomizations(folder: &Path) -> Vec<(PathBuf, Value)> {
    let (mut all, mut pending, mut seen) = (Vec::new(), Vec::from_iter(folder.canonicalize()), BTreeSet::new());
    while let Some(folder) = pending.pop() {
        if let Some(own) = KUSTOMIZATIONS
            .iter()
            .find_map(|name| yaml::file(&folder.join(name)))
            .filter(|_| seen.insert(folder.clone()))
        {
            pending.extend(resources(&folder, &own));
            all.push((folder, own));
        }
    }
    all
}

fn resources(folder: &Path, kustomization: &Value) -> Vec<PathBuf> {
    let listed = ["resources", "bases", "components"].iter().flat_map(|key| items(&kustomization[key]));
    listed.filter_map(|own| folder.join(own.as_str()?).canonicalize().ok()).collect()
}

/// The files and folders that the kustomization of `folder` builds on.
pub fn bases_of(folder: &Path) -> Vec<PathBuf> {
    kustomizations(folder).iter().flat_map(|(folder, own)| resources(folder, own)).collect()
}

/// A chart that kustomize would have to download for `folder`.
pub fn unvendored_chart(folder: &Path) -> Option<String> {
    kustomizations(folder).iter().find_map(|(folder, own)| {
        let home = folder.join(own["helmGlobals"]["chartHome"].as_str().unwrap_or("charts"));
        let is_vendored = |chart: &Value| {
            let [name, version] = ["name", "version"].map(|key| text(&chart[key]));
            chart["repo"].is_null()
                || home.join(if version.is_empty() { name } else { format!("{name}-{version}") }).exists()
        };
        items(&own["helmCharts"]).iter().find(|chart| !is_vendored(chart)).map(|chart| text(&chart["name"]))
    })
}
