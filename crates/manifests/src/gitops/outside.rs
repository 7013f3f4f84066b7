//! What a controller would download for a folder in Git, from addresses that no object names and that `rewrite` cannot change.

use super::flux::BOOTSTRAP;
use super::follow::parts_of;
use super::git::{Checkouts, Place};
use super::target::{ChartSource, Target};
use crate::charts;
use crate::input::Kind;
use crate::kustomize::Kustomizations;
use ociseed_images::artifacts::LeftOut;
use ociseed_images::remote::without_login;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// One line for each download, with the way out. It renders nothing.
pub fn downloads_of(target: &Target, checkouts: &Checkouts) -> Vec<String> {
    match target {
        Target::Chart(chart) => match &chart.chart {
            ChartSource::InGit(place) => of_chart(place, checkouts),
            _ => Vec::new(),
        },
        Target::Folder(folder) => {
            let parts = parts_of(&folder.place.path(), &folder.layout).unwrap_or_default();
            let kustomizations = parts.iter().filter(|part| part.kind == Kind::Kustomization);
            kustomizations.flat_map(|part| of_kustomization(&part.path, &folder.place, checkouts)).collect()
        }
    }
}

/// Git often ignores the archives in `charts/`. They are then on this machine, and not at the site.
pub fn untracked_subcharts(chart: &Place, checkouts: &Checkouts) -> Vec<PathBuf> {
    let metadata = chart.path().join("Chart.yaml");
    let entries = std::fs::read_dir(chart.path().join("charts")).into_iter().flatten().flatten();
    let archives = entries.map(|entry| entry.path()).filter(|path| path.is_file());
    archives.filter(|path| checkouts.is_untracked(&chart.tree, path, &metadata)).collect()
}

fn of_chart(place: &Place, checkouts: &Checkouts) -> Vec<String> {
    let left_out = LeftOut::of(untracked_subcharts(place, checkouts));
    let Ok(read) = charts::read_folder(&place.path(), &left_out) else { return Vec::new() };
    let mut lines = Vec::new();
    for dependency in
        charts::to_download(&read.chart).into_iter().filter(|dependency| !is_in_cluster(&dependency.repository))
    {
        lines.push(format!(
            "its chart ./{} gets {} from {}; run `helm dependency build` there, and commit charts/",
            place.relative,
            dependency.name,
            without_login(&dependency.repository)
        ));
    }
    lines
}

fn of_kustomization(folder: &Path, place: &Place, checkouts: &Checkouts) -> Vec<String> {
    let all = Kustomizations::in_folder(folder);
    let mut lines: Vec<String> =
        all.urls().into_iter().map(|url| format!("kustomize gets {url}; copy that into the repository")).collect();
    for inflated in all.inflated_charts() {
        let is_in_git = inflated.folder.exists() && !checkouts.is_untracked(&place.tree, &inflated.folder, folder);
        if let Some(remote) = inflated.remote.filter(|remote| !is_in_git && !is_in_cluster(remote.host())) {
            let home = place.tree.label(&inflated.folder);
            lines.push(format!("kustomize gets the chart {remote}; unpack it as {home}, and commit that"));
        }
    }
    lines
}

/// As a seed's Service is.
fn is_in_cluster(address: &str) -> bool {
    let without_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    let host = without_scheme.split(['/', ':']).next().unwrap_or_default();
    host.ends_with(".svc") || host.ends_with(".svc.cluster.local")
}

/// For a source of Flux that is neither one of these checkouts nor in a registry, where it is.
pub fn foreign_address<'a>(source: &'a Value, checkouts: &Checkouts) -> Option<&'a str> {
    let address = match source["kind"].as_str()? {
        "GitRepository" if source["metadata"]["name"] != BOOTSTRAP => source["spec"]["url"].as_str()?,
        "Bucket" => source["spec"]["endpoint"].as_str()?,
        _ => return None,
    };
    if checkouts.has(address) || is_in_cluster(address) { None } else { Some(address) }
}
