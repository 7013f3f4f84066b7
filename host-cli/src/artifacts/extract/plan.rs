//! Which path each chart and file gets. The names come from the payload, so none is trusted.

use crate::artifacts::chart::Metadata;
use crate::artifacts::file;
use crate::images::kind::{CHART_LAYER, TITLE};
use crate::images::{Blob, Image, Images, Kind};
use crate::problem::Problem;
use anyhow::{Context, Result, ensure};
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::Descriptor;
use ociseed_registry::name::ImageName;
use ociseed_registry::tar_guard::contained_path;
use std::collections::BTreeMap;

/// oras stores a folder as a tar.gz with this annotation.
const ORAS_FOLDER: &str = "io.deis.oras.content.unpack";

pub struct Output {
    pub blob: Blob,
    pub is_executable: bool,
    pub kind: Kind,
    pub of: ImageName,
}

/// By their paths, which are relative and have no `..`.
pub fn plan(images: &Images) -> Result<BTreeMap<String, Output>> {
    let (mut outputs, mut faults) = (BTreeMap::<String, Output>::new(), Vec::new());
    for (image, kind) in images.named.iter().filter_map(|image| Some((image, image.kind?))) {
        for (written, layer) in layers(images, image).with_context(|| image.name.to_string())? {
            let is_usable = |path: &String| !path.is_empty() && !path.contains(char::is_control);
            let Some(path) = contained_path(&written).filter(is_usable) else {
                faults.push(format!("{}: {written:?} is not a path inside the folder", image.name));
                continue;
            };
            let blob = blob_of(images, layer).with_context(|| image.name.to_string())?;
            match outputs.get(&path) {
                Some(other) if other.blob.digest != blob.digest => {
                    faults.push(format!("{} and {} are both {path}", other.of, image.name))
                }
                _ => {
                    let is_executable = file::is_executable(layer);
                    outputs.insert(path, Output { blob, is_executable, kind, of: image.name.clone() });
                }
            }
        }
    }
    for (path, output) in &outputs {
        let above = path.match_indices('/').find_map(|(at, _)| outputs.get_key_value(&path[..at]));
        faults
            .extend(above.map(|(own, file)| format!("{own} is a file of {}, and a folder of {}", file.of, output.of)));
    }
    let problem = Problem::new("nothing was written, because of these:").details(faults);
    ensure!(problem.details.is_empty(), problem.hint("choose among them with --only or --exclude"));
    Ok(outputs)
}

/// Each with the path that it asks for.
fn layers<'a>(images: &'a Images, image: &Image) -> Result<Vec<(String, &'a Descriptor)>> {
    let manifest = images.content.manifests.get(&image.descriptor.digest).context("its manifest is missing")?;
    if let Some(config) = manifest.config.as_ref().filter(|_| image.kind == Some(Kind::Chart)) {
        let metadata: Metadata = serde_json::from_slice(&blob_of(images, config)?.read(MANIFEST_BYTES)?)
            .context("its config does not say what the chart is called")?;
        let archives = manifest.layers().iter().filter(|layer| layer.media_type == CHART_LAYER);
        return Ok(archives.map(|layer| (metadata.file_name(), layer)).collect());
    }
    let titled = |layer: &'a Descriptor| {
        let ending = if layer.annotation(ORAS_FOLDER) == Some("true") { ".tar.gz" } else { "" };
        (format!("{}{ending}", layer.annotation(TITLE).unwrap_or_default()), layer)
    };
    Ok(manifest.layers().iter().map(titled).collect())
}

fn blob_of(images: &Images, part: &Descriptor) -> Result<Blob> {
    images.content.blobs.get(&part.digest).cloned().with_context(|| format!("its blob {} is only a URL", part.digest))
}
