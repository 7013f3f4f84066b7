//! The blobs that a site has, as a text that a person can check before it leaves the site.

use super::{Blob, Images, Presence};
use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::{Descriptor, Manifest};
use ociseed_registry::name::{ImageName, Repository};
use std::collections::{BTreeMap, BTreeSet};

/// A file is told from a source by this.
pub const OPENING: &str = "ociseed inventory";
const VERSION: &str = "1";
const EXPLANATION: &str = "\
# The images that a site has, and the checksum of each of their files. It holds none of their content.
# You may delete any line below. `ociseed pack --since` then carries more, or knows less of where a file is.
";

/// Each blob with the repositories that are known to have it.
#[derive(Debug, Default, PartialEq)]
pub struct Inventory(pub BTreeMap<Digest, BTreeSet<Repository>>);

pub fn write(images: &Images) -> String {
    let mut text = format!("{OPENING} {VERSION}\n{EXPLANATION}");
    for (name, digests) in by_image(images, |blob| !blob.is_omitted()) {
        text += &format!("\nimage {name}\n");
        text.extend(digests.iter().map(|digest| format!("  {digest}\n")));
    }
    text
}

/// Each blob that `counts` is listed once, under the first image that has it.
fn by_image(images: &Images, counts: fn(&Blob) -> bool) -> Vec<(&ImageName, BTreeSet<Digest>)> {
    let (mut all, mut listed) = (Vec::new(), BTreeSet::new());
    let referrers = Vec::from_iter(images.referrers.iter().map(|referrer| &referrer.digest));
    let (originals, aliases): (Vec<_>, Vec<_>) = images.named.iter().partition(|image| image.alias_of.is_none());
    for image in originals.into_iter().chain(aliases) {
        let mut reached = images.content.reach(&image.descriptor.digest);
        images.content.follow_referrers(&mut reached, &referrers);
        reached.retain(|digest| images.content.blobs.get(digest).is_some_and(counts));
        reached.retain(|digest| listed.insert(digest.clone()));
        all.extend((!reached.is_empty()).then_some((&image.name, reached)));
    }
    all
}

impl Inventory {
    /// What a site has once it has taken `images`. It cannot have taken a delta without having what that leaves out.
    pub fn of(images: &Images) -> Self {
        let held = by_image(images, |_| true)
            .into_iter()
            .flat_map(|(name, digests)| digests.into_iter().map(|digest| (digest, [name.repository.clone()].into())));
        Self(held.collect())
    }

    /// The blobs that both sites have.
    pub fn intersection(self, mut other: Self) -> Self {
        let shared = self.0.into_iter().filter_map(|(digest, mut holders)| {
            holders.extend(other.0.remove(&digest)?);
            Some((digest, holders))
        });
        Self(shared.collect())
    }

    pub fn parse<'a>(mut lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Self> {
        let version = lines.next().and_then(|(_, line)| line.strip_prefix(OPENING)).unwrap_or_default().trim();
        if version != VERSION {
            let message = format!("it is an inventory of version '{version}', and this release reads {VERSION}");
            bail!(Problem::new(message).hint("use a newer ociseed"));
        }
        let (mut inventory, mut repository) = (Self::default(), None);
        for (number, line) in lines {
            let at = || format!("line {number}");
            match line.strip_prefix("image ") {
                Some(name) => repository = Some(ImageName::literal(name.trim()).with_context(at)?.repository),
                None => inventory.0.entry(line.parse().with_context(at)?).or_default().extend(repository.clone()),
            }
        }
        Ok(inventory)
    }

    /// Leaves out of `images` the layers that the site has. Manifests and configs stay, so that a delta can be read
    /// alone, and so do the layers that `must_stay` takes.
    pub fn omit_from(&self, images: &mut Images, must_stay: fn(&Descriptor) -> bool) {
        let content = &mut images.content;
        let configs = content.manifests.values().filter_map(|manifest| Some(&manifest.config.as_ref()?.digest));
        let layers = content.manifests.values().flat_map(Manifest::layers).filter(|layer| must_stay(layer));
        let kept =
            BTreeSet::from_iter(configs.chain(content.manifests.keys()).chain(layers.map(|layer| &layer.digest)));
        for (digest, blob) in content.blobs.iter_mut().filter(|(digest, _)| !kept.contains(digest)) {
            if let Some(holders) = self.0.get(digest) {
                let presence = Presence::Omitted(holders.clone());
                *blob = Blob::elsewhere(digest.clone(), blob.size(), blob.origin.clone(), presence);
            }
        }
    }
}
