//! What the sources give and every later stage takes: named images and the blobs that they need.

mod blob;
mod content;
pub mod download;
pub mod edit;
pub mod inventory;
pub mod kind;
pub mod legal;
pub mod omitted;
pub mod platform;
pub mod receipt;
mod referrers;
mod summary;

pub use blob::{Blob, CORRUPT_DOWNLOAD, Checker, Omission, Patch, Presence, Supplier};
pub use content::Content;
pub use kind::Kind;
pub use referrers::Referrers;
pub use summary::{Summary, attachments_in, superseded_tag};

use crate::spool::Spool;
use anyhow::Result;
use ociseed_base::{Events, Failures, Problem};
use ociseed_registry::digest::Digest;
use ociseed_registry::index;
use ociseed_registry::manifest::{Annotations, Descriptor, Platform, write_index};
use ociseed_registry::name::{ImageName, Tag};
use ociseed_registry::store::{self, Store};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

const BUFFER_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct Image {
    pub name: ImageName,
    pub alias_of: Option<ImageName>,
    /// With its true media type.
    pub descriptor: Descriptor,
    /// Those that are present. None for an artifact.
    pub platforms: BTreeSet<Platform>,
    /// If it is a chart or files.
    pub kind: Option<Kind>,
    /// Of everything that it reaches.
    pub size: u64,
    /// The source had no manifest for it, so no registry has seen this digest.
    pub has_new_digest: bool,
    /// The tag that it had until `add` gave that to another image. It is named by its digest since.
    pub superseded_tag: Option<Tag>,
}

#[derive(Clone, Debug, Default)]
pub struct Images {
    /// Sorted by name.
    pub named: Vec<Image>,
    /// Signatures and the like that have no name, and go wherever their subject does. Sorted by digest.
    pub referrers: Vec<Descriptor>,
    pub content: Content,
}

impl Images {
    pub fn size(&self) -> u64 {
        self.blob_sizes().sum()
    }

    pub fn blob_sizes(&self) -> impl Iterator<Item = u64> {
        self.content.blobs.values().map(Blob::size)
    }

    pub fn referrers_by_subject(&self) -> Referrers<'_> {
        Referrers::among(self.referrers.iter().map(|referrer| &referrer.digest), &self.content)
    }

    /// Those that a delta has left out, and no other source has.
    pub fn omitted(&self) -> impl Iterator<Item = &Blob> {
        self.content.blobs.values().filter(|blob| blob.is_omitted())
    }

    /// With the files of a delta's patches.
    pub fn local(&self) -> impl Iterator<Item = &Blob> {
        self.content.blobs.values().filter(|blob| blob.is_local()).chain(self.patch_files())
    }

    /// All that a payload of them holds.
    pub fn carried(&self) -> impl Iterator<Item = &Blob> {
        self.content.blobs.values().filter(|blob| !blob.is_omitted()).chain(self.patch_files())
    }

    pub fn patch_files(&self) -> impl Iterator<Item = &Blob> {
        self.omitted().flat_map(Blob::patches).map(|patch| &patch.file)
    }

    pub fn is_local(&self) -> bool {
        self.content.blobs.values().all(Blob::is_local)
    }

    /// Fetches all that is still in a registry or a seed.
    pub async fn download(&mut self, events: &Events) -> Result<()> {
        download::all(self.content.blobs.values_mut(), events).await
    }

    /// The same, but the images whose blobs cannot be had are taken out, and given with the cause.
    pub async fn download_most(&mut self, events: &Events) -> Failures {
        let failed = download::most(self.content.blobs.values_mut(), events).await;
        let failures;
        (*self, failures) = std::mem::take(self).without_users_of(&failed);
        failures
    }

    /// Takes out each image that needs one of the `failed` blobs, and gives it with that cause.
    fn without_users_of(self, failed: &BTreeMap<Digest, Problem>) -> (Self, Failures) {
        let mut lost = BTreeMap::new();
        if !failed.is_empty() {
            let referrers = self.referrers_by_subject();
            for image in &self.named {
                let needed = referrers.needed_by(&image.descriptor.digest);
                if let Some(cause) = needed.iter().find_map(|digest| failed.get(digest)) {
                    lost.insert(image.name.clone(), cause.clone());
                }
            }
        }
        let rest = edit::keep(self, |_| true, |image| lost.contains_key(&image.name));
        (rest, Failures(lost.into_iter().map(|(name, problem)| (name.to_string(), problem)).collect()))
    }

    /// The payload's `index.json`.
    pub fn index(&self) -> Vec<u8> {
        let named: Vec<Descriptor> = self.named.iter().map(Image::index_entry).collect();
        write_index(&named.iter().chain(&self.referrers).collect::<Vec<_>>())
    }

    pub fn summaries(&self) -> Vec<Summary> {
        let mut summaries = Vec::new();
        for image in &self.named {
            let children = self.content.manifests_below(&image.descriptor.digest);
            summaries.push(Summary { children, ..Summary::of(image) });
        }
        summaries
    }

    /// Reads every local blob, which checks it.
    pub fn verify(&self, events: &Events) -> Result<()> {
        events.transfer("Verifying", self.local().map(Blob::size).sum());
        on_all_cores(self.local().collect(), |blob| {
            let buffer_bytes = blob.size().clamp(1, BUFFER_BYTES) as usize;
            io::copy(&mut io::BufReader::with_capacity(buffer_bytes, blob.open()?), &mut io::sink())?;
            events.advanced(blob.size());
            Ok(())
        })
    }

    /// A verified private copy, so that what is served does not change when a source does.
    pub fn to_store(&self, events: &Events) -> Result<Store> {
        events.transfer("Verifying", self.size());
        let spool = Spool::default();
        let mut copies = Vec::new();
        for blob in self.content.blobs.values() {
            copies.push((blob, spool.reserve(blob.size())?));
        }
        on_all_cores(copies, |(blob, slot)| {
            slot.fill(&mut blob.open()?)?;
            events.advanced(blob.size());
            Ok(())
        })?;
        let mut rest = store::map(&*spool.file()?)?;
        let mut store = Store::default();
        store.index = self.index().into();
        for (digest, blob) in &self.content.blobs {
            store.insert_verified(digest.clone(), rest.split_to(blob.size() as usize));
        }
        Ok(store)
    }
}

/// Of several failures it gives the first, so that a run says the same each time.
fn on_all_cores<T: Send>(items: Vec<T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    items.into_par_iter().with_max_len(1).find_map_first(|item| work(item).err()).map_or(Ok(()), Err)
}

impl Image {
    fn index_entry(&self) -> Descriptor {
        let mut annotations = Annotations::from([
            (index::NAME.into(), self.name.to_string()),
            (index::REF_NAME.into(), self.name.to_string()),
        ]);
        annotations.extend(self.alias_of.iter().map(|existing| (index::ALIAS_OF.into(), existing.to_string())));
        annotations.extend(Summary::of(self).annotations());
        Descriptor { annotations: Some(annotations), ..self.descriptor.clone() }
    }
}
