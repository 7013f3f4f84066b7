//! An image as a manifest names it. Unlike a served name, it may have both a tag and a digest.

use ociseed_registry::digest::Digest;
use ociseed_registry::name::{ImageName, Reference, Repository, Tag, Written};
use std::fmt;

/// Longer than any repository, tag and digest together.
const LONGEST: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub repository: Repository,
    /// As written: `latest` is not filled in.
    pub tag: Option<Tag>,
    pub digest: Option<Digest>,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let Written { repository, tag, digest } = (text.len() <= LONGEST).then(|| Written::parse(text).ok())??;
        Some(Self { repository: Repository::full(repository).ok()?, tag, digest })
    }

    pub fn is_versioned(&self) -> bool {
        self.tag.is_some() || self.digest.is_some()
    }

    /// What a payload calls it: by its tag, if it has one.
    pub fn in_payload(&self) -> ImageName {
        let reference = match (&self.tag, &self.digest) {
            (None, Some(digest)) => Reference::Digest(digest.clone()),
            (tag, _) => Reference::Tag(tag.clone().unwrap_or(Tag::latest())),
        };
        ImageName { repository: self.repository.clone(), reference }
    }

    /// What follows the repository in the full name.
    pub fn version(&self) -> String {
        let digest = self.digest.as_ref().filter(|_| self.tag.is_some()).map(|digest| format!("@{digest}"));
        format!("{}{}", self.in_payload().reference, digest.unwrap_or_default())
    }
}

/// The full name.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.repository, self.version())
    }
}

/// The host that a name begins with, as it is written there.
pub fn written_host(text: &str) -> Option<&str> {
    let (first, _) = text.split_once('/')?;
    (first.contains(['.', ':']) || first == "localhost").then_some(first)
}
