//! The bytes that a run may have to send: the images, and their chunks.

use super::{objects, transport};
use crate::model::{Chunks, Content, Failure, Fault, Inventory, LastAdd, Result, SeedSpec, Via};
use crate::placement::limits;
use crate::pods::Source;
use anyhow::Context;
use ociseed_base::{Events, Problem};
use ociseed_images::Images;
use ociseed_images::pack::Packed;
use ociseed_kube::Object;
use ociseed_node::Injectors;
use ociseed_registry::digest::Digest;
use std::sync::Arc;

/// Smaller than the programs' ConfigMaps, so that they pass wherever those do.
const SMALL_CHUNK_BYTES: u64 = 512 << 10;

pub struct Payload {
    pub images: Arc<Images>,
    packed: Option<Packed>,
}

impl Payload {
    /// Packs the images if they are few enough for `--via auto` to use ConfigMaps, since only packing tells.
    pub async fn new(images: Images, via: Option<Via>, events: &Events) -> Result<Self> {
        let mut payload = Self { images: images.into(), packed: None };
        if via.is_none() && !payload.images.named.is_empty() && payload.images.is_local() {
            payload.pack(transport::AUTO_LIMIT_BYTES, events).await?;
        }
        Ok(payload)
    }

    pub fn content(&self) -> Content {
        let index = self.images.index();
        Content {
            index: Digest::of(&index),
            index_bytes: index.into(),
            last_add: LastAdd::default(),
            images: self.images.summaries(),
            blob_sizes: self.images.blob_sizes().collect(),
            bytes_to_send: self.images.size(),
            is_small: self.packed.is_some(),
        }
    }

    /// Leaves no chunks if they come to more than `limit`.
    async fn pack(&mut self, limit: u64, events: &Events) -> anyhow::Result<()> {
        let images = self.images.clone();
        let events = events.clone();
        self.packed = tokio::task::spawn_blocking(move || Packed::within(&images, limit, &events)).await??;
        Ok(())
    }

    /// The chunks for a seed in etcd. `no_stream` is why `auto` has put a large payload there, if it has.
    pub async fn chunks_for(&mut self, spec: &SeedSpec, no_stream: Option<Problem>, events: &Events) -> Result<Chunks> {
        if !self.images.is_local() {
            Arc::make_mut(&mut self.images).download(events).await?;
        }
        if self.packed.is_none() {
            self.pack(transport::limit(&spec.settings), events).await?;
        }
        let Some(packed) = &mut self.packed else {
            return Err(Failure::new(Fault::TooLargeForEtcd, transport::too_large(&spec.settings, no_stream)));
        };
        if let Some(no_stream) = no_stream {
            let message = format!("{}; it goes through etcd instead", no_stream.message);
            events.warning(Problem::new(message).details(no_stream.details).to_string());
        }
        if spec.storage.has_small_chunks() && packed.chunks.iter().any(|chunk| chunk.size() > SMALL_CHUNK_BYTES) {
            *packed = packed.split(SMALL_CHUNK_BYTES)?;
        }
        let id_of = |digest: &Digest| digest.hex()[..20].to_owned();
        let records = &packed.seed_file.chunks;
        Ok(Chunks {
            sha256: packed.seed_file.sha256.clone(),
            ids: records.iter().map(|record| id_of(&record.sha256)).collect(),
            seed_file_id: id_of(&Digest::of(&packed.seed_file.to_bytes())),
            memory_mib: limits::memory_for(records.iter().map(|record| record.size)),
        })
    }

    /// The size of the chunks of `spec` that the cluster does not have.
    pub fn missing_bytes(&self, spec: &SeedSpec, inventory: &Inventory) -> u64 {
        let files = objects::files(spec);
        let missing = files.iter().filter(|file| !inventory.objects.contains_key(&file.object.key()));
        missing.map(|file| self.size_of(file.source)).sum()
    }

    /// For progress, which counts only the chunks.
    pub fn size_of(&self, source: Source) -> u64 {
        match (source, &self.packed) {
            (Source::Chunk(number), Some(packed)) => packed.chunks.get(number).map_or(0, |chunk| chunk.size()),
            _ => 0,
        }
    }

    /// Puts its content into a file's object.
    pub fn fill(&self, mut object: Object, source: Source, injectors: &Injectors) -> anyhow::Result<Object> {
        let packed = || self.packed.as_ref().context("the payload is not packed");
        let content = match source {
            Source::Injector(_) | Source::AgentChunk(..) => source.program_bytes(injectors)?,
            Source::Chunk(number) => packed()?.chunks.get(number).context("there is no such chunk")?.to_vec()?.into(),
            Source::SeedFile => packed()?.seed_file.to_bytes().into(),
        };
        object.file = Some((source.key(), content));
        Ok(object)
    }
}
