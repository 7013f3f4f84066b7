//! Which content refers to which, and which of it is not there.

use crate::digest::Digest;
use crate::index::Entry;
use crate::manifest::{Descriptor, Manifest};
use crate::store::Store;
use crate::{Error, index};
use std::collections::{BTreeMap, BTreeSet};

/// A manifest or index.
pub(super) struct Node {
    /// As the referrers API lists it. Annotations are kept only for a manifest with a subject.
    pub descriptor: Descriptor,
    /// Its config and layers, and those of its children that are present.
    pub parts: Vec<Digest>,
    /// Its other children, and its layers that are only URLs. They may never have been part of the payload.
    pub absent: Vec<Digest>,
    /// Whether `index.json` lists it without a name, so that it follows its subject into any repository.
    pub follows_subject: bool,
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: BTreeMap<Digest, Node>,
    /// For each subject, the manifests that name it.
    pub referrers: BTreeMap<Digest, Vec<Digest>>,
    /// What must be there, and is missing or unusable.
    pub lacking: BTreeSet<Digest>,
    /// What is wrong with the first of those.
    pub fault: Option<Error>,
}

impl Graph {
    /// It `rehashes` the manifests of a store that may have been damaged since it was verified.
    pub fn load(store: &Store, entries: &[Entry], rehashes: bool) -> Self {
        let mut graph = Self::default();
        for entry in entries {
            let (root, mut pending) = (&entry.descriptor, Vec::new());
            if graph.is_present(store, root) {
                pending.push(root.clone());
            } else {
                let needed_by = entry.name.as_ref().map_or(index::FILE.into(), ToString::to_string);
                graph.lack(&root.digest, Error::MissingBlob { blob: root.digest.clone(), needed_by });
            }
            while let Some(descriptor) = pending.pop() {
                graph.add(store, &descriptor, rehashes, &mut pending);
            }
            if let (None, Some(node)) = (&entry.name, graph.nodes.get_mut(&root.digest)) {
                node.follows_subject = true;
            }
        }
        graph
    }

    fn lack(&mut self, digest: &Digest, fault: Error) {
        self.lacking.insert(digest.clone());
        self.fault.get_or_insert(fault);
    }

    fn is_present(&mut self, store: &Store, Descriptor { digest, size, .. }: &Descriptor) -> bool {
        let actual = store.get(digest).map(|bytes| bytes.len() as u64);
        if let Some(actual) = actual.filter(|own| own != size) {
            self.lack(digest, Error::BlobSize { blob: digest.clone(), expected: *size, actual });
        }
        actual == Some(*size)
    }

    fn add(&mut self, store: &Store, pointer: &Descriptor, rehashes: bool, pending: &mut Vec<Descriptor>) {
        let own = &pointer.digest;
        let Some(bytes) = store.get(own).filter(|_| !self.nodes.contains_key(own)) else { return };
        let manifest = match rehashes.then(|| Digest::with(own.algorithm(), bytes)).filter(|actual| actual != own) {
            Some(actual) => Err(Error::CorruptBlob { blob: own.clone(), actual }),
            None => Manifest::parse(pointer, bytes),
        };
        let manifest = match manifest {
            Ok(manifest) => manifest,
            Err(fault) => return self.lack(own, fault),
        };
        let (mut parts, mut absent) = (Vec::new(), Vec::new());
        for blob in manifest.blobs() {
            match self.is_present(store, blob) {
                true => {}
                false if blob.is_foreign() => {
                    absent.push(blob.digest.clone());
                    continue;
                }
                false => {
                    let needed_by = format!("manifest {own}");
                    self.lack(&blob.digest, Error::MissingBlob { blob: blob.digest.clone(), needed_by });
                }
            }
            parts.push(blob.digest.clone());
        }
        for child in manifest.children() {
            if self.is_present(store, child) {
                parts.push(child.digest.clone());
                pending.extend(child.is_manifest().then(|| child.clone()));
            } else {
                absent.push(child.digest.clone());
            }
        }

        let mut descriptor = Descriptor::new(manifest.media_type(), pointer.digest.clone(), pointer.size);
        if let Some(subject) = &manifest.subject {
            self.referrers.entry(subject.digest.clone()).or_default().push(pointer.digest.clone());
            descriptor.artifact_type = manifest.artifact_type().map(String::from);
            descriptor.annotations = manifest.annotations;
        }
        self.nodes.insert(pointer.digest.clone(), Node { descriptor, parts, absent, follows_subject: false });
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
