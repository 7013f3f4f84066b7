//! The first stage: sources give images.
//!
//! `discover` unwraps archives and folders until one of the `formats` matches, `gather` follows that source's
//! manifests to their blobs, and `naming` decides what each image is called.

mod archive;
mod argument;
mod discover;
mod formats;
mod gather;
mod image_list;
mod limits;
mod listing;
mod naming;
mod registry;
mod tree;

pub use argument::{Location, Source};
pub use naming::Alias;

use crate::events::Events;
use crate::images::platform::PlatformFilter;
use crate::images::{Content, Images};
use crate::problem::{Problem, WrongCall};
use crate::remote;
use crate::spool::Spool;
use anyhow::{Context, Result, bail, ensure};
use gather::Gatherer;
use listing::{GivenName, Listing};
use naming::Group;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::{BLOBS, INDEX_BYTES};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

#[derive(Default)]
pub struct Request {
    pub sources: Vec<Source>,
    pub aliases: Vec<Alias>,
    pub platforms: PlatformFilter,
    pub remote: remote::Options,
}

pub struct Opened {
    pub images: Images,
    /// The checksum of the only source, if that is a packed payload.
    pub carried: Option<Digest>,
}

/// Blocks, so an async caller gives it a thread. Layers are verified later, as they are read.
pub fn open(request: &Request, events: &Events) -> Result<Opened> {
    if request.sources.iter().filter(|source| source.location == Location::StandardInput).count() > 1 {
        bail!(WrongCall("standard input can be read only once".into()));
    }
    let spool = Spool::default();
    let (mut listings, mut references) = (Vec::new(), Vec::new());
    for source in &request.sources {
        let found = match &source.location {
            Location::Registry(reference) if source.name.is_some() => {
                bail!(WrongCall(format!(
                    "docker://{reference} has a name already; --alias NEW={reference} adds another"
                )))
            }
            Location::Registry(reference) => {
                references.push(reference.as_str());
                continue;
            }
            Location::StandardInput => {
                events.step("Reading standard input");
                discover::in_standard_input(&spool, events)?
            }
            Location::Path(path) => {
                events.step(format!("Reading {}", path.display()));
                discover::at_path(path, &spool, events)?
            }
        };
        listings.extend(found.into_iter().map(|listing| (listing, source.name.clone())));
    }
    let fetched = registry::fetch(&references, &request.remote, &request.platforms, &spool, events)?;
    listings.extend(fetched.into_iter().map(|listing| (listing, None)));

    let (mut content, mut unwanted, mut groups) = (Content::default(), BTreeSet::new(), Vec::new());
    for (listing, name) in &listings {
        let roots = gather_listing(listing, &request.platforms, &mut content, &mut unwanted, events);
        let roots = roots.with_context(|| listing.path.display().to_string())?;
        groups.push(Group { path: listing.path.clone(), name: name.clone(), roots });
    }
    let images = naming::assign(&groups, &request.aliases, content, &unwanted, events)?;
    ensure!(
        images.content.blobs.len() <= BLOBS,
        "the images have more than the limit of {BLOBS} blobs; make two seeds"
    );
    ensure!(images.index().len() as u64 <= INDEX_BYTES, "the names take more than the limit of {INDEX_BYTES} bytes");
    for image in images.named.iter().filter(|image| image.has_new_digest && image.alias_of.is_none()) {
        events.note(format!(
            "{} came without a usable manifest, so its digest is new; its config and layers are unchanged",
            image.name
        ));
    }
    let carried = if let [(only, _)] = &listings[..] { only.payload.clone() } else { None };
    Ok(Opened { images, carried })
}

/// The roots of `listing` that the filter keeps.
fn gather_listing(
    listing: &Listing,
    filter: &PlatformFilter,
    content: &mut Content,
    unwanted: &mut BTreeSet<Digest>,
    events: &Events,
) -> Result<Vec<listing::Root>> {
    ensure!(!listing.roots.is_empty(), "it lists no images");
    let mut gatherer = Gatherer::new(&listing.blobs, filter, content);
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for root in &listing.roots {
        let label = match &root.name {
            GivenName::Full(name) | GivenName::Alias { name, .. } => name.to_string(),
            GivenName::Reference(reference) => format!("image {}", reference.as_str()),
            GivenName::None => format!("image {}", root.descriptor.digest),
        };
        match gatherer.root(&root.descriptor).with_context(|| label.clone())? {
            true => kept.push(root.clone()),
            false if root.name == GivenName::None => {}
            false => dropped.push(label),
        }
    }
    let left_out = gatherer.finish()?;
    let is_runnable = |root: &listing::Root| {
        content.reach(&root.descriptor.digest).iter().any(|digest| content.platforms.contains_key(digest))
    };
    if kept.len() < listing.roots.len() && !kept.iter().any(is_runnable) {
        let others: Vec<_> = left_out.platforms.iter().map(ToString::to_string).collect();
        bail!(
            Problem::new(format!("it has no image for {}", filter.describe()))
                .hint(format!("it has {}", others.join(", ")))
        );
    }
    for label in dropped {
        events.warning(format!("leaving out {label}: it has nothing for {}", filter.describe()));
    }
    unwanted.extend(left_out.manifests);
    Ok(kept)
}

/// The sources that an `--images` file lists. `-` is standard input.
pub fn read_image_list(path: &Path) -> Result<Vec<Source>> {
    let read = || -> Result<Vec<String>> {
        let file: Box<dyn Read> =
            if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        file.take(INDEX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= INDEX_BYTES,
            "it is too large to be a list of images; give an archive as a SOURCE"
        );
        image_list::parse(&bytes)
    };
    let references = read().with_context(|| format!("--images {}", path.display()))?;
    Ok(references.into_iter().map(|reference| Source { location: Location::Registry(reference), name: None }).collect())
}
