//! `seed://`: the images of a running seed, with the names, digests and referrers that it has.

use super::formats::oci_layout;
use super::listing::{GivenName, Listing};
use super::registry::{Search, Wanted, look_up};
use crate::model::platform::PlatformFilter;
use crate::remote::SeedRegistry;
use crate::spool::Spool;
use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::Events;
use ociseed_net::PrivateSocket;
use ociseed_registry::digest::Digest;
use ociseed_registry::index::{self, Dialect};
use ociseed_registry::name::Reference;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Their requests share one connection.
const IMAGES_AT_ONCE: usize = 256;

/// A way to one of its replicas.
#[derive(Clone)]
pub struct OpenSeed {
    /// As a SOURCE is written.
    pub label: String,
    pub index: Bytes,
    pub port: Arc<PrivateSocket>,
    /// The entries of the index that cannot be had, and are left out.
    pub damaged: BTreeSet<Digest>,
}

pub async fn list(seed: &OpenSeed, filter: &PlatformFilter, spool: &Spool, events: &Events) -> Result<Listing> {
    let mut entries = index::descriptors(&seed.index)?;
    entries.retain(|entry| !seed.damaged.contains(&entry.digest));
    let mut listing = Listing {
        path: seed.label.clone().into(),
        roots: oci_layout::roots(&entries, Dialect::Ociseed)?,
        ..Default::default()
    };
    let has_referrers = listing.roots.iter().any(|root| root.name == GivenName::None);
    let search = if has_referrers { Search::Referrers } else { Search::Exactly(Default::default()) };
    let registry = SeedRegistry::at(seed.port.clone(), events)?;
    let wanted = listing.roots.iter().filter_map(|root| {
        let (GivenName::Full(name) | GivenName::Alias { name, .. }) = &root.name else { return None };
        let (remote, pinned) =
            (registry.repository(name.repository.served()), Reference::Digest(root.descriptor.digest.clone()));
        Some(Wanted {
            remote: remote.into(),
            name: name.clone(),
            pinned,
            search: search.clone(),
            origin: seed.label.clone(),
        })
    });
    let lookups =
        wanted.map(async |wanted| look_up(&wanted, filter, spool).await.with_context(|| wanted.name.to_string()));
    let found: Vec<Listing> = stream::iter(lookups).buffered(IMAGES_AT_ONCE).try_collect().await?;
    listing.blobs.known = found.into_iter().flat_map(|own| own.blobs.known).collect();
    // Those of other platforms or of damaged images were not looked for. Any other that is missing fails the reading.
    if !filter.0.is_empty() || !seed.damaged.is_empty() {
        listing.roots.retain(|root| listing.blobs.known.contains_key(&root.descriptor.digest));
    }
    Ok(listing)
}
