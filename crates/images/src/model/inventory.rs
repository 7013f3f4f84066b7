//! The blobs that a site has, as a text that a person can check before it leaves the site.

use super::receipt::Receipt;
use super::{Blob, Images, Omission, Patch};
use anyhow::{Context, Result, bail};
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, Manifest};
use ociseed_registry::name::{ImageName, Repository};
use std::collections::{BTreeMap, BTreeSet};

/// A file is told from a source by this.
pub const OPENING: &str = "ociseed inventory";
/// Each version tells the newest format of patches that its site reads: none, 1, and 2.
const VERSIONS: [&str; 3] = ["1", "2", "3"];
const VERSION: &str = VERSIONS[ociseed_patch::FORMAT as usize];
const EXPLANATION: &str = "\
# The images that a site has, with the checksums of their files and the sizes of layers. It holds none of their content.
# You may delete any line below. `ociseed pack --since` then carries more, or knows less of where a file is.
";

#[derive(Debug, PartialEq)]
pub struct Inventory {
    pub blobs: BTreeMap<Digest, Held>,
    /// The newest format of patches that the site reads. Zero if it reads none.
    pub patch_format: u32,
    pub receipt: Option<Receipt>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Held {
    /// Those that are known to have it.
    pub repositories: BTreeSet<Repository>,
    /// If it is known to be a layer.
    pub layer_size: Option<u64>,
}

type Listed<'a> = (&'a ImageName, Vec<(Digest, Option<u64>)>);

pub fn write(images: &Images) -> String {
    format!("{OPENING} {VERSION}\n{EXPLANATION}{}", lines_of(images))
}

pub fn write_receipt(receipt: &Receipt, images: &Images) -> String {
    format!("{OPENING} {VERSION}\n{EXPLANATION}\n{}{}", receipt.lines(), lines_of(images))
}

fn lines_of(images: &Images) -> String {
    let mut text = String::new();
    for (name, blobs) in by_image(images, |blob| !blob.is_omitted()) {
        text += &format!("\nimage {name}\n");
        text.extend(blobs.iter().map(|(digest, size)| match size {
            Some(size) => format!("  {digest} {size}\n"),
            None => format!("  {digest}\n"),
        }));
    }
    text
}

/// Each blob that `counts` is listed under the first image that has it. A layer is listed for each repository, whose
/// later layers may resemble it.
fn by_image(images: &Images, counts: fn(&Blob) -> bool) -> Vec<Listed<'_>> {
    let (mut all, mut listed, content) = (Vec::new(), BTreeSet::new(), &images.content);
    let layers = BTreeSet::from_iter(content.manifests.values().flat_map(Manifest::layers).map(|layer| &layer.digest));
    let (originals, aliases): (Vec<_>, Vec<_>) = images.named.iter().partition(|image| image.alias_of.is_none());
    let referrers = images.referrers_by_subject();
    for image in originals.into_iter().chain(aliases) {
        let repository = &image.alias_of.as_ref().unwrap_or(&image.name).repository;
        let mut blobs = Vec::new();
        for digest in referrers.needed_by(&image.descriptor.digest) {
            let Some(blob) = content.blobs.get(&digest).filter(|blob| counts(blob)) else { continue };
            let is_layer = layers.contains(&digest);
            let (layer_size, listed_for) = if is_layer { (Some(blob.size()), Some(repository)) } else { (None, None) };
            if listed.insert((&blob.digest, listed_for)) {
                blobs.push((digest, layer_size));
            }
        }
        if !blobs.is_empty() {
            all.push((&image.name, blobs));
        }
    }
    all
}

impl Inventory {
    /// What a site has once it has taken `images`. It cannot have taken a delta without having what that leaves out.
    pub fn of(images: &Images) -> Self {
        let mut inventory = Self { blobs: BTreeMap::new(), patch_format: ociseed_patch::FORMAT, receipt: None };
        for (name, blobs) in by_image(images, |_| true) {
            blobs.into_iter().for_each(|(digest, size)| inventory.add(digest, Some(&name.repository), size));
        }
        inventory
    }

    pub fn parse<'a>(mut lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Self> {
        let version = lines.next().and_then(|(_, line)| line.strip_prefix(OPENING)).unwrap_or_default().trim();
        let Some(patch_format) = VERSIONS.iter().position(|known| *known == version) else {
            let message =
                format!("it is an inventory of version '{version}', and this release reads {}", VERSIONS.join(", "));
            bail!(Problem::new(message).hint("use a newer ociseed"));
        };
        let receipt = Some(Receipt::default());
        let mut inventory = Self { blobs: BTreeMap::new(), patch_format: patch_format as u32, receipt };
        let mut repository = None;
        for (number, line) in lines {
            inventory.take_line(line, &mut repository).with_context(|| format!("line {number}"))?;
        }
        // Without a receipt's lines it is a plain inventory.
        inventory.receipt.take_if(|receipt| *receipt == Receipt::default());
        Ok(inventory)
    }

    /// `repository` is that of the last `image` line.
    fn take_line(&mut self, line: &str, repository: &mut Option<Repository>) -> Result<()> {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let rest = rest.trim();
        if let Some(receipt) = &mut self.receipt
            && receipt.take_line(word, rest)?
        {
            return Ok(());
        }
        if word == "image" {
            *repository = Some(ImageName::literal(rest)?.repository);
            return Ok(());
        }
        let digest = word.parse()?;
        let size =
            if rest.is_empty() { None } else { Some(rest.parse().with_context(|| format!("'{rest}' is not a size"))?) };
        self.add(digest, repository.as_ref(), size);
        Ok(())
    }

    fn add(&mut self, digest: Digest, repository: Option<&Repository>, layer_size: Option<u64>) {
        let held = self.blobs.entry(digest).or_default();
        held.repositories.extend(repository.cloned());
        held.layer_size = held.layer_size.or(layer_size);
    }

    pub fn has(&self, digest: &Digest) -> bool {
        self.blobs.contains_key(digest)
    }

    pub fn has_all(&self, blobs: &[Blob]) -> bool {
        blobs.iter().all(|blob| self.has(&blob.digest))
    }
}

/// `blob` as a delta for `sites` lists it: with one repository for each of them that has it.
pub fn omitted(blob: &Blob, patches: Vec<Patch>, sites: &[Inventory]) -> Blob {
    let repositories = sites.iter().filter_map(|site| site.blobs.get(&blob.digest)?.repositories.first().cloned());
    let omission = Omission { repositories: repositories.collect(), patches };
    Blob::omitted(blob.digest.clone(), blob.size(), blob.origin.clone(), omission)
}

/// Whether a delta for `sites` can do without the blob, as they have it or can use a patch that it already has.
pub fn can_do_without(sites: &[Inventory], blob: &Blob) -> bool {
    // The payload's format goes by its newest patch, and every site must read that.
    let are_read = blob.patches().iter().all(|patch| sites.iter().all(|site| patch.format <= site.patch_format));
    let can_patch = |site: &Inventory| are_read && blob.patches().iter().any(|patch| site.has_all(&patch.bases));
    !sites.is_empty() && sites.iter().all(|site| site.has(&blob.digest) || can_patch(site))
}

/// The layers that a delta may leave out. Manifests and configs stay, so that it can be read alone, and so do the layers that
/// `must_stay` takes.
pub fn dispensable(images: &Images, must_stay: fn(&Descriptor) -> bool) -> BTreeSet<Digest> {
    let content = &images.content;
    let configs = content.manifests.values().filter_map(|manifest| Some(&manifest.config.as_ref()?.digest));
    let layers = content.manifests.values().flat_map(Manifest::layers).filter(|layer| must_stay(layer));
    let kept = BTreeSet::from_iter(configs.chain(content.manifests.keys()).chain(layers.map(|layer| &layer.digest)));
    content.blobs.keys().filter(|digest| !kept.contains(digest)).cloned().collect()
}

/// Leaves out of `images` those of `layers` that every site has.
pub fn omit(images: &mut Images, layers: &BTreeSet<Digest>, sites: &[Inventory]) {
    for (digest, blob) in images.content.blobs.iter_mut().filter(|(digest, _)| layers.contains(digest)) {
        if !sites.is_empty() && sites.iter().all(|site| site.has(digest)) {
            *blob = omitted(blob, Vec::new(), sites);
        }
    }
}
