//! The first stage: sources give images.
//!
//! `discover` unwraps archives and folders until one of the `formats` matches, `gather` follows that source's
//! manifests to their blobs, and `naming` decides what each image is called.

mod archive;
mod argument;
mod beside;
pub mod checksums;
mod choice;
mod discover;
mod formats;
mod gather;
mod image_list;
mod limits;
mod lines;
mod list;
mod listing;
mod naming;
mod parts;
mod pieces;
mod pin;
mod registry;
mod seed;
mod selection;
mod tree;

pub use argument::{Location, Source};
pub use choice::Choice;
pub use naming::{Alias, Prefer};
pub use pin::Pin;
pub use seed::OpenSeed;

use crate::model::inventory::{self, Inventory};
use crate::model::platform::PlatformFilter;
use crate::model::{Content, Images};
use crate::remote::Registries;
use crate::signatures::Carrier;
use anyhow::{Context, Result, bail, ensure};
use gather::Gatherer;
use listing::{GivenName, Listing};
use naming::Group;
use ociseed_base::{Events, Failures, Problem, refuse_for};
use ociseed_registry::digest::Digest;
use ociseed_registry::index;
use ociseed_registry::limits::{BLOBS, INDEX_BYTES};
use ociseed_registry::name::ImageName;
use ociseed_registry::payload::SeedFile;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Request {
    pub sources: Vec<Source>,
    /// Lines of a list that name no image.
    pub failures: Failures,
    pub keeps_going: bool,
    pub aliases: Vec<Alias>,
    pub platforms: PlatformFilter,
    pub choice: Choice,
    /// Names that are not chosen, and so were not made sources.
    pub passed_over: Vec<ImageName>,
    pub prefer: Option<Prefer>,
    pub registries: Arc<Registries>,
    /// By what follows `seed://`.
    pub seeds: BTreeMap<String, OpenSeed>,
}

impl Request {
    /// For all that `sources` hold, under their own names.
    pub fn of(sources: Vec<Source>, registries: Arc<Registries>) -> Self {
        Self {
            sources,
            failures: Failures::default(),
            keeps_going: false,
            aliases: Vec::new(),
            platforms: PlatformFilter::default(),
            choice: Choice::default(),
            passed_over: Vec::new(),
            prefer: None,
            registries,
            seeds: BTreeMap::new(),
        }
    }

    fn platforms_for(&self, source: &Source) -> PlatformFilter {
        PlatformFilter(if self.platforms.0.is_empty() { &source.platforms } else { &self.platforms.0 }.clone())
    }
}

pub struct Opened {
    pub images: Images,
    /// Running seeds are not among these.
    pub carried: Vec<checksums::Carried>,
    /// Each file, folder, registry image and seed that was read.
    pub carriers: Vec<Carrier>,
    /// By the references as they were given.
    pub pins: BTreeMap<String, Pin>,
}

/// Blocks, so an async caller gives it a thread. Layers are downloaded and verified later, as they are needed.
pub fn open(request: &Request, events: &Events) -> Result<Opened> {
    let mut failures = request.failures.clone();
    let list::Listed { listings, passed_over } = list::all(request, &mut failures, events)?;
    let (mut content, mut unwanted, mut groups) = (Content::default(), BTreeSet::new(), Vec::new());
    for (listing, source) in &listings {
        let path = listing.path.display().to_string();
        let roots = gather_listing(listing, &request.platforms_for(source), &mut content, &mut unwanted, events)
            .and_then(|roots| selection::apply(roots, source, &content));
        let roots = failures.note(path.trim_start_matches("docker://"), roots.context(path.clone()));
        groups.extend(roots.map(|roots| Group {
            path: listing.path.clone(),
            name: source.name.clone(),
            named_by_path: listing.named_by_path.clone(),
            roots,
        }));
    }
    match request.keeps_going && !groups.is_empty() {
        true => events.left_out(failures),
        false => failures.refuse(!groups.is_empty())?,
    }
    // Before any image is left out, since a base need not be among those that are chosen.
    content.find_bases(&Content::default());
    let (images, clashes) = naming::assign(&groups, &request.aliases, request.prefer, content, &unwanted, events)?;
    let images = request.choice.apply(images, &passed_over, events)?;
    let names = BTreeSet::from_iter(images.named.iter().map(|image| image.name.served()));
    refuse_for(clashes.into_iter().filter(|(name, _)| names.contains(&name.served())).map(|clash| clash.1).collect())?;
    check_limits(&images)?;
    for image in images.named.iter().filter(|image| image.has_new_digest && image.alias_of.is_none()) {
        events.note(format!(
            "{} came without a usable manifest, so its digest is new; its config and layers are unchanged",
            image.name
        ));
    }
    let (mut carried, mut carriers, mut pins) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (Listing { path, payload, pin, .. }, source) in listings {
        if let (Location::Registry(reference), Some(pin)) = (&source.location, pin) {
            pins.insert(reference.clone(), pin);
        }
        if !matches!(source.location, Location::Seed(_)) {
            carried.push((path.clone(), payload.as_ref().map(|own| own.sha256.clone())));
        }
        carriers.push(Carrier { path, payload });
    }
    Ok(Opened { images, carried, carriers, pins })
}

pub fn check_limits(images: &Images) -> Result<()> {
    ensure!(
        images.content.blobs.len() <= BLOBS,
        "the images have more than the limit of {BLOBS} blobs; make two seeds"
    );
    ensure!(images.index().len() as u64 <= INDEX_BYTES, "the names take more than the limit of {INDEX_BYTES} bytes");
    Ok(())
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
        let others = if left_out.platforms.is_empty() { &left_out.listed } else { &left_out.platforms };
        let others: Vec<_> = others.iter().map(ToString::to_string).collect();
        bail!(
            Problem::new(format!("it has no image for {}", filter.describe()))
                .details([format!("it has {}", others.join(", "))])
                .hint("choose among those with --platform")
        );
    }
    for label in dropped {
        events.warning(format!("leaving out {label}: it has nothing for {}", filter.describe()));
    }
    unwanted.extend(left_out.manifests);
    Ok(kept)
}

/// The sources that an `--images` file lists. `-` is standard input.
pub fn read_image_list(path: &Path, failures: &mut Failures) -> Result<Vec<Source>> {
    let label = format!("--images {}", path.display());
    let mut read = || -> Result<Vec<String>> {
        let file: Box<dyn Read> =
            if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        file.take(INDEX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= INDEX_BYTES,
            "it is too large to be a list of images; give an archive as a SOURCE"
        );
        image_list::parse(&bytes, &label, failures)
    };
    let references = read().context(label.clone())?;
    Ok(references.into_iter().map(Location::Registry).map(Source::at).collect())
}

/// The inventories among the `.txt` files of `folder`, each with its path. Empty if `folder` is something else.
pub fn read_inventories(folder: &Path, events: &Events) -> Vec<(PathBuf, Result<Inventory>)> {
    let mut inventories = Vec::new();
    let mut others = Vec::new();
    for name in crate::staging::names_in(folder).unwrap_or_default() {
        let path = folder.join(&name);
        if !name.to_ascii_lowercase().ends_with(".txt") {
            continue;
        }
        match read_inventory(&path).transpose() {
            Some(outcome) => inventories.push((path, outcome)),
            None => others.push(path),
        }
    }
    // An inventory may have been saved into a folder of images.
    if [SeedFile::NAME, index::FILE].iter().any(|name| folder.join(name).exists()) {
        return Vec::new();
    }
    if !inventories.is_empty() {
        for path in others {
            events.warning(format!("skipping {}: it is not a receipt", path.display()));
        }
    }
    inventories
}

/// `None` if `path` is something else, such as an archive.
pub fn read_inventory(path: &Path) -> Result<Option<Inventory>> {
    let read = |limit: u64| -> Result<String> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(lines::decode(&bytes))
    };
    let parse = || {
        if !path.is_file()
            || !lines::of(&read(4 << 10)?).next().is_some_and(|(_, line)| line.starts_with(inventory::OPENING))
        {
            return Ok(None);
        }
        ensure!(
            path.metadata()?.len() <= limits::INVENTORY_BYTES,
            "it is over the limit of {} bytes",
            limits::INVENTORY_BYTES
        );
        Inventory::parse(lines::of(&read(limits::INVENTORY_BYTES)?)).map(Some)
    };
    parse().with_context(|| path.display().to_string())
}
