//! Renders what a controller would install.

use super::git::{Checkouts, Place, glob, has_wildcard};
use super::outside;
use super::target::{ChartSource, ChartTarget, FolderTarget, Layout, Target, Values};
use crate::charts::{self, Builder, Chart, Release};
use crate::input::{self, Input, Kind, Part};
use crate::kustomize;
use crate::list::Gap;
use crate::programs::Reach;
use crate::reader::Reader;
use crate::yaml::{self, merge};
use anyhow::{Context, Result, anyhow, ensure};
use ociseed_images::artifacts::LeftOut;
use ociseed_images::lfs;
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Followed {
    pub inputs: Vec<Input>,
    pub gaps: Vec<Gap>,
}

/// The files and folders of the checkout that a target takes in, so that those need not be read alone.
pub fn claims(target: &Target) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    match target {
        Target::Folder(folder) => {
            let parts = parts_of(&folder.place.in_the_checkout(), &folder.layout).unwrap_or_default();
            paths.extend(parts.into_iter().map(|part| part.path));
        }
        Target::Chart(chart) => {
            paths.extend(target.place().map(Place::in_the_checkout));
            for values in chart.default_values.iter().chain(&chart.values) {
                if let Values::InGit(place) = values {
                    paths.push(place.in_the_checkout());
                }
            }
        }
    }
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

/// `label` is that of the target's object.
pub fn render(target: &Target, label: &str, reader: &Reader, checkouts: &Checkouts) -> Result<Followed> {
    if let Some((revision, _)) = target.place().and_then(|place| place.tree.revision.as_ref()) {
        reader.note_once(format!("Reading {revision} from Git's history, and not from the working tree"));
    }
    let mut followed = match target {
        // One object may have many charts.
        Target::Chart(chart) => {
            let rendered = render_chart(chart, label, reader, checkouts);
            rendered.with_context(|| format!("its release {}", chart.release.as_deref().unwrap_or("of a chart")))?
        }
        Target::Folder(folder) => render_folder(folder, label, reader)?,
    };
    followed.gaps.extend(outside::downloads_of(target, checkouts).into_iter().map(Gap::Network));
    Ok(followed)
}

fn render_chart(target: &ChartTarget, label: &str, reader: &Reader, checkouts: &Checkouts) -> Result<Followed> {
    let mut names = target.names.clone();
    if let ChartSource::InGit(place) = &target.chart {
        names.extend(place.relative.rsplit('/').next().map(String::from));
    }
    let user_arguments = reader.arguments_for(&names, false)?;
    let mut chart = match &target.chart {
        ChartSource::Packed(archive) => Chart::of_archive(archive.clone())?,
        ChartSource::Remote(remote) => Chart::of_archive(reader.charts.get(remote, &user_arguments)?)?,
        ChartSource::InGit(place) => {
            let left_out = LeftOut::of(outside::untracked_subcharts(place, checkouts));
            Chart::at(&place.path(), Builder::Controller, &left_out, reader.charts, &user_arguments)?
        }
    };

    let defaults = read_values(&target.default_values, &chart)?;
    if !defaults.is_empty() {
        let mut merged = json!({});
        for content in defaults {
            merge(&mut merged, &yaml::values(&content).context("one of its valuesFiles is not valid YAML")?);
        }
        chart.replace_default_values(merged.to_string().into_bytes());
    }
    let release = Release {
        name: target.release.clone(),
        values: read_values(&target.values, &chart)?,
        arguments: target.arguments.iter().map(Into::into).chain(user_arguments).collect(),
        life: target.life,
    };
    let rendered = reader.helm(label, &chart, &release)?;

    let mut text = post_rendered(rendered.install, target, reader)?;
    if let Some(upgrade) = rendered.upgrade {
        text = charts::united(&text, &post_rendered(upgrade, target, reader)?);
    }
    text += &rendered.listed;
    if let Some(image) = &target.job_image {
        text += &format!("\n---\n{}\n", json!({"containers": [{"name": "helm", "image": image}]}));
    }
    Ok(Followed { inputs: vec![reader.rendered(label.into(), text)?], gaps: rendered.gaps })
}

fn read_values(all: &[Values], chart: &Chart) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::new();
    for values in all {
        match values {
            Values::Text(text) => contents.push(text.clone().into_bytes()),
            Values::InGit(place) => {
                let content = std::fs::read(place.path()).with_context(|| place.relative.clone())?;
                lfs::refuse_pointer(&content).with_context(|| place.relative.clone())?;
                let is_encrypted = yaml::values(&content).is_some_and(|values| values["sops"]["mac"].is_string());
                ensure!(!is_encrypted, "its values in {} are encrypted", place.relative);
                contents.push(content);
            }
            Values::InChart { pattern, is_optional } => {
                let pattern = pattern.trim_start_matches("./");
                let matcher = if has_wildcard(pattern) { glob(pattern, false).ok() } else { None };
                let is_meant = |path: &str| path == pattern || matcher.as_ref().is_some_and(|glob| glob.is_match(path));
                let found: Vec<_> = chart.files.files.iter().filter(|(path, _)| is_meant(path)).collect();
                ensure!(*is_optional || !found.is_empty(), "{pattern}: the chart does not have it");
                contents.extend(found.into_iter().map(|(_, content)| content.clone()));
            }
        }
    }
    Ok(contents)
}

fn post_rendered(manifests: String, target: &ChartTarget, reader: &Reader) -> Result<String> {
    let renderers: Vec<_> = target.post_renderers.iter().filter(|edits| !edits.is_empty()).collect();
    if renderers.is_empty() {
        return Ok(manifests);
    }
    let mut text = manifests.clone();
    for edits in renderers {
        text = kustomize::change(&text, edits, Path::new(""), reader.charts)?;
    }
    if !target.post_renders_hooks {
        for hook in manifests.split("\n---\n").filter(|document| document.contains("helm.sh/hook")) {
            text += &format!("\n---\n{hook}\n");
        }
    }
    Ok(text)
}

fn render_folder(target: &FolderTarget, label: &str, reader: &Reader) -> Result<Followed> {
    let folder = target.place.path();
    let parts = parts_of(&folder, &target.layout)?;
    let has_own_kustomization = matches!(&parts[..], [only] if only.kind == Kind::Kustomization && only.path == folder);
    let no_edits = kustomize::Edits::default();

    let mut followed = Followed::default();
    for part in &parts {
        let part_label = target.place.tree.label(&part.path);
        let read = || match part.kind {
            Kind::Kustomization => {
                let edits = if has_own_kustomization { &target.edits } else { &no_edits };
                let built = reader.kustomize(&part_label, &part.path, edits, Reach::Anywhere)?;
                let gaps = built.schema_downloads.into_iter().map(Gap::Network).collect();
                Ok((reader.rendered(part_label.clone(), built.text + &built.listed)?, gaps))
            }
            Kind::Chart => reader.read(part).map(|read| (read.input, read.gaps)),
            _ => reader.file(part_label.clone(), &part.path).map(|read| (read.input, read.gaps)),
        };
        let (input, gaps) = read().with_context(|| part_label.clone())?;
        if input.text.contains("image: ENC[") {
            followed.gaps.push(Gap::Unread(format!("{part_label} has an image that is encrypted")));
        }
        followed.inputs.push(input);
        followed.gaps.extend(gaps);
    }

    if !has_own_kustomization && !target.edits.is_empty() && !parts.is_empty() {
        // Flux passes over the files that hold no objects.
        let with_objects =
            followed.inputs.iter().map(|input| input.text.as_str()).filter(|text| text.contains("apiVersion"));
        let joined = with_objects.collect::<Vec<_>>().join("\n---\n");
        let changed = kustomize::change(&joined, &target.edits, &folder, reader.charts)?;
        followed.inputs = vec![Input::new(label.into(), true, changed.into_bytes())];
    }
    if let Some(variables) = &target.variables {
        for input in &mut followed.inputs {
            let substituted = variables.substitute(&input.text);
            followed.gaps.extend(substituted.unread.into_iter().map(Gap::Unread));
            *input = Input::new(input.label.clone(), input.is_rendered, substituted.text.into_bytes());
        }
    }
    Ok(followed)
}

pub(super) fn parts_of(folder: &Path, layout: &Layout) -> Result<Vec<Part>> {
    let Layout::Files { recurses, include, exclude } = layout else { return input::below(folder) };
    let matcher = |pattern: &str| glob(pattern, true).map_err(|why| anyhow!(why));
    let (included, excluded) = (matcher(if include.is_empty() { "*" } else { include })?, matcher(exclude)?);

    let mut parts = Vec::new();
    let walk = walkdir::WalkDir::new(folder).max_depth(if *recurses { usize::MAX } else { 1 }).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|entry| entry.file_name() != ".git") {
        let path = entry?.into_path();
        let relative = path.strip_prefix(folder)?;
        if !path.is_file() || !included.is_match(relative) || excluded.is_match(relative) {
            continue;
        }
        ensure!(path.extension().is_none_or(|extension| extension != "jsonnet"), "it is written in Jsonnet");
        if input::is_manifest(&path) {
            parts.push(Part { path, kind: Kind::File });
        }
    }
    Ok(parts)
}
