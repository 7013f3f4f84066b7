//! Immutable ConfigMaps or Secrets that hold one file, and are named by its content.

use super::metadata::ObjectSettings;
use crate::model::Component;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use k8s_openapi::api::core::v1::ConfigMap;
use ociseed_kube::Object;
use ociseed_node::{Arch, Injectors};

/// An object without its content, which is read only when it is sent.
pub struct File {
    pub object: Object,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Injector(Arch),
    AgentChunk(Arch, usize),
    Chunk(usize),
    SeedFile,
}

impl Source {
    /// The key of the content in its object. All chunks have the same, so that one can move without being sent again.
    pub fn key(self) -> &'static str {
        if matches!(self, Self::Injector(_)) { "ociseed-injector" } else { "data" }
    }

    /// The content of an injector's file, or of an agent's.
    pub fn program_bytes(self, injectors: &Injectors) -> Result<Bytes> {
        match self {
            Self::Injector(arch) => Ok(injectors.get(arch)?.binary.clone()),
            Self::AgentChunk(arch, number) => {
                injectors.get(arch)?.agent.chunks().into_iter().nth(number).context("the agent has no such chunk")
            }
            Self::Chunk(_) | Self::SeedFile => bail!("this file is part of the payload"),
        }
    }
}

pub fn injector_file(settings: ObjectSettings, arch: Arch) -> Option<File> {
    let id = settings.programs.injectors.get(&arch)?;
    Some(program_file(settings, &format!("-injector-{arch}-{id}"), Source::Injector(arch)))
}

/// In order. The seed of an earlier release has none.
pub fn agent_files(settings: ObjectSettings, arch: Arch) -> Vec<File> {
    let Some(agent) = settings.programs.agents.get(&arch) else { return Vec::new() };
    let mut files = Vec::new();
    for number in 0..agent.chunks {
        let suffix = format!("-agent-{arch}-{}-{number}", &agent.sha256.hex()[..12]);
        files.push(program_file(settings, &suffix, Source::AgentChunk(arch, number)));
    }
    files
}

fn program_file(settings: ObjectSettings, suffix: &str, source: Source) -> File {
    let metadata = settings.metadata(suffix, Component::Injector);
    let map = ConfigMap { metadata, immutable: Some(true), ..Default::default() };
    File { object: Object::from(&map), source }
}
