//! The keys by which sources must be signed, from the flags and from a running seed.

use super::Context;
use crate::cli::Sources;
use anyhow::{Context as _, Result};
use ociseed_cluster::Settings;
use ociseed_cluster::key_fingerprint;
use ociseed_images::pack::{self, beside};
use ociseed_images::signatures::{self, Carrier, Demand, Key, Payload};
use ociseed_images::{Image, Images};
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The keys are in base64, as a seed's record stores them.
#[derive(Clone)]
pub struct Trust {
    images: BTreeSet<String>,
    payloads: BTreeSet<String>,
}

/// Where some images have come from.
pub struct Origins {
    pub carriers: Vec<Carrier>,
    /// The charts and files that this run has made, and that so cannot have a signature.
    pub made: BTreeSet<Digest>,
    /// `--expect-sha256`.
    pub expected: Vec<Digest>,
}

impl Origins {
    pub fn payloads(&self) -> impl Iterator<Item = &Payload> {
        self.carriers.iter().filter_map(|carrier| carrier.payload.as_ref())
    }

    /// Whether any source is a running seed or the backup of one. Those have several versions of an application.
    pub fn has_a_seeds_images(&self) -> bool {
        self.carriers.iter().any(|carrier| is_backup(carrier) || carrier.path.starts_with("seed:"))
    }

    /// Nobody has signed a backup, and anybody can forge one. So it passes for signed only if the user has given its checksum.
    pub fn is_a_backup_with_its_checksum(&self) -> bool {
        let is_expected =
            |carrier: &Carrier| carrier.payload.as_ref().is_some_and(|payload| self.expected.contains(&payload.sha256));
        !self.carriers.is_empty() && self.carriers.iter().all(|carrier| is_backup(carrier) && is_expected(carrier))
    }
}

fn is_backup(carrier: &Carrier) -> bool {
    let has_a_history = carrier.payload.as_ref().is_some_and(|payload| payload.beside.has(beside::HISTORY));
    has_a_history || !pack::settings_in(&carrier.path).is_empty()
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

    pub fn fingerprints(&self) -> BTreeSet<String> {
        self.images.iter().chain(&self.payloads).map(|key| key_fingerprint(key)).collect()
    }

    /// The fingerprint of the key that has signed the first source.
    pub fn signer_of(&self, origins: &Origins) -> Option<String> {
        let carrier = origins.carriers.first()?;
        let has_signed = |text: &&String| Key::from_base64(text).is_ok_and(|key| carrier.is_signed_by(&key));
        self.payloads.iter().find(has_signed).map(|text| key_fingerprint(text))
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
        if self.checks_payloads() && origins.is_a_backup_with_its_checksum() {
            context.events.note("The backup has the checksum that was given, so it passes for signed");
        } else if self.checks_payloads() {
            let keys = self.payloads.iter().map(|text| Key::from_base64(text)).collect::<Result<Vec<_>>>()?;
            if let Err(mut problem) = signatures::require_signed(&origins.carriers, &keys) {
                if origins.carriers.iter().any(is_backup) {
                    problem.hints = vec![
                        "a backup passes for signed with --expect-sha256, and the checksum that `pack` printed for it"
                            .into(),
                    ];
                }
                return Err(problem.into());
            }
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

/// The fingerprints that the values of `--untrust` stand for.
pub fn untrusted(given: &[PathBuf]) -> Result<BTreeSet<String>> {
    let mut fingerprints = BTreeSet::new();
    for path in given {
        let text = path.to_string_lossy().to_ascii_lowercase();
        if !path.exists() && !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            fingerprints.insert(text);
        } else {
            let keys = keys_in(std::slice::from_ref(path), "--untrust")?;
            fingerprints.extend(keys.iter().map(|key| key_fingerprint(&key.to_base64())));
        }
    }
    Ok(fingerprints)
}

fn read_keys(path: &Path) -> Result<Vec<Key>> {
    let bytes = std::fs::read(path)?;
    Key::all_in(&encoding_rs::UTF_8.decode(&bytes).0)
}
