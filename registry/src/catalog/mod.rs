//! What each repository name leads to. Built once from a store, and read-only from then on.

mod graph;

use crate::digest::Digest;
use crate::index::{self, Dialect, Entry};
use crate::manifest::Descriptor;
use crate::name::{Reference, Repository};
use crate::store::Store;
use crate::{Result, probe};
use bytes::Bytes;
use graph::Graph;
use std::collections::{BTreeMap, BTreeSet};

/// For each entry of `index.json`. That keeps the list short where a whole disk is gone.
const MOST_DAMAGE_LISTED: usize = 8;

pub struct Catalog {
    store: Store,
    graph: Graph,
    /// By full name or alias, as served.
    repositories: BTreeMap<String, Contents>,
    /// For each short name, the full names that would have it.
    short_names: BTreeMap<String, Vec<String>>,
    /// Blobs that it lacks, each with an entry of `index.json` that needs it.
    damage: Vec<(Digest, Digest)>,
}

#[derive(Clone, Default)]
struct Contents {
    tags: BTreeMap<String, Digest>,
    reachable: BTreeSet<Digest>,
}

/// Why a name leads nowhere.
#[derive(Debug, PartialEq, Eq)]
pub enum NoRepository<'a> {
    Unknown,
    /// A short name that these full names share.
    Ambiguous(&'a [String]),
}

impl Catalog {
    /// Fails unless every manifest in `store` is complete.
    pub fn new(store: Store, dialect: Dialect, probe: &probe::Probe) -> Result<Self> {
        let mut catalog = Self::build(store, dialect, probe, false)?;
        catalog.graph.fault.take().map_or(Ok(catalog), Err)
    }

    /// For a store that was whole once, and may have lost blobs since. It serves all that is left.
    pub(crate) fn of_what_is_left(store: Store, probe: &probe::Probe) -> Result<Self> {
        let mut catalog = Self::build(store, Dialect::Ociseed, probe, true)?;
        for entry in index::descriptors(&catalog.store.index)? {
            let lacking = catalog.lacking_in(&entry).into_iter().take(MOST_DAMAGE_LISTED);
            catalog.damage.extend(lacking.map(|blob| (blob, entry.digest.clone())));
        }
        Ok(catalog)
    }

    fn build(mut store: Store, dialect: Dialect, probe: &probe::Probe, rehashes: bool) -> Result<Self> {
        let mut entries = if store.index.is_empty() { Vec::new() } else { index::parse(&store.index, dialect)? };
        entries.extend(probe::add_to(&mut store, probe)?);
        let graph = Graph::load(&store, &entries, rehashes);
        let (repositories, short_names, damage) = Default::default();
        let mut catalog = Self { store, graph, repositories, short_names, damage };
        // Aliases come last, so that their tags win.
        for aliases in [false, true] {
            entries.iter().filter(|entry| entry.is_alias == aliases).for_each(|entry| catalog.add(entry));
        }
        let mut reachable = BTreeSet::new();
        entries.iter().for_each(|entry| {
            catalog.graph.walk(&entry.descriptor.digest, &mut |digest| reachable.insert(digest.clone()))
        });
        catalog.store.retain(&|digest| reachable.contains(digest) && !catalog.graph.lacking.contains(digest));
        Ok(catalog)
    }

    fn add(&mut self, entry: &Entry) {
        let Some(name) = &entry.name else { return };
        let served = name.repository.served();
        if !self.repositories.contains_key(served) {
            // An alias takes its own tags from a short name, and leaves it the others.
            let shadowed = self.repository(served, None).ok().filter(|_| entry.is_alias);
            let contents = shadowed.map(|view| view.contents.clone()).unwrap_or_default();
            self.repositories.insert(served.into(), contents);
            for short in name.repository.short_names().filter(|_| !entry.is_alias && served != probe::REPOSITORY) {
                self.short_names.entry(short.into()).or_default().push(served.into());
            }
        }
        let Some(contents) = self.repositories.get_mut(served) else { return };
        if let Reference::Tag(tag) = &name.reference {
            contents.tags.insert(tag.as_str().into(), entry.descriptor.digest.clone());
        }
        self.graph.walk(&entry.descriptor.digest, &mut |digest| contents.reachable.insert(digest.clone()));
    }

    /// An index may lack children, so only the sizes in `index.json` tell that no platform has been lost.
    fn lacking_in(&self, entry: &Descriptor) -> Vec<Digest> {
        let (mut reached, mut pending, mut size) = (BTreeSet::new(), vec![&entry.digest], 0);
        let (mut lacking, mut absent) = (Vec::new(), Vec::new());
        while let Some(digest) = pending.pop() {
            if reached.insert(digest.clone()) {
                match self.store.get(digest) {
                    Some(bytes) => size += bytes.len() as u64,
                    None => lacking.push(digest.clone()),
                }
                if let Some(node) = self.graph.nodes.get(digest) {
                    pending.extend(&node.parts);
                    absent.extend_from_slice(&node.absent);
                }
            }
        }
        // An index may lack children, so only the size in `index.json` tells that a platform has been lost.
        let is_short =
            entry.annotation(index::SIZE).and_then(|own| own.parse().ok()).is_some_and(|own: u64| size < own);
        if lacking.is_empty() && is_short { absent } else { lacking }
    }

    /// Blobs that it lacks, each with an entry of `index.json` that needs it.
    pub(crate) fn damage(&self) -> &[(Digest, Digest)] {
        &self.damage
    }

    /// The blobs that it has and `other` has not, each with its media type, sorted.
    pub(crate) fn beyond(&self, other: &Self) -> Vec<(Digest, String, Bytes)> {
        let media_type = |digest| self.graph.nodes.get(digest).map(|node| node.descriptor.media_type.clone());
        let own = self.store.blobs.iter().filter(|(digest, _)| !other.holds(digest));
        own.map(|(digest, bytes)| (digest.clone(), media_type(digest).unwrap_or_default(), bytes.clone())).collect()
    }

    /// `upstream` is the host that a runtime means, when it asks us as a mirror.
    pub fn repository(&self, name: &str, upstream: Option<&str>) -> Result<View<'_>, NoRepository<'_>> {
        let contents = match upstream {
            // A mirror is proved by a pull of the probe image under one of the hosts that it stands for.
            _ if name.ends_with(probe::REPOSITORY) => self.repositories.get(probe::REPOSITORY),
            Some(host) => Repository::on_host(host, name).and_then(|full| self.repositories.get(full.served())),
            None => match self.repositories.get(name) {
                None => match self.short_names.get(name).map(Vec::as_slice) {
                    Some([only]) => self.repositories.get(only),
                    Some(several) => return Err(NoRepository::Ambiguous(several)),
                    None => None,
                },
                found => found,
            },
        };
        contents.map(|contents| View { catalog: self, contents }).ok_or(NoRepository::Unknown)
    }

    /// Full names and aliases, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.repositories.keys().map(String::as_str).filter(|name| *name != probe::REPOSITORY)
    }

    pub fn holds(&self, digest: &Digest) -> bool {
        self.store.get(digest).is_some()
    }

    /// The payload's `index.json`; empty without a payload.
    pub fn index(&self) -> &Bytes {
        &self.store.index
    }
}

/// One repository. It gives out only what its own images reach.
#[derive(Clone, Copy)]
pub struct View<'a> {
    catalog: &'a Catalog,
    contents: &'a Contents,
}

impl<'a> View<'a> {
    pub fn manifest(&self, reference: &Reference) -> Option<(&'a Descriptor, &'a Bytes)> {
        let digest = match reference {
            Reference::Tag(tag) => self.contents.tags.get(tag.as_str())?,
            Reference::Digest(digest) => self.contents.reachable.get(digest)?,
        };
        Some((&self.catalog.graph.nodes.get(digest)?.descriptor, self.catalog.store.get(digest)?))
    }

    pub fn blob(&self, digest: &Digest) -> Option<&'a Bytes> {
        self.catalog.store.get(self.contents.reachable.get(digest)?)
    }

    /// The same blob in gzip form, if there is one.
    pub fn gzipped(&self, digest: &Digest) -> Option<&'a Bytes> {
        self.catalog.store.gzipped.get(self.contents.reachable.get(digest)?)
    }

    /// Sorted by their bytes.
    pub fn tags(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.contents.tags.keys().map(String::as_str)
    }

    pub fn referrers(&self, subject: &Digest) -> impl Iterator<Item = &'a Descriptor> {
        let referrers = self.catalog.graph.referrers_of(subject).map(|node| &node.descriptor);
        referrers.filter(|descriptor| self.contents.reachable.contains(&descriptor.digest))
    }
}
