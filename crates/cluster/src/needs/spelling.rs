//! The ways in which a pod can name one of a seed's images.

use ociseed_images::Summary;
use ociseed_registry::name::{ImageName, Reference, Repository, Tag, Written};

/// A way to pull an image.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spelling {
    /// Otherwise it is by the original name.
    pub is_at_the_seed: bool,
    pub repository: String,
    pub reference: Reference,
}

/// What follows the address of the seed on `port`, if `image` begins with that.
pub fn below_the_seed(image: &str, port: u16) -> Option<&str> {
    let (host, rest) = image.split_once('/')?;
    ["127.0.0.1", "localhost"].iter().any(|loopback| host == format!("{loopback}:{port}")).then_some(rest)
}

impl Spelling {
    /// What a pod's `image` asks for.
    pub fn parse(image: &str, port: u16) -> Option<Self> {
        let below = below_the_seed(image, port);
        let written = Written::parse(below.unwrap_or(image)).ok()?;
        let repository = match below {
            Some(_) => written.repository.into(),
            None => Repository::full(written.repository).ok()?.to_string(),
        };
        // With both a tag and a digest, a runtime pulls by the digest.
        let tag = Reference::Tag(written.tag.unwrap_or(Tag::latest()));
        Some(Self {
            is_at_the_seed: below.is_some(),
            repository,
            reference: written.digest.map_or(tag, Reference::Digest),
        })
    }

    /// Every way to pull `image`.
    pub fn all_of(image: &Summary) -> Vec<Self> {
        let Ok(name) = ImageName::literal(&image.name) else { return Vec::new() };
        let mut places = vec![(true, name.repository.served().to_owned()), (false, name.repository.to_string())];
        if image.alias_of.is_none() {
            places.extend(name.repository.short_names().map(|short| (true, short.to_owned())));
        }
        let digests = image.children.iter().chain([&image.digest]).cloned().map(Reference::Digest);
        let mut spellings = Vec::new();
        for reference in digests.chain([name.reference]) {
            for (is_at_the_seed, repository) in places.iter().cloned() {
                spellings.push(Self { is_at_the_seed, repository, reference: reference.clone() });
            }
        }
        spellings
    }
}
