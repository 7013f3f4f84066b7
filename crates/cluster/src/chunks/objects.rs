//! The chunks as immutable ConfigMaps or Secrets that are named by their content.

use crate::model::{Chunks, Component, SeedSpec, Via};
use crate::pods::{File, ObjectSettings, Source};
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapProjection, KeyToPath, ProjectedVolumeSource, Secret, SecretProjection, VolumeProjection,
};
use ociseed_kube::Object;
use ociseed_registry::payload::{SeedFile, chunk_name};
use std::collections::BTreeMap;

/// Each file's source, the suffix of its object's name, and its name in the pod.
fn parts(chunks: &Chunks) -> impl Iterator<Item = (Source, String, String)> {
    let ids = chunks.ids.iter().enumerate();
    ids.map(|(number, id)| (Source::Chunk(number), format!("-chunk-{id}"), chunk_name(number))).chain([(
        Source::SeedFile,
        format!("-payload-{}", chunks.seed_file_id),
        SeedFile::NAME.into(),
    )])
}

/// Each once, however often its content occurs.
pub fn files(spec: &SeedSpec) -> Vec<File> {
    let distinct: BTreeMap<_, _> =
        spec.storage.chunks().into_iter().flat_map(parts).map(|(source, suffix, _)| (suffix, source)).collect();
    let file = |(suffix, source): (String, Source)| {
        let (metadata, immutable) = (ObjectSettings::of(spec).metadata(&suffix, Component::Payload), Some(true));
        let object = match spec.via() {
            Via::Secret => Object::from(&Secret { metadata, immutable, ..Default::default() }),
            _ => Object::from(&ConfigMap { metadata, immutable, ..Default::default() }),
        };
        File { object, source }
    };
    distinct.into_iter().map(file).collect()
}

/// One volume that gives each file its name.
pub fn volume(spec: &SeedSpec, chunks: &Chunks) -> ProjectedVolumeSource {
    let project = |(source, suffix, path): (Source, String, String)| {
        let name = format!("{}{suffix}", spec.seed.name);
        let items = Some(vec![KeyToPath { key: source.key().into(), path, mode: None }]);
        match spec.via() {
            Via::Secret => VolumeProjection {
                secret: Some(SecretProjection { name, items, optional: None }),
                ..Default::default()
            },
            _ => VolumeProjection {
                config_map: Some(ConfigMapProjection { name, items, optional: None }),
                ..Default::default()
            },
        }
    };
    ProjectedVolumeSource { default_mode: Some(0o444), sources: Some(parts(chunks).map(project).collect()) }
}
