//! The bytes that a run may have to send: the images, their chunks, and the injectors.

use super::transport;
use crate::model::{Chunks, Content, Failure, Fault, Inputs, Result, SeedSpec, Via};
use crate::placement::{Tried, limits};
use crate::pods::Source;
use anyhow::Context;
use ociseed_base::{Events, Problem};
use ociseed_images::Images;
use ociseed_images::pack::Packed;
use ociseed_kube::Object;
use ociseed_node::Injectors;
use ociseed_registry::digest::Digest;
use std::sync::Arc;

/// Smaller than the injector, so that they pass wherever it does.
const SMALL_CHUNK_BYTES: u64 = 512 << 10;

pub struct Payload {
    pub images: Arc<Images>,
    pub injectors: Injectors,
    packed: Option<Packed>,
}

impl Payload {
    /// Packs the images if they are few enough for `--via auto` to use ConfigMaps, since only packing tells.
    pub async fn new(images: Images, injectors: Injectors, via: Option<Via>, events: &Events) -> Result<Self> {
        let mut payload = Self { images: images.into(), injectors, packed: None };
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
            last_add: Default::default(),
            images: self.images.summaries(),
            blob_sizes: self.images.blob_sizes().collect(),
            unheld: self.images.size(),
            is_small: self.packed.is_some(),
        }
    }

    /// Leaves no chunks if they come to more than `limit`.
    async fn pack(&mut self, limit: u64, events: &Events) -> anyhow::Result<()> {
        let (images, events) = (self.images.clone(), events.clone());
        self.packed = tokio::task::spawn_blocking(move || Packed::within(&images, limit, &events)).await??;
        Ok(())
    }

    /// Completes a spec with its chunks, unless it is for a stream or keeps those that it has.
    pub async fn attach(
        &mut self,
        spec: SeedSpec,
        inputs: &Inputs,
        tried: &Tried,
        events: &Events,
    ) -> Result<SeedSpec> {
        if spec.via == Via::Stream || !inputs.options.has_sources() {
            return Ok(spec);
        }
        if !self.images.is_local() {
            Arc::make_mut(&mut self.images).download(events).await?;
        }
        if self.packed.is_none() {
            self.pack(transport::limit(&spec), events).await?;
        }
        let fallback = transport::fallback(&spec, inputs, tried);
        let Some(packed) = &mut self.packed else {
            return Err(Failure::new(Fault::TooLargeForEtcd, transport::too_large(&spec, fallback)));
        };
        if let Some(no_stream) = fallback {
            let message = format!("{}; it goes through etcd instead", no_stream.message);
            events.warning(Problem::new(message).details(no_stream.details).to_string());
        }
        if spec.has_small_chunks && packed.chunks.iter().any(|chunk| chunk.size() > SMALL_CHUNK_BYTES) {
            *packed = packed.split(SMALL_CHUNK_BYTES)?;
        }
        let (id, records) = (|digest: &Digest| digest.hex()[..20].to_owned(), &packed.seed_file.chunks);
        let chunks = Chunks {
            sha256: packed.seed_file.sha256.clone(),
            ids: records.iter().map(|record| id(&record.sha256)).collect(),
            seed_file_id: id(&Digest::of(&packed.seed_file.to_bytes())),
            memory_mib: limits::memory_for(records.iter().map(|record| record.size)),
        };
        Ok(SeedSpec { chunks: Some(chunks), ..spec })
    }

    /// The size of the chunks of `spec` that the cluster lacks.
    pub fn lacking_bytes(&self, spec: &SeedSpec, inputs: &Inputs) -> u64 {
        let files = super::files(spec);
        let absent = files.iter().filter(|file| !inputs.running.inventory.objects.contains_key(&file.object.key()));
        absent.map(|file| self.size_of(file.source)).sum()
    }

    /// For progress, which counts only the chunks.
    pub fn size_of(&self, source: Source) -> u64 {
        match (source, &self.packed) {
            (Source::Chunk(number), Some(packed)) => packed.chunks.get(number).map_or(0, |chunk| chunk.size()),
            _ => 0,
        }
    }

    /// Puts its content into a file's object.
    pub fn fill(&self, mut object: Object, source: Source) -> anyhow::Result<Object> {
        let packed = || self.packed.as_ref().context("the payload is not packed");
        let content = match source {
            Source::Injector(arch) => self.injectors.get(arch)?.binary.clone(),
            Source::Chunk(number) => packed()?.chunks.get(number).context("there is no such chunk")?.to_vec()?.into(),
            Source::SeedFile => packed()?.seed_file.to_bytes().into(),
        };
        object.file = Some((source.key(), content));
        Ok(object)
    }
}
