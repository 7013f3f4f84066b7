//! Which content refers to which, and the proof that every manifest present is complete.

use crate::digest::Digest;
use crate::index::Entry;
use crate::manifest::{Descriptor, Manifest};
use crate::store::Store;
use crate::{Error, Result, index};
use std::collections::BTreeMap;

/// A manifest or index.
pub(super) struct Node {
    /// As the referrers API lists it. Annotations are kept only for a manifest with a subject.
    pub descriptor: Descriptor,
    /// Its config, layers and children that are present.
    pub parts: Vec<Digest>,
    /// Whether `index.json` lists it without a name, so that it follows its subject into any repository.
    pub follows_subject: bool,
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: BTreeMap<Digest, Node>,
    /// For each subject, the manifests that name it.
    pub referrers: BTreeMap<Digest, Vec<Digest>>,
}

impl Graph {
    pub fn load(store: &Store, entries: &[Entry]) -> Result<Self> {
        let mut graph = Self::default();
        for entry in entries {
            let root = &entry.descriptor;
            if !is_present(store, root)? {
                let needed_by = entry.name.as_ref().map_or(index::FILE.into(), ToString::to_string);
                return Err(Error::MissingBlob { blob: root.digest.clone(), needed_by });
            }
            let mut pending = vec![root.clone()];
            while let Some(descriptor) = pending.pop() {
                graph.add(store, &descriptor, &mut pending)?;
            }
            if let (None, Some(node)) = (&entry.name, graph.nodes.get_mut(&root.digest)) {
                node.follows_subject = true;
            }
        }
        Ok(graph)
    }

    fn add(&mut self, store: &Store, pointer: &Descriptor, pending: &mut Vec<Descriptor>) -> Result<()> {
        let Some(bytes) = store.get(&pointer.digest).filter(|_| !self.nodes.contains_key(&pointer.digest)) else {
            return Ok(());
        };
        let manifest = Manifest::parse(pointer, bytes)?;
        let mut parts = Vec::new();
        for blob in manifest.blobs() {
            if is_present(store, blob)? {
                parts.push(blob.digest.clone());
            } else if !blob.is_foreign() {
                let needed_by = format!("manifest {}", pointer.digest);
                return Err(Error::MissingBlob { blob: blob.digest.clone(), needed_by });
            }
        }
        for child in manifest.children() {
            if is_present(store, child)? {
                parts.push(child.digest.clone());
                pending.extend(child.is_manifest().then(|| child.clone()));
            }
        }

        let mut descriptor = Descriptor::new(manifest.media_type(), pointer.digest.clone(), pointer.size);
        if let Some(subject) = &manifest.subject {
            self.referrers.entry(subject.digest.clone()).or_default().push(pointer.digest.clone());
            descriptor.artifact_type = manifest.artifact_type().map(String::from);
            descriptor.annotations = manifest.annotations;
        }
        self.nodes.insert(pointer.digest.clone(), Node { descriptor, parts, follows_subject: false });
        Ok(())
    }

    pub fn referrers_of(&self, subject: &Digest) -> impl Iterator<Item = &Node> {
        self.referrers.get(subject).into_iter().flatten().filter_map(|digest| self.nodes.get(digest))
    }

    /// Calls `visit` on everything that `root` leads to. Where it returns false, that branch is not followed.
    pub fn walk(&self, root: &Digest, visit: &mut dyn FnMut(&Digest) -> bool) {
        let mut pending = vec![root];
        while let Some(digest) = pending.pop() {
            if visit(digest)
                && let Some(node) = self.nodes.get(digest)
            {
                pending.extend(&node.parts);
                let followers = self.referrers_of(digest).filter(|referrer| referrer.follows_subject);
                pending.extend(followers.map(|referrer| &referrer.descriptor.digest));
            }
        }
    }
}

fn is_present(store: &Store, descriptor: &Descriptor) -> Result<bool> {
    match store.get(&descriptor.digest).map(|bytes| bytes.len() as u64) {
        Some(actual) if actual != descriptor.size => {
            Err(Error::BlobSize { blob: descriptor.digest.clone(), expected: descriptor.size, actual })
        }
        size => Ok(size.is_some()),
    }
}
