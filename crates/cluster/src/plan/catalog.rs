//! Notes which images the seed is to serve, and since which generation it has each.

use crate::model::{Catalog, Command, Content, Running, SeedSpec, StoredSettings};
use ociseed_images::Summary;
use ociseed_registry::digest::Digest;
use std::collections::BTreeMap;

pub fn plan(command: &Command, content: &Content, running: &Running) -> Catalog {
    let generation = generation(&content.index, running);
    let (names, added) = match running.spec() {
        Some(old) if !command.has_sources() => (old.catalog.names.clone(), old.catalog.added.clone()),
        _ => {
            let names = content.images.iter().map(|image| image.name.clone()).collect();
            (Some(names), generations(&content.images, generation, running))
        }
    };
    Catalog { index: Some(content.index.clone()), names, added, last_add: content.last_add.clone(), generation }
}

/// A stream's replicas store its settings. Other settings need a new generation, so that a replica which is away takes them
/// up later, and so that a record from before them can be told to be outdated.
pub fn for_the_settings(spec: &SeedSpec, running: &Running) -> Catalog {
    let mut catalog = spec.catalog.clone();
    if let Some(old) = running.finished()
        && old.spec.is_stream()
        && (!old.has_todays_settings() || StoredSettings::of(&old.spec) != StoredSettings::of(spec))
    {
        catalog.generation = catalog.generation.max(old.spec.catalog.generation.saturating_add(1));
    }
    catalog
}

/// It rises with the images, so that each replica switches to them.
fn generation(index: &Digest, running: &Running) -> u64 {
    let Some(old) = &running.record else { return 1 };
    let old_catalog = &old.spec.catalog;
    if old.is_finished && old_catalog.index.as_ref() == Some(index) {
        return old_catalog.generation.max(1);
    }
    old_catalog.generation.saturating_add(1)
}

/// For each image, the generation since which its name has stood for it.
fn generations(images: &[Summary], now: u64, running: &Running) -> Vec<u64> {
    let before = running.finished_spec().map(|old| old.catalog.generations()).unwrap_or_default();
    let old_digests: BTreeMap<&String, &Digest> =
        running.images.iter().flatten().map(|image| (&image.name, &image.digest)).collect();
    let generation_of = |image: &Summary| {
        let has_moved = old_digests.get(&image.name).is_some_and(|old| **old != image.digest);
        let known = if has_moved { None } else { before.get(image.name.as_str()) };
        // An image that has just been superseded is as old as its tag was.
        let of_its_tag = || before.get(image.superseded_name()?.as_str());
        known.or_else(of_its_tag).copied().unwrap_or(now)
    };
    images.iter().map(generation_of).collect()
}
