//! Whether sources hold the images that manifests need.

use super::list::{List, Location, Needed};
use super::name::Name;
use ociseed_images::platform::{self, PlatformFilter};
use ociseed_images::remote::push::Naming;
use ociseed_images::{Images, Kind, edit};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::Reference;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

const TAGS_SHOWN: usize = 5;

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

impl fmt::Display for Missing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.found.first() {
            Some(place) => write!(f, "{} ({place}): {}", self.name, self.reason),
            None => write!(f, "{}: {}", self.name, self.reason),
        }
    }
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

    /// Whether any repository, with a colon after it, begins with `start`.
    pub fn has_name_from(&self, start: &str) -> bool {
        self.images.named.iter().any(|image| format!("{}:", image.name.repository).starts_with(start))
    }

    /// Of all charts whose repository ends in `name`.
    pub fn tags_of_charts_called(&self, name: &str) -> Vec<&str> {
        let charts = self.images.named.iter().filter(|image| image.kind == Some(Kind::Chart));
        let named = charts.filter(|image| image.name.repository.path().rsplit('/').next() == Some(name));
        named.map(|image| image.name.reference.as_str()).collect()
    }

    /// The served repository that `push` puts at `path`.
    pub fn served_as<'p>(&'p self, naming: Naming, path: &'p str) -> &'p str {
        let mut repositories =
            self.images.named.iter().map(|image| &image.name.repository).filter(|_| !matches!(naming, Naming::Full));
        repositories.find(|own| naming.path(own) == path).map_or(path, |own| own.served())
    }

    /// Says that the sources lack `name`, and what they have in its place.
    pub fn absence(&self, repository: &str, name: &Name) -> String {
        if let Some(other) =
            self.digest(repository, &Name { digest: None, ..name.clone() }).filter(|_| name.tag.is_some())
        {
            return format!("the sources have that tag as {other}");
        }
        let own = self
            .images
            .named
            .iter()
            .filter(|image| image.name.repository.served() == repository && edit::signed_digest(image).is_none());
        let mut tags = Vec::from_iter(own.map(|image| image.name.reference.as_str()));
        // An operator may add a suffix to the tag, such as the name of the node's system.
        tags.sort_by_key(|own| !name.tag.as_ref().is_some_and(|tag| own.starts_with(tag.as_str())));
        tags.truncate(TAGS_SHOWN);
        if tags.is_empty() {
            "no source has it".into()
        } else {
            format!("no source has it, but there is {}", tags.join(", "))
        }
    }

    /// The digest by which any registry serves this image after a `push`, if that is known. An index that lacks children may get a
    /// new one there, but each child keeps its own.
    pub fn lasting(&self, digest: &Digest) -> Option<Digest> {
        let (content, reached) = (&self.images.content, self.images.content.reach(digest));
        let mut children = reached.iter().filter_map(|own| content.manifests.get(own)).flat_map(|own| own.children());
        match Vec::from_iter(reached.iter().filter(|own| content.platforms.contains_key(own)))[..] {
            _ if children.all(|child| reached.contains(&child.digest)) => Some(digest.clone()),
            [only] => Some(only.clone()),
            _ => None,
        }
    }

    /// The images of `list` that a node could pull only if it reached a layer's URL, each with that URL.
    pub fn with_url_layers(&self, list: &List, platforms: &PlatformFilter) -> Vec<String> {
        let line = |image: &Needed| {
            let digest = self.digest(image.parsed.repository.served(), &image.parsed)?;
            Some(format!("{}: {}", image.name, self.images.content.url_layer(&digest, platforms)?))
        };
        list.images.iter().filter_map(line).collect()
    }

    pub fn missing<'l>(&self, list: &'l List, platforms: &PlatformFilter) -> Vec<Missing<'l>> {
        let lacks = list.images.iter().filter_map(|image| Some((image, self.lack(image, platforms)?)));
        lacks.map(|(image, reason)| Missing { name: &image.name, reason, found: &image.found }).collect()
    }

    /// The command line's `platforms` win over a declaration's.
    fn lack(&self, image: &Needed, platforms: &PlatformFilter) -> Option<String> {
        let name = &image.parsed;
        let wanted = if platforms.0.is_empty() { &image.platforms } else { &platforms.0 };
        // Manifests that have been rewritten name the seed.
        let names_seed = name.repository.host().is_some_and(|host| host.starts_with("127.0.0.1:"));
        let (full, below_seed) = (name.repository.served(), names_seed.then(|| name.repository.path()));
        let Some(digest) = [full].into_iter().chain(below_seed).find_map(|own| self.digest(own, name)) else {
            return Some(self.absence(full, name));
        };
        if let Some(locked) = image.locked.as_ref().filter(|locked| **locked != digest) {
            return Some(format!("the sources have it as {digest}, and the lock as {locked}"));
        }
        let content = &self.images.content;
        let reached = content.reach(&digest);
        let offered: Vec<_> = reached.iter().filter_map(|digest| content.platforms.get(digest)).collect();
        let lacking = wanted.iter().filter(|wanted| !offered.iter().any(|offer| platform::matches(wanted, offer)));
        let lacking: Vec<String> = lacking.map(ToString::to_string).collect();
        // An artifact is for every platform.
        if !lacking.is_empty() && !offered.is_empty() {
            return Some(format!("the sources lack it for {}", lacking.join(" and ")));
        }
        let is_omitted = |own: &Digest| content.blobs.get(own).is_some_and(|blob| blob.is_omitted());
        reached.iter().any(is_omitted).then(|| "a delta leaves out some of its layers; give its base too".into())
    }
}
