//! Has kustomize build a folder. It writes nothing into that folder, and downloads no chart by itself.

use super::Edits;
use super::refers::{Inflated, Kustomization, Kustomizations};
use super::shadow::Shadow;
use crate::charts::{self, ChartFiles, Charts, schema};
use crate::programs::{self, Network, Reach};
use anyhow::{Context, Result, bail};
use ociseed_images::artifacts::LeftOut;
use serde_json::json;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Built {
    pub text: String,
    /// Documents that name what its charts list in their `Chart.yaml`.
    pub listed: String,
    /// What kustomize has said beside its output.
    pub notes: Vec<String>,
    /// The schemas of its charts that need the network.
    pub schema_downloads: Vec<String>,
}

/// `arguments` are the user's for helm.
pub fn build(folder: &Path, edits: &Edits, reach: Reach, charts: &Charts, arguments: &[OsString]) -> Result<Built> {
    let mut first = Kustomization::in_folder(folder);
    if let Some(first) = &mut first {
        edits.apply_to(&mut first.fields);
    }
    let all = first.map_or(Kustomizations(Vec::new()), Kustomizations::from);
    let network = network_for(&all, charts)?;

    let mut listed = String::new();
    let mut schema_downloads = Vec::new();
    let mut supplied = Vec::new();
    for inflated in all.inflated_charts() {
        let Some(mut chart) = read_chart(&inflated, charts, arguments)? else { continue };
        listed += &charts::listed::as_documents(&chart, "");
        let downloads = schema::downloads(&chart);
        if !downloads.is_empty() || !inflated.folder.exists() {
            schema::remove_remote_ones(&mut chart);
            supplied.push((inflated.folder, chart));
        }
        schema_downloads.extend(downloads);
    }

    let ended = match all.0.first() {
        Some(first) if !edits.is_empty() || !supplied.is_empty() => {
            let shadow = Shadow::of(&all.top())?;
            for kustomization in &all.0 {
                shadow.open(kustomization.folder())?;
            }
            for (folder, chart) in &supplied {
                chart.write_to(&shadow.vacate(folder)?)?;
            }
            if !edits.is_empty() {
                fs::write(shadow.vacate(&first.file)?, first.fields.to_string())?;
            }
            programs::kustomize(&shadow.open(first.folder())?, Reach::Anywhere, network)?
        }
        _ => programs::kustomize(folder, reach, network)?,
    };
    Ok(Built { text: ended.text(), listed, notes: ended.notes(), schema_downloads })
}

/// Builds `manifests` with a kustomization that has nothing but the `edits`. Its components are relative to `base`.
pub fn change(manifests: &str, edits: &Edits, base: &Path, charts: &Charts) -> Result<String> {
    let scratch = programs::private_folder()?;
    let mut fields = json!({"resources": ["all.yaml"]});
    edits.apply_to(&mut fields);
    // kustomize takes no absolute path for a folder.
    let to_the_root: PathBuf = scratch.path().canonicalize()?.iter().skip(1).map(|_| "..").collect();
    for component in fields.get_mut("components").and_then(|list| list.as_array_mut()).into_iter().flatten() {
        if let Ok(path) = base.join(component.as_str().unwrap_or_default()).canonicalize() {
            *component = to_the_root.join(path.strip_prefix("/")?).to_string_lossy().into();
        }
    }
    fs::write(scratch.path().join("all.yaml"), manifests)?;
    fs::write(scratch.path().join("kustomization.yaml"), fields.to_string())?;
    let network = network_for(&Kustomizations::in_folder(scratch.path()), charts)?;
    Ok(programs::kustomize(scratch.path(), Reach::Anywhere, network)?.text())
}

fn network_for(all: &Kustomizations, charts: &Charts) -> Result<Network> {
    if !charts.is_offline() {
        return Ok(Network::Allowed);
    }
    if let Some(url) = all.urls().first() {
        bail!("kustomize would have to download {url}, and --covers uses no network; copy that into the repository");
    }
    Ok(Network::Forbidden)
}

/// `None` if it is nowhere, which kustomize will report.
fn read_chart(inflated: &Inflated, charts: &Charts, arguments: &[OsString]) -> Result<Option<ChartFiles>> {
    if inflated.folder.exists() {
        let read = charts::read_folder(&inflated.folder, &LeftOut::default());
        return Ok(Some(read.with_context(|| inflated.folder.display().to_string())?.chart));
    }
    let Some(remote) = &inflated.remote else { return Ok(None) };
    Ok(Some(ChartFiles::of_archive(&charts.get(remote, arguments)?)?))
}
