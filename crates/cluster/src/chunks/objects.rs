//! The chunks as immutable ConfigMaps or Secrets that are named by their content.

use crate::model::{Chunks, Component, SeedSpec, Via};
use crate::pods::{File, ObjectSettings, Source};
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapProjection, KeyToPath, ProjectedVolumeSource, Secret, SecretProjection, VolumeProjection,
};
use ociseed_kube::Object;
use ociseed_registry::payload::{SeedFile, chunk_name};
use std::collections::BTreeMap;

/// One file of the payload.
struct Part {
    source: Source,
    /// Follows the seed's name in that of its object.
    suffix: String,
    /// Its name in the pod.
    path: String,
}

fn parts(chunks: &Chunks) -> Vec<Part> {
    let mut parts = Vec::new();
    for (number, id) in chunks.ids.iter().enumerate() {
        parts.push(Part { source: Source::Chunk(number), suffix: format!("-chunk-{id}"), path: chunk_name(number) });
    }
    let suffix = format!("-payload-{}", chunks.seed_file_id);
    parts.push(Part { source: Source::SeedFile, suffix, path: SeedFile::NAME.into() });
    parts
}

/// Each once, however often its content occurs.
pub fn files(spec: &SeedSpec) -> Vec<File> {
    let mut files = Vec::new();
    let Some(chunks) = spec.storage.chunks() else { return files };
    let distinct: BTreeMap<String, Source> = parts(chunks).into_iter().map(|part| (part.suffix, part.source)).collect();
    for (suffix, source) in distinct {
        let metadata = ObjectSettings::of(spec).metadata(&suffix, Component::Payload);
        let object = if spec.via() == Via::Secret {
            Object::from(&Secret { metadata, immutable: Some(true), ..Default::default() })
        } else {
            Object::from(&ConfigMap { metadata, immutable: Some(true), ..Default::default() })
        };
        files.push(File { object, source });
    }
    files
}

/// One volume that gives each file its name.
pub fn volume(spec: &SeedSpec, chunks: &Chunks) -> ProjectedVolumeSource {
    let mut sources = Vec::new();
    for Part { source, suffix, path } in parts(chunks) {
        let name = format!("{}{suffix}", spec.seed.name);
        let items = Some(vec![KeyToPath { key: source.key().into(), path, mode: None }]);
        let mut projection = VolumeProjection::default();
        if spec.via() == Via::Secret {
            projection.secret = Some(SecretProjection { name, items, optional: None });
        } else {
            projection.config_map = Some(ConfigMapProjection { name, items, optional: None });
        }
        sources.push(projection);
    }
    ProjectedVolumeSource { default_mode: Some(0o444), sources: Some(sources) }
}
