//! Whether sources hold the images that manifests need.

use super::list::{List, Location};
use super::name::Name;
use crate::images::Images;
use crate::images::platform::{self, PlatformFilter};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::Reference;
use serde::Serialize;
use std::collections::BTreeMap;

/// What a seed made of these images would answer to.
pub struct Held<'a> {
    images: &'a Images,
    /// By served repository, and by tag or digest.
    manifests: BTreeMap<(&'a str, Reference), Digest>,
}

/// Its JSON form is public.
#[derive(Serialize)]
pub struct Missing<'a> {
    pub name: &'a str,
    pub reason: String,
    pub found: &'a [Location],
}

impl<'a> Held<'a> {
    pub fn of(images: &'a Images) -> Self {
        let mut manifests = BTreeMap::new();
        for image in &images.named {
            let (repository, digest) = (image.name.repository.served(), &image.descriptor.digest);
            manifests.insert((repository, image.name.reference.clone()), digest.clone());
            let own = images.content.reach(digest).into_iter().filter(|own| images.content.manifests.contains_key(own));
            manifests.extend(own.map(|own| ((repository, Reference::Digest(own.clone())), own)));
        }
        Self { images, manifests }
    }

    /// What a kubelet gets for `name` from the served `repository`. With a digest, it ignores the tag.
    pub fn digest(&self, repository: &str, name: &Name) -> Option<Digest> {
        let reference = name.digest.clone().map_or(name.in_payload().reference, Reference::Digest);
        self.manifests.get(&(repository, reference)).cloned()
    }

    pub fn missing<'l>(&self, list: &'l List, platforms: &PlatformFilter) -> Vec<Missing<'l>> {
        let lacks = list.images.iter().filter_map(|image| Some((image, self.lack(&image.parsed, platforms)?)));
        lacks.map(|(image, reason)| Missing { name: &image.name, reason, found: &image.found }).collect()
    }

    fn lack(&self, name: &Name, wanted: &PlatformFilter) -> Option<String> {
        // Manifests that have been rewritten name the seed.
        let names_seed = name.repository.host().is_some_and(|host| host.starts_with("127.0.0.1:"));
        let (full, below_seed) = (name.repository.served(), names_seed.then(|| name.repository.path()));
        let Some(digest) = [full].into_iter().chain(below_seed).find_map(|own| self.digest(own, name)) else {
            let other = self.digest(full, &Name { digest: None, ..name.clone() }).filter(|_| name.tag.is_some());
            return Some(
                other.map_or("no source has it".into(), |other| format!("the sources have that tag as {other}")),
            );
        };
        let content = &self.images.content;
        let reached = content.reach(&digest);
        let offered = Vec::from_iter(reached.iter().filter_map(|own| content.platforms.get(own)));
        let lacking = wanted.0.iter().filter(|wanted| !offered.iter().any(|own| platform::matches(wanted, own)));
        let lacking = Vec::from_iter(lacking.map(ToString::to_string));
        // An artifact is for every platform.
        if !lacking.is_empty() && !offered.is_empty() {
            return Some(format!("the sources lack it for {}", lacking.join(" and ")));
        }
        let is_omitted = |own: &Digest| content.blobs.get(own).is_some_and(|blob| blob.is_omitted());
        reached.iter().any(is_omitted).then(|| "a delta leaves out some of its layers; give its base too".into())
    }
}
