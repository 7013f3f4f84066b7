//! What every format gives: its top-level manifests, what it calls them, and a way to find blobs.

use super::pin::Pin;
use super::tree::Tree;
use crate::model::Blob;
use crate::signatures::Payload;
use anyhow::{Result, ensure};
use ociseed_registry::digest::Digest;
use ociseed_registry::manifest::Descriptor;
use ociseed_registry::name::{ImageName, Reference};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GivenName {
    Full(ImageName),
    Alias {
        name: ImageName,
        of: ImageName,
    },
    /// A tag or digest, with no repository.
    Reference(Reference),
    None,
}

#[derive(Clone, Debug)]
pub struct Root {
    pub descriptor: Descriptor,
    pub name: GivenName,
    pub has_new_digest: bool,
}

#[derive(Default)]
pub struct Listing {
    /// The file or folder that unnamed images are called after.
    pub path: PathBuf,
    /// The name that its folder's path spells, and whether that has a host.
    pub named_by_path: Option<(ImageName, bool)>,
    pub roots: Vec<Root>,
    pub blobs: BlobFinder,
    /// If this is a packed payload.
    pub payload: Option<Payload>,
    /// If this is a registry's image.
    pub pin: Option<Pin>,
}

/// The paths at which a format may keep a blob.
pub type BlobPaths = fn(&Digest) -> Vec<String>;

#[derive(Default)]
pub struct BlobFinder {
    pub known: BTreeMap<Digest, Blob>,
    pub tree: Option<(Tree, BlobPaths)>,
}

impl BlobFinder {
    pub fn add(&mut self, media_type: &str, blob: Blob) -> Descriptor {
        let descriptor = Descriptor::new(media_type, blob.digest.clone(), blob.size());
        self.known.insert(blob.digest.clone(), blob);
        descriptor
    }

    pub fn find(&self, digest: &Digest) -> Result<Option<Blob>> {
        let (None, Some((tree, paths))) = (self.known.get(digest), &self.tree) else {
            return Ok(self.known.get(digest).cloned());
        };
        for path in paths(digest) {
            if let Some(blob) = tree.blob(&path, digest)? {
                return Ok(Some(blob));
            }
        }
        let is_unterminated = tree.archive().is_some_and(|archive| archive.is_unterminated);
        ensure!(!is_unterminated, "the archive is truncated: it ends before blob {digest}");
        Ok(None)
    }
}
