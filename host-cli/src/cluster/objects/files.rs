//! The injector and the chunks, as immutable ConfigMaps or Secrets that are named by their content.

use super::metadata::Settings;
use crate::cluster::k8s::Object;
use crate::cluster::model::options::Via;
use crate::cluster::model::spec::Chunks;
use crate::cluster::model::{Component, SeedSpec};
use crate::injectors::Arch;
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapProjection, KeyToPath, ProjectedVolumeSource, Secret, SecretProjection, VolumeProjection,
};
use ociseed_registry::payload::{SeedFile, chunk_name};
use std::collections::BTreeMap;

/// An object without its content, which is read only when it is sent.
pub struct File {
    pub object: Object,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Injector(Arch),
    Chunk(usize),
    SeedFile,
}

impl Source {
    /// The key of the content in its object. All chunks have the same, so that one can move without being sent again.
    pub fn key(self) -> &'static str {
        if matches!(self, Self::Injector(_)) { "ociseed-injector" } else { "data" }
    }
}

pub fn injector(settings: Settings, arch: Arch) -> Option<File> {
    let metadata =
        settings.metadata(&format!("-injector-{arch}-{}", settings.injectors.get(&arch)?), Component::Injector);
    let map = ConfigMap { metadata, immutable: Some(true), ..Default::default() };
    Some(File { object: Object::from(&map), source: Source::Injector(arch) })
}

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
pub fn payload(spec: &SeedSpec) -> Vec<File> {
    let distinct: BTreeMap<_, _> =
        spec.chunks.iter().flat_map(parts).map(|(source, suffix, _)| (suffix, source)).collect();
    let file = |(suffix, source): (String, Source)| {
        let (metadata, immutable) = (Settings::of(spec).metadata(&suffix, Component::Payload), Some(true));
        let object = match spec.via {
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
        match spec.via {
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
