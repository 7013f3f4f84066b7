//! What replicas say of their disks.

use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Damage {
    /// Some of its files have changed, or it has been told to hash them again.
    pub is_checking: bool,
    /// It has blobs that no image needs.
    pub has_leftovers: bool,
    /// Blobs, each with an image that needs it.
    pub lacking: BTreeSet<(Digest, Digest)>,
    /// Why it cannot open or map one of those, whose file may well be intact.
    pub read_error: Option<String>,
}

impl Damage {
    pub fn parse(text: &str) -> Self {
        let pair = |line: &str| {
            let (blob, image) = line.strip_prefix("lacks ")?.split_once(' ')?;
            blob.parse().ok().zip(image.parse().ok())
        };
        Self {
            is_checking: text.lines().any(|line| line == "checking"),
            has_leftovers: text.lines().any(|line| line == "leftovers"),
            lacking: text.lines().filter_map(pair).collect(),
            read_error: text.lines().find_map(|line| line.strip_prefix("unreadable ")).map(String::from),
        }
    }

    pub fn is_whole(&self) -> bool {
        !self.is_checking && self.lacking.is_empty()
    }

    /// The images that need a blob which each of `all` lacks.
    pub fn lost_images<'a>(mut all: impl Iterator<Item = &'a Self>) -> BTreeSet<Digest> {
        let Some(first) = all.next() else { return BTreeSet::new() };
        let mut lacking_everywhere = first.lacking.clone();
        for other in all {
            lacking_everywhere.retain(|pair| other.lacking.contains(pair));
        }
        lacking_everywhere.into_iter().map(|(_, image)| image).collect()
    }

    /// Whether it has damage beyond the `lost` images, which time or another replica will fix.
    pub fn is_mendable(&self, lost: &BTreeSet<Digest>) -> bool {
        self.is_checking || self.lacking.iter().any(|(_, image)| !lost.contains(image))
    }
}
