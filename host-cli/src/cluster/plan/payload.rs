//! A payload as immutable ConfigMaps or Secrets, each named by its content.

use super::Planner;
use super::limits::memory_for;
use crate::cluster::api::{Kind, Object};
use crate::cluster::seed::Component;
use crate::extent::Extent;
use crate::pack::Packed;
use ociseed_registry::digest::Digest;
use ociseed_registry::payload::{SeedFile, chunk_name};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The same in every object, so that a chunk can move to another position without being sent again.
const FILE: &str = "data";

pub struct PayloadObjects {
    /// Each once, however often its content occurs.
    pub objects: Vec<Object>,
    pub sha256: Digest,
    /// One projected volume that gives each file its name.
    pub volume: Value,
    /// See [`memory_for`].
    pub memory_mib: u64,
}

impl Planner<'_> {
    pub fn payload(&self, packed: &Packed, kind: Kind) -> PayloadObjects {
        let seed_file = packed.seed_file.to_bytes();
        let chunks = packed.seed_file.chunks.iter().zip(&packed.chunks).enumerate();
        let files = chunks
            .map(|(number, (record, content))| ("chunk", chunk_name(number), record.sha256.clone(), content.clone()))
            .chain([("payload", SeedFile::NAME.into(), Digest::of(&seed_file), Extent::in_memory(seed_file))]);

        let (mut objects, mut sources) = (BTreeMap::new(), Vec::new());
        for (role, path, digest, content) in files {
            let object = self.object(
                kind,
                &format!("-{role}-{}", &digest.hex()[..20]),
                Component::Payload,
                json!({"immutable": true}),
            );
            let source = if kind == Kind::Secret { "secret" } else { "configMap" };
            sources.push(json!({source: {"name": object.key.name, "items": [{"key": FILE, "path": path}]}}));
            objects.insert(object.key.clone(), Object { file: Some((FILE, content)), ..object });
        }
        let volume = json!({"defaultMode": 0o444, "sources": sources});
        PayloadObjects {
            objects: objects.into_values().collect(),
            sha256: packed.seed_file.sha256.clone(),
            volume,
            memory_mib: memory_for(packed),
        }
    }
}
