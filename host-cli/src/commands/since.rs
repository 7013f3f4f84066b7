//! `pack --since`: the sites that a delta is for.

use super::{Context, open};
use crate::cli;
use anyhow::{Context as _, Result, bail};
use ociseed_base::count;
use ociseed_images::cache::Cache;
use ociseed_images::inventory::{self, Inventory};
use ociseed_images::patches::Plan;
use ociseed_images::{Blob, Content, Images, Presence, omitted, signatures, sources};
use ociseed_registry::digest::Digest;
use std::sync::Arc;

#[derive(Default)]
pub struct Sites {
    /// One for each site.
    pub inventories: Vec<Inventory>,
    /// The blobs of those that were given as sources.
    content: Content,
}

impl Sites {
    pub async fn of(arguments: &cli::Pack, context: &Context<'_>) -> Result<Self> {
        let mut sites = Self::default();
        for since in &arguments.since {
            let receipts = sources::read_inventories(since.as_ref(), &context.events);
            if !receipts.is_empty() {
                context.events.note(format!(
                    "{} has the receipts of {}",
                    since.display(),
                    count(receipts.len(), "site")
                ));
                for (_, inventory) in receipts {
                    sites.inventories.push(inventory.context("--since")?);
                }
                continue;
            }
            let inventory = match sources::read_inventory(since.as_ref()).context("--since")? {
                Some(inventory) => inventory,
                None => {
                    let since = std::slice::from_ref(since);
                    let base = open::unchanged(since, &arguments.sources.access, &arguments.login, context).await?;
                    let inventory = Inventory::of(&base);
                    sites.content.absorb(base.content);
                    inventory
                }
            };
            sites.inventories.push(inventory);
        }
        if arguments.no_patch {
            for inventory in &mut sites.inventories {
                inventory.patch_format = 0;
            }
        }
        Ok(sites)
    }

    /// Leaves out the layers that every site has, and plans patches for the others.
    pub fn leave_out_of(&self, images: &mut Images, arguments: &cli::Pack, context: &Context<'_>) -> Result<Plan> {
        let sites = &self.inventories;
        let blobs = &images.content.blobs;
        let is_needed = |digest: &Digest| !blobs.get(digest).is_some_and(|blob| inventory::can_do_without(sites, blob));
        if let Some(missing_blobs) = omitted::lack(images, is_needed) {
            bail!(omitted::with_way_out(missing_blobs, None));
        }
        if sites.is_empty() {
            return Ok(Plan::default());
        }
        let mut given = images.content.clone();
        for blob in self.content.blobs.values() {
            given.add(blob.clone());
        }
        // The signatures stay, so that --verify-key can check a delta alone.
        let layers = inventory::dispensable(images, signatures::is_signature);
        inventory::omit(images, &layers, sites);
        if arguments.no_patch {
            return Ok(Plan::default());
        }
        let cache = context.registries(&arguments.sources.access).cache();
        Ok(Plan::of(images, &layers, sites, &|digest, size| old_layer(digest, size, &given, cache.as_ref())))
    }
}

/// From a source of this run, or else from the cache.
fn old_layer(digest: &Digest, size: u64, given: &Content, cache: Option<&Arc<Cache>>) -> Option<Blob> {
    if let Some(blob) = given.blobs.get(digest)
        && matches!(blob.presence, Presence::Local | Presence::Remote(_))
    {
        return Some(blob.clone());
    }
    let cache = cache?;
    if !cache.may_have(digest) {
        return None;
    }
    Some(Blob::elsewhere(digest.clone(), size, "the cache".into(), Presence::Remote(cache.clone())))
}
