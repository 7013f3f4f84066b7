//! Follows a source's manifests and collects what they need. It keeps only complete manifests.

use super::limits;
use super::listing::BlobFinder;
use crate::model::platform::{self, PlatformFilter};
use crate::model::{Blob, Content};
use anyhow::{Result, bail, ensure};
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::MANIFEST_BYTES;
use ociseed_registry::manifest::{DOCKER_CONFIG, Descriptor, Manifest, OCI_CONFIG, Platform};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Complete,
    /// The source does not hold it.
    Absent,
    /// It is for other platforms.
    Unwanted,
}

pub struct Gatherer<'a> {
    finder: &'a BlobFinder,
    filter: &'a PlatformFilter,
    content: &'a mut Content,
    seen: BTreeMap<Digest, Presence>,
    /// Children that lack blobs: the manifest, a blob that it lacks, and those that it has.
    incomplete: Vec<(Digest, Digest, Vec<Blob>)>,
    left_out: LeftOut,
}

/// What the platform filter dropped.
#[derive(Default)]
pub struct LeftOut {
    pub manifests: BTreeSet<Digest>,
    /// Those that the source has.
    pub platforms: BTreeSet<Platform>,
    /// Those that an index lists. A registry is not asked whether it has them.
    pub listed: BTreeSet<Platform>,
}

impl<'a> Gatherer<'a> {
    pub fn new(finder: &'a BlobFinder, filter: &'a PlatformFilter, content: &'a mut Content) -> Self {
        Self { finder, filter, content, seen: BTreeMap::new(), incomplete: Vec::new(), left_out: LeftOut::default() }
    }

    /// Gives false if the image is only for other platforms.
    pub fn root(&mut self, descriptor: &Descriptor) -> Result<bool> {
        match self.manifest(descriptor, 0)? {
            Presence::Absent if self.find(descriptor)?.is_some() => {
                bail!("none of the images that {} lists is in the source; export it with its layers", descriptor.digest)
            }
            Presence::Absent => bail!("its manifest, blob {}, is missing", descriptor.digest),
            presence => Ok(presence == Presence::Complete),
        }
    }

    /// containerd exports the manifests of platforms that it never pulled. Such a child has no blobs but those that
    /// it shares with a complete image; one with any other is damaged.
    pub fn finish(self) -> Result<LeftOut> {
        for (manifest, missing, present) in self.incomplete.iter().filter(|_| self.left_out.platforms.is_empty()) {
            if !present.iter().all(|blob| self.content.blobs.contains_key(&blob.digest)) {
                return Err(lacks(manifest, missing));
            }
        }
        Ok(self.left_out)
    }

    fn find(&self, descriptor: &Descriptor) -> Result<Option<Blob>> {
        let Some(blob) = self.finder.find(&descriptor.digest)? else { return Ok(None) };
        let (digest, expected, actual) = (&descriptor.digest, descriptor.size, blob.size());
        ensure!(actual == expected, "blob {digest} has {actual} bytes instead of {expected}");
        Ok(Some(blob))
    }

    fn manifest(&mut self, descriptor: &Descriptor, depth: usize) -> Result<Presence> {
        ensure!(depth <= limits::INDEX_DEPTH, "indexes are nested deeper than the limit of {}", limits::INDEX_DEPTH);
        if let Some(blob) =
            self.finder.find(&descriptor.digest)?.filter(|own| depth > 0 && own.size() != descriptor.size)
            && blob.read(MANIFEST_BYTES).is_ok()
        {
            let Descriptor { digest, size, .. } = descriptor;
            bail!(
                Problem::new(format!(
                    "its publisher's index is wrong: it gives {size} bytes for the manifest {digest}, which has {}",
                    blob.size()
                ))
                .hint("the copy is whole, but containerd refuses such an index; have the publisher fix it")
                .hint(format!("until then, take that platform alone, as docker://NAME:TAG@{digest}"))
            );
        }
        let Some(blob) = self.find(descriptor)? else { return Ok(Presence::Absent) };
        // An absent child is looked at again when it is listed as an image of its own, where that is an error.
        if let Some(presence) = self.seen.get(&blob.digest).filter(|seen| depth > 0 || **seen != Presence::Absent) {
            return Ok(*presence);
        }
        let manifest = Manifest::parse(descriptor, &blob.read(MANIFEST_BYTES)?)?;
        let presence = match manifest.is_index() {
            true => self.index(&manifest, depth)?,
            false => self.image(descriptor, &manifest, depth > 0)?,
        };
        self.seen.insert(blob.digest.clone(), presence);
        match presence {
            Presence::Complete => {
                self.content.manifests.insert(blob.digest.clone(), manifest);
                self.keep(blob);
            }
            Presence::Unwanted => drop(self.left_out.manifests.insert(blob.digest)),
            Presence::Absent => {}
        }
        Ok(presence)
    }

    fn index(&mut self, index: &Manifest, depth: usize) -> Result<Presence> {
        let wanted = self.filter.children(index.children());
        let mut outcomes = Vec::new();
        for child in &wanted {
            let presence = match child.is_manifest() {
                true => self.manifest(child, depth + 1)?,
                false => {
                    self.find(child)?.map(|blob| self.keep(blob)).map_or(Presence::Absent, |()| Presence::Complete)
                }
            };
            // An attestation alone does not make an image.
            if child.platform.as_ref().is_none_or(platform::is_real) {
                outcomes.push(presence);
            }
        }
        let wanted: BTreeSet<&Digest> = wanted.iter().map(|child| &child.digest).collect();
        for child in index.children().iter().filter(|child| !wanted.contains(&child.digest)) {
            self.left_out.manifests.insert(child.digest.clone());
            self.left_out.listed.extend(child.platform.clone().filter(platform::is_real));
            if self.finder.find(&child.digest)?.is_some() {
                self.left_out.platforms.extend(child.platform.clone().filter(platform::is_real));
                outcomes.push(Presence::Unwanted);
            }
        }
        let is_filtered = wanted.len() < index.children().len();
        Ok(match &outcomes[..] {
            all if all.contains(&Presence::Complete) || (all.is_empty() && !is_filtered) => Presence::Complete,
            all if all.contains(&Presence::Unwanted) || is_filtered => Presence::Unwanted,
            _ => Presence::Absent,
        })
    }

    fn image(&mut self, descriptor: &Descriptor, manifest: &Manifest, is_child: bool) -> Result<Presence> {
        let config = manifest.config.as_ref().map(|config| self.find(config)).transpose()?.flatten();
        let platform = match (&manifest.config, &config) {
            (Some(pointer), Some(config)) if [OCI_CONFIG, DOCKER_CONFIG].contains(&pointer.media_type.as_str()) => {
                // Artifacts borrow this media type for configs that are not an image's.
                serde_json::from_slice(&config.read(limits::CONFIG_BYTES)?).ok().filter(platform::is_real)
            }
            _ => None,
        };
        // Where an index states the platform, it has already been asked.
        let is_decided = is_child && descriptor.platform.is_some();
        if let Some(other) = platform.as_ref().filter(|platform| !is_decided && !self.filter.keeps(platform)) {
            self.left_out.platforms.insert(other.clone());
            return Ok(Presence::Unwanted);
        }

        let (mut present, mut missing) = (Vec::new(), None);
        for part in manifest.blobs() {
            match self.find(part)? {
                Some(blob) => present.push(blob),
                None if part.is_foreign() => {}
                None => missing = missing.or(Some(&part.digest)),
            }
        }
        if let Some(missing) = missing {
            if !is_child || platform.is_some() {
                return Err(lacks(&descriptor.digest, missing));
            }
            self.incomplete.push((descriptor.digest.clone(), missing.clone(), present));
            return Ok(Presence::Absent);
        }
        present.into_iter().for_each(|blob| self.keep(blob));
        self.content.platforms.extend(platform.map(|platform| (descriptor.digest.clone(), platform)));
        Ok(Presence::Complete)
    }

    fn keep(&mut self, blob: Blob) {
        self.content.add(blob);
    }
}

fn lacks(manifest: &Digest, blob: &Digest) -> anyhow::Error {
    let problem = Problem::new(format!("blob {blob} is missing, and manifest {manifest} needs it"));
    problem.hint("the source is incomplete: copy or export it again").into()
}
