//! The keys by which sources must be signed, from the flags and from a running seed.

use super::Context;
use crate::cli::Sources;
use anyhow::{Context as _, Result};
use ociseed_cluster::Settings;
use ociseed_images::signatures::{self, Carrier, Demand, Key};
use ociseed_images::{Image, Images};
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The keys are in base64, as a seed's record stores them.
pub struct Trust {
    images: BTreeSet<String>,
    payloads: BTreeSet<String>,
}

/// Where some images have come from.
pub struct Origins {
    pub carriers: Vec<Carrier>,
    /// The charts and files that this run has made, and that so cannot have a signature.
    pub made: BTreeSet<Digest>,
}

impl Trust {
    pub fn of(sources: &Sources) -> Result<Self> {
        let images = keys_in(&sources.verify_key, "--verify-key")?;
        let payloads = keys_in(&sources.signed_by, "--signed-by")?;
        Ok(Self {
            images: images.iter().map(Key::to_base64).collect(),
            payloads: payloads.iter().map(Key::to_base64).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.payloads.is_empty()
    }

    /// Has a seed remember the keys.
    pub fn store_in(&self, settings: &mut Settings) {
        settings.verify_keys = self.images.clone();
        settings.signed_by = self.payloads.clone();
    }

    pub fn with_those_of_the_seed(self, stored: &Settings, context: &Context<'_>) -> Self {
        if !stored.verify_keys.is_subset(&self.images) {
            context.events.note("The seed was given --verify-key, so new images must be signed too");
        }
        if !stored.signed_by.is_subset(&self.payloads) {
            context.events.note("The seed was given --signed-by, so new payloads must be signed too");
        }
        Self { images: &self.images | &stored.verify_keys, payloads: &self.payloads | &stored.signed_by }
    }

    pub fn image_keys(&self) -> Result<Vec<Key>> {
        self.images.iter().map(|text| Key::from_base64(text)).collect()
    }

    pub fn checks_payloads(&self) -> bool {
        !self.payloads.is_empty()
    }

    /// Refuses what is not signed as it should be.
    pub async fn check(
        &self,
        images: Images,
        origins: &Origins,
        keeps_going: bool,
        context: &Context<'_>,
    ) -> Result<Images> {
        if self.checks_payloads() {
            let keys = self.payloads.iter().map(|text| Key::from_base64(text)).collect::<Result<Vec<_>>>()?;
            signatures::require_signed(&origins.carriers, &keys)?;
            context.events.note("The payload's signature is valid");
        }
        if self.images.is_empty() {
            return Ok(images);
        }
        let is_vouched_for = |image: &Image| {
            origins.made.contains(&image.descriptor.digest) || (image.kind.is_some() && self.checks_payloads())
        };
        let demand = Demand { by: "--verify-key", keys: &self.image_keys()?, is_for: &|image| !is_vouched_for(image) };
        context.interrupt.unless(signatures::verify(images, &demand, keeps_going, &context.events)).await
    }
}

/// `given_by` is the flag or the key that has named the files.
pub fn keys_in(paths: &[PathBuf], given_by: &str) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    for path in paths {
        keys.extend(read_keys(path).with_context(|| format!("{given_by} {}", path.display()))?);
    }
    Ok(keys)
}

fn read_keys(path: &Path) -> Result<Vec<Key>> {
    let bytes = std::fs::read(path)?;
    Key::all_in(&encoding_rs::UTF_8.decode(&bytes).0)
}
