//! Immutable ConfigMaps or Secrets that hold one file, and are named by its content.

use super::metadata::ObjectSettings;
use crate::model::Component;
use k8s_openapi::api::core::v1::ConfigMap;
use ociseed_kube::Object;
use ociseed_node::Arch;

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

pub fn injector_file(settings: ObjectSettings, arch: Arch) -> Option<File> {
    let metadata =
        settings.metadata(&format!("-injector-{arch}-{}", settings.injectors.get(&arch)?), Component::Injector);
    let map = ConfigMap { metadata, immutable: Some(true), ..Default::default() };
    Some(File { object: Object::from(&map), source: Source::Injector(arch) })
}
