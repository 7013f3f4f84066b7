//! Chooses the old layers that each new one is compared with: those of about its size, and first of all those of its own repository.

use crate::model::inventory::Inventory;
use crate::model::{Blob, Content, Images, Presence};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Manifest;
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
            Self::OldRelease => {
                "an inventory is from a release before 0.4.0, which cannot read this one's patches; upgrade ociseed at that site"
            },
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

/// The layers that one site has.
#[derive(Default)]
struct SiteLayers<'a> {
    by_repository: BTreeMap<&'a Repository, Layers<'a>>,
    /// Those that are on this machine too.
    at_hand: Layers<'a>,
}

impl<'a> SiteLayers<'a> {
    fn of(inventory: &'a Inventory, find: &dyn Fn(&Digest, u64) -> Option<Blob>) -> Self {
        let mut layers = Self::default();
        for (digest, held) in &inventory.blobs {
            let Some(size) = held.layer_size else { continue };
            for repository in &held.repositories {
                layers.by_repository.entry(repository).or_default().push((size, digest));
            }
            if find(digest, size).is_some_and(|blob| blob.is_local()) {
                layers.at_hand.push((size, digest));
            }
        }
        for list in layers.by_repository.values_mut() {
            list.sort();
        }
        layers.at_hand.sort();
        layers
    }

    /// For a new layer of that size, which those repositories and manifests have.
    fn likeliest<'b>(
        &self,
        size: u64,
        repositories: impl Iterator<Item = &'b Repository>,
        manifests: &[&Manifest],
    ) -> Layers<'a> {
        // A layer of the very same image is not what the new one has replaced, and is not worth a download.
        let may_be_replaced = |digest: &Digest| {
            !manifests.iter().all(|manifest| manifest.layers().iter().any(|layer| layer.digest == *digest))
        };
        let lists = repositories.filter_map(|repository| self.by_repository.get(repository));
        let mut likeliest = nearest(lists, size, FROM_ITS_REPOSITORY, may_be_replaced);
        for other in nearest([&self.at_hand], size, FROM_ANYWHERE, |_| true) {
            if !likeliest.contains(&other) {
                likeliest.push(other);
            }
        }
        likeliest
    }
}

impl Plan {
    /// For those of `layers` that `images` carry. `find` gives an old layer of a certain size, if a source or the cache has it.
    pub fn of(
        images: &Images,
        layers: &BTreeSet<Digest>,
        sites: &[Inventory],
        find: &dyn Fn(&Digest, u64) -> Option<Blob>,
    ) -> Self {
        let is_new = |blob: &&Blob| layers.contains(&blob.digest) && !blob.is_omitted() && blob.size() >= LEAST_BYTES;
        let new: Vec<&Blob> = images.content.blobs.values().filter(is_new).collect();
        let mut plan = Self::default();
        if sites.iter().any(|site| site.patch_format < ociseed_patch::FORMAT) {
            plan.whole.extend(new.iter().map(|layer| (layer.digest.clone(), Whole::OldRelease)));
            return plan;
        }
        let repositories = repositories_of(images);
        let manifests = manifests_of(images);
        for (site, inventory) in sites.iter().enumerate() {
            let old_layers = SiteLayers::of(inventory, find);
            for layer in new.iter().filter(|layer| !inventory.has(&layer.digest)) {
                let its_repositories = repositories.get(&layer.digest).into_iter().flatten().copied();
                let its_manifests = manifests.get(&layer.digest).map_or(&[][..], Vec::as_slice);
                let mut candidates = Candidates { site, ..Default::default() };
                for (size, digest) in old_layers.likeliest(layer.size(), its_repositories, its_manifests) {
                    match find(digest, size).or_else(|| beside(layer, digest, size)) {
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
    let referrers = images.referrers_by_subject();
    for image in &images.named {
        for digest in referrers.needed_by(&image.descriptor.digest) {
            all.entry(digest).or_default().insert(&image.name.repository);
        }
    }
    all
}

/// For each layer, the manifests that have it.
fn manifests_of(images: &Images) -> BTreeMap<&Digest, Vec<&Manifest>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for manifest in images.content.manifests.values() {
        for layer in manifest.layers() {
            all.entry(&layer.digest).or_default().push(manifest);
        }
    }
    all
}

/// Up to `count` layers of all the lists that `is_wanted` takes, with those first whose size is nearest to `size`.
fn nearest<'a: 'b, 'b>(
    lists: impl IntoIterator<Item = &'b Layers<'a>>,
    size: u64,
    count: usize,
    is_wanted: impl Fn(&Digest) -> bool,
) -> Layers<'a> {
    let mut near = Layers::new();
    for list in lists {
        let (smaller, larger) = list.split_at(list.partition_point(|(old_size, _)| *old_size < size));
        near.extend(smaller.iter().rev().filter(|(_, digest)| is_wanted(digest)).take(count));
        near.extend(larger.iter().filter(|(_, digest)| is_wanted(digest)).take(count));
    }
    let comparable = size / SIZE_RATIO..=size.saturating_mul(SIZE_RATIO);
    near.retain(|(old_size, _)| comparable.contains(old_size));
    near.sort_by_key(|(old_size, digest)| (old_size.abs_diff(size), *digest));
    near.dedup();
    near.truncate(count);
    near
}
