//! Which path each chart and file gets. The names come from the payload, so none is trusted.

use crate::artifacts::chart::Metadata;
use crate::artifacts::file;
use crate::model::kind::{CHART_LAYER, CHART_PROVENANCE, TITLE};
use crate::model::{Blob, Image, Images, Kind, edit};
use anyhow::{Context, Result};
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::Descriptor;
use ociseed_registry::name::ImageName;
use std::collections::{BTreeMap, BTreeSet};

/// oras stores a folder as a tar.gz with this annotation.
const ORAS_FOLDER: &str = "io.deis.oras.content.unpack";

pub struct Output {
    pub blob: Blob,
    pub is_executable: bool,
    pub kind: Kind,
    pub of: ImageName,
}

#[derive(Default)]
pub struct Plan {
    /// By their paths, which are relative and have no `..`.
    pub outputs: BTreeMap<String, Output>,
    /// With any, nothing may be written.
    pub faults: Vec<Fault>,
}

pub enum Fault {
    Unusable { of: ImageName, written: String },
    SamePath { path: String, first: ImageName, second: ImageName },
    FileAndFolder { path: String, file: ImageName, folder: ImageName },
}

impl Fault {
    pub fn names(&self) -> Vec<&ImageName> {
        match self {
            Self::Unusable { of, .. } => vec![of],
            Self::SamePath { first, second, .. } => vec![first, second],
            Self::FileAndFolder { file, folder, .. } => vec![file, folder],
        }
    }

    /// `call` says what to call each artifact.
    pub fn describe(&self, call: impl Fn(&ImageName) -> String) -> String {
        match self {
            Self::Unusable { of, written } => format!("{}: {written:?} is not a path inside the folder", call(of)),
            Self::SamePath { path, first, second } => format!("{} and {} are both {path}", call(first), call(second)),
            Self::FileAndFolder { path, file, folder } => {
                format!("{path} is a file of {}, and a folder of {}", call(file), call(folder))
            }
        }
    }
}

/// A superseded file has the same path as the one that has taken its place.
pub fn is_extracted(image: &Image) -> bool {
    matches!(image.kind, Some(Kind::Chart | Kind::File))
        && image.superseded_tag.is_none()
        && edit::signed_digest(image).is_none()
}

pub fn plan(images: &Images) -> Result<Plan> {
    let mut wanted = Vec::new();
    for image in images.named.iter().filter(|image| is_extracted(image)) {
        wanted.extend(outputs_of(images, image).with_context(|| image.name.to_string())?);
    }
    part_charts_of_one_name(&mut wanted);

    let Plan { mut outputs, mut faults } = Plan::default();
    for (written, output) in wanted {
        let Some(path) = file::usable_path(&written) else {
            faults.push(Fault::Unusable { of: output.of, written });
            continue;
        };
        match outputs.get(&path) {
            Some(other) if other.blob.digest != output.blob.digest => {
                faults.push(Fault::SamePath { path, first: other.of.clone(), second: output.of });
            }
            _ => {
                outputs.insert(path, output);
            }
        }
    }
    for (path, output) in &outputs {
        if let Some((above, file)) = path.match_indices('/').find_map(|(end, _)| outputs.get_key_value(&path[..end])) {
            faults.push(Fault::FileAndFolder { path: above.clone(), file: file.of.clone(), folder: output.of.clone() });
        }
    }
    Ok(Plan { outputs, faults })
}

/// Two publishers may each have a chart of one name and version. Each then goes into a folder that is called after its repository.
fn part_charts_of_one_name(wanted: &mut [(String, Output)]) {
    let mut digests = BTreeMap::<String, BTreeSet<_>>::new();
    for (path, output) in wanted.iter().filter(|(_, output)| output.kind == Kind::Chart) {
        digests.entry(path.clone()).or_default().insert(output.blob.digest.clone());
    }
    for (path, output) in wanted.iter_mut().filter(|(_, output)| output.kind == Kind::Chart) {
        if digests.get(path.trim_end_matches(".prov")).is_some_and(|archives| archives.len() > 1) {
            *path = format!("{}/{path}", output.of.repository.served());
        }
    }
}

/// Each with the path that it asks for.
fn outputs_of(images: &Images, image: &Image) -> Result<Vec<(String, Output)>> {
    let manifest = images.content.manifests.get(&image.descriptor.digest).context("its manifest is missing")?;
    let mut archive_name = None;
    if let Some(config) = &manifest.config
        && image.kind == Some(Kind::Chart)
    {
        let metadata: Metadata = serde_json::from_slice(&blob_of(images, config)?.read(MANIFEST_BYTES)?)
            .context("its config does not say what the chart is called")?;
        archive_name = Some(metadata.file_name());
    }

    let mut outputs = Vec::new();
    for layer in manifest.layers() {
        let title = layer.annotation(TITLE).unwrap_or_default();
        let (path, kind) = match (&archive_name, layer.media_type.as_str()) {
            (Some(name), CHART_LAYER) => (name.clone(), Kind::Chart),
            (Some(name), CHART_PROVENANCE) => (format!("{name}.prov"), Kind::Chart),
            (Some(_), _) => continue,
            (None, _) if layer.annotation(ORAS_FOLDER) == Some("true") => (format!("{title}.tar.gz"), Kind::File),
            (None, _) => (title.into(), Kind::File),
        };
        let is_executable = file::is_executable(layer);
        outputs.push((path, Output { blob: blob_of(images, layer)?, is_executable, kind, of: image.name.clone() }));
    }
    Ok(outputs)
}

fn blob_of(images: &Images, part: &Descriptor) -> Result<Blob> {
    images.content.blobs.get(&part.digest).cloned().with_context(|| format!("its blob {} is only a URL", part.digest))
}
