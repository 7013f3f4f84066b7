//! Chooses the old layers that each new one is compared with: those of about its size, and first of all those of its own repository.

use crate::model::inventory::Inventory;
use crate::model::{Blob, Content, Images, Presence};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::Repository;
use std::collections::{BTreeMap, BTreeSet};

/// A patch for a smaller layer saves less than it takes to list it.
const LEAST_BYTES: u64 = 4 << 10;
const FROM_ITS_REPOSITORY: usize = 4;
const FROM_ANYWHERE: usize = 2;
/// Layers whose sizes differ by more are not compared.
const SIZE_RATIO: u64 = 8;

/// Why a layer travels whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Whole {
    OldRelease,
    NothingAlike,
    NoOldLayers,
    SavesLittle,
    Failed(String),
}

impl std::fmt::Display for Whole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::OldRelease => "an inventory is from a release that cannot read patches",
            Self::NothingAlike => "no old layer is alike",
            Self::NoOldLayers => {
                "the old layers are in no source, cache or registry of this run; give --since the old images instead"
            }
            Self::SavesLittle => "a patch would save too little",
            Self::Failed(why) => why,
        })
    }
}

/// The old layers of one site that may resemble a new layer, the likeliest first.
#[derive(Clone, Default)]
pub struct Candidates {
    pub site: usize,
    pub layers: Vec<Digest>,
    /// Whether the site has others, which cannot be had here.
    pub lacks_some: bool,
}

#[derive(Default)]
pub struct Plan {
    /// For each new layer, the candidates of each site that lacks it.
    pub pairs: BTreeMap<Digest, Vec<Candidates>>,
    /// All the candidates.
    pub old: Content,
    pub whole: BTreeMap<Digest, Whole>,
}

/// Sorted by size.
type Layers<'a> = Vec<(u64, &'a Digest)>;

impl Plan {
    /// For those of `layers` that `images` carry. `find` gives an old layer of a certain size, if a source or the cache has it.
    pub fn of(
        images: &Images,
        layers: &BTreeSet<Digest>,
        sites: &[Inventory],
        find: &dyn Fn(&Digest, u64) -> Option<Blob>,
    ) -> Self {
        let is_new = |blob: &&Blob| layers.contains(&blob.digest) && !blob.is_omitted() && blob.size() >= LEAST_BYTES;
        let (new, mut plan) = (Vec::from_iter(images.content.blobs.values().filter(is_new)), Self::default());
        if sites.iter().any(|site| !site.reads_patches) {
            plan.whole.extend(new.iter().map(|layer| (layer.digest.clone(), Whole::OldRelease)));
            return plan;
        }
        let repositories = repositories_of(images);
        for (site, inventory) in sites.iter().enumerate() {
            let (mut replaced, mut at_hand) = (BTreeMap::<&Repository, Layers>::new(), Layers::new());
            for (digest, held) in &inventory.blobs {
                let Some(size) = held.layer_size else { continue };
                // Layers that the new images still have are not worth a download. But one site may lack what another has.
                if !images.content.blobs.get(digest).is_some_and(Blob::is_omitted) {
                    held.repositories.iter().for_each(|own| replaced.entry(own).or_default().push((size, digest)));
                }
                at_hand.extend(find(digest, size).filter(Blob::is_local).map(|_| (size, digest)));
            }
            replaced.values_mut().chain([&mut at_hand]).for_each(|layers| layers.sort());
            for layer in new.iter().filter(|layer| !inventory.has(&layer.digest)) {
                let own = repositories.get(&layer.digest).into_iter().flatten().filter_map(|own| replaced.get(own));
                let own = nearest(own, layer.size(), FROM_ITS_REPOSITORY);
                let others = nearest([&at_hand], layer.size(), FROM_ANYWHERE);
                let mut candidates = Candidates { site, ..Default::default() };
                for (size, digest) in own.iter().chain(others.iter().filter(|other| !own.contains(other))) {
                    match find(digest, *size).or_else(|| beside(layer, digest, *size)) {
                        Some(old) => {
                            candidates.layers.push(old.digest.clone());
                            plan.old.add(old);
                        }
                        None => candidates.lacks_some = true,
                    }
                }
                plan.pairs.entry(layer.digest.clone()).or_default().push(candidates);
            }
        }
        plan.set_aside_the_unpaired();
        plan
    }

    /// Forgets the candidates that `old` no longer has. A layer travels whole unless every site has some for it.
    pub fn set_aside_the_unpaired(&mut self) {
        for candidates in self.pairs.values_mut().flatten() {
            let lost = candidates.layers.extract_if(.., |digest| !self.old.blobs.contains_key(digest)).count();
            candidates.lacks_some |= lost > 0;
        }
        self.pairs.retain(|digest, sites| {
            let unpaired = sites.iter().find(|own| own.layers.is_empty());
            self.whole.extend(unpaired.map(|own| (digest.clone(), own.why_none_serves())));
            unpaired.is_none()
        });
        let needed = BTreeSet::from_iter(self.pairs.values().flatten().flat_map(|own| &own.layers));
        self.old.blobs.retain(|digest, _| needed.contains(digest));
    }
}

impl Candidates {
    pub fn why_none_serves(&self) -> Whole {
        if self.lacks_some { Whole::NoOldLayers } else { Whole::NothingAlike }
    }
}

/// An old layer, from the repository that has `new`. No other registry is asked, since the user has named none.
fn beside(new: &Blob, digest: &Digest, size: u64) -> Option<Blob> {
    matches!(new.presence, Presence::Remote(_))
        .then(|| Blob::elsewhere(digest.clone(), size, new.origin.clone(), new.presence.clone()))
}

fn repositories_of(images: &Images) -> BTreeMap<Digest, BTreeSet<&Repository>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for image in &images.named {
        for digest in images.needed_by(image) {
            all.entry(digest).or_default().insert(&image.name.repository);
        }
    }
    all
}

/// Up to `count` layers of all the lists, with those first whose size is nearest to `size`.
fn nearest<'a: 'b, 'b>(lists: impl IntoIterator<Item = &'b Layers<'a>>, size: u64, count: usize) -> Layers<'a> {
    let around = lists.into_iter().flat_map(|list| {
        let middle = list.partition_point(|(own, _)| *own < size);
        list[middle.saturating_sub(count)..list.len().min(middle + count)].iter().copied()
    });
    let mut near =
        Vec::from_iter(around.filter(|(own, _)| (size / SIZE_RATIO..=size.saturating_mul(SIZE_RATIO)).contains(own)));
    near.sort_by_key(|(own, digest)| (own.abs_diff(size), *digest));
    near.dedup();
    near.truncate(count);
    near
}
