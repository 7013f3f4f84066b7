//! What a streamed replica serves, and how that changes: it stages an index, switches to it, and mends it.
//!
//! An index is kept as a blob only after all that it reaches. So one that is there and lacks a blob has been damaged, and
//! the rest of it is served all the same.

use super::blob_folder::{BlobFolder, Incoming, PARTIAL, Progress};
use super::copy::copy;
use super::peer::{Dial, Encryption, Peer};
use super::{SETTINGS_FILE, Wanted};
use crate::catalog::Catalog;
use crate::digest::Digest;
use crate::disk;
use crate::http::Replica;
use crate::index;
use crate::probe::Probe;
use crate::store::Store;
use crate::{Error, Result, limits};
use bytes::Bytes;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

const GENERATION_FILE: &str = "generation";
/// Has the ID of the seed that last served from the folder.
pub const SEED_FILE: &str = "seed";

/// Gives the server a new catalog.
pub type Publish<'a> = &'a dyn Fn(Catalog);

pub struct Receiver {
    pub(super) folder: BlobFolder,
    probe: Probe,
    /// The index that is served, with its digest.
    pub(super) served: Option<(Digest, Bytes)>,
    /// The index that another seed has left in the folder, until this one serves its own.
    pub(super) left: Option<Digest>,
    pub(super) generation: u64,
    /// The CLI's own text, which is stored with the index.
    pub(super) settings: String,
    /// What a stream has said, until the mounted file has caught up with that.
    pub(super) told_peers: Vec<SocketAddr>,
    /// The ID of its seed.
    seed: Option<String>,
    is_damaged: bool,
    /// The disk does not say yet what is served.
    is_unsaved: bool,
    replica: Arc<Replica>,
    dial: Dial,
    /// Where the current stream has said that a replica of an earlier release is.
    pub(super) unencrypted_peer: Option<SocketAddr>,
}

impl Receiver {
    /// Takes up what an earlier start left in `data`. Also gives the catalog, if an index was committed.
    ///
    /// A volume may have outlived an earlier seed than `seed`. Its blobs are then kept for reuse, and its index is not served.
    pub fn open(data: &Path, probe: Probe, seed: Option<String>, dial: Dial) -> Result<(Self, Option<Catalog>)> {
        let is_own =
            seed.as_ref().is_none_or(|own| fs::read(data.join(SEED_FILE)).is_ok_and(|last| last == own.as_bytes()));
        let text_of = |name| fs::read_to_string(data.join(name)).unwrap_or_default();
        let replica = Arc::<Replica>::default();
        let mut receiver = Self {
            folder: BlobFolder::open(data, replica.clone())?,
            probe,
            served: None,
            left: None,
            generation: text_of(GENERATION_FILE).parse().unwrap_or(0),
            settings: text_of(SETTINGS_FILE),
            told_peers: Vec::new(),
            seed,
            is_damaged: false,
            is_unsaved: false,
            replica,
            dial,
            unencrypted_peer: None,
        };
        let mut catalog = None;
        match fs::read(data.join(index::FILE)) {
            Ok(index) if is_own => catalog = receiver.catalog(index.into()).ok(),
            Ok(index) => receiver.left = Some(Digest::of(&index)),
            Err(_) => {}
        }
        if let Some(catalog) = &catalog {
            receiver.served = Some((Digest::of(catalog.index()), catalog.index().clone()));
            receiver.is_damaged = !catalog.damage().is_empty();
            // The folder may have taken one of these on trust.
            catalog.damage().iter().for_each(|(blob, _)| receiver.replica.integrity.suspect(Some(blob)));
        }
        Ok((receiver, catalog))
    }

    /// What the server must know of this receiver.
    pub fn replica(&self) -> Arc<Replica> {
        self.replica.clone()
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    /// Whether pulls should come here. `wanted` is `None` while the API says nothing.
    ///
    /// A damaged replica stays ready. It may have the only copy of the other blobs, and its peers reach it only while it is.
    pub fn is_ready_for(&self, wanted: Option<&Wanted>) -> bool {
        wanted.map_or(self.served.is_some(), |wanted| self.lacks(wanted).is_none())
    }

    fn lacks<'a>(&self, wanted: &'a Wanted) -> Option<&'a Digest> {
        let is_other =
            |index| self.served.as_ref().is_none_or(|(own, _)| own != index && wanted.generation >= self.generation);
        wanted.index.as_ref().filter(|index| is_other(*index))
    }

    /// Where the other replicas answer.
    pub fn peers<'a>(&'a mut self, wanted: Option<&'a Wanted>) -> &'a [SocketAddr] {
        let Some(wanted) = wanted else { return &self.told_peers };
        if wanted.peers == self.told_peers || wanted.generation > self.generation {
            self.told_peers.clear();
        }
        if self.told_peers.is_empty() { &wanted.peers } else { &self.told_peers }
    }

    /// Does with no CLI what a stream would do: gets what is wanted, from `peer` if it must, and serves it. `mounted` is
    /// the folder of the file that says what is wanted.
    pub fn follow(
        &mut self,
        wanted: &Wanted,
        mounted: &Path,
        peer: Option<SocketAddr>,
        progress: Progress,
        publish: Publish,
    ) -> Result<()> {
        // A later generation of the same index has other settings.
        let is_due = self.lacks(wanted).is_some() || wanted.generation > self.generation;
        if !is_due {
            return Ok(());
        }
        let Some(index) = &wanted.index else { return Ok(()) };
        self.stage(index, peer, progress, publish)?;
        let settings = fs::read_to_string(mounted.join(SETTINGS_FILE)).unwrap_or_default();
        self.serve(index, wanted.generation, Some(settings), publish)
    }

    /// Takes the wanted index from the API's copy of it, so that a replica which has missed a change serves those of the
    /// images that it has. An empty replica has none, and so waits for a peer.
    pub fn take_index_copy(&mut self, wanted: &Wanted, mut gzip: &[u8]) -> Result<()> {
        // A gzip file ends with the size of its content.
        let (Some(index), Some(size), Some(_)) = (&wanted.index, gzip.last_chunk(), &self.served) else {
            return Ok(());
        };
        let incoming = Incoming { offset: 0, size: u32::from_le_bytes(*size).into(), is_gzip: true, input: &mut gzip };
        self.folder.take(index, incoming, &mut |_| true)
    }

    /// Drops the blobs that turn out to be damaged, and copies from `peer` those that the served index lacks.
    pub fn mend(&mut self, peer: Option<SocketAddr>, progress: Progress, publish: Publish) -> Result<()> {
        self.recheck(self.replica.integrity.suspects(), &mut |_| (), publish)?;
        let Some((index, bytes)) = self.served.clone() else { return Ok(()) };
        if self.is_unsaved {
            self.save();
        }
        self.folder.keep_spare(bytes.len());
        if self.is_damaged && peer.is_some() {
            self.stage(&index, peer, progress, publish)?;
        }
        Ok(())
    }

    /// Hashes these blobs again, and stops serving the bad ones.
    pub(super) fn recheck(
        &mut self,
        blobs: Vec<Digest>,
        progress: &mut dyn FnMut(u64),
        publish: Publish,
    ) -> Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        // It may have a map of a bad file.
        self.replica.stage(None);
        let mut new_maps = 0;
        for digest in &blobs {
            new_maps += usize::from(self.folder.recheck(digest, progress));
            // Only a new catalog frees the maps that these replace.
            if new_maps == limits::SPARE_MAPS {
                new_maps = 0;
                self.publish_again(publish)?;
            }
        }
        self.publish_again(publish)?;
        for digest in &blobs {
            if self.folder.store.get(digest).is_none() {
                self.replica.integrity.forget(digest);
            }
            self.replica.integrity.acquit(digest);
        }
        self.folder.flush()
    }

    fn publish_again(&mut self, publish: Publish) -> Result<()> {
        if let Some((index, bytes)) = self.served.clone() {
            let _ = self.folder.keep(&index, &bytes);
            self.publish(self.catalog(bytes)?, publish);
            // Whatever has harmed the blobs may have harmed the other files too.
            self.is_unsaved = true;
        }
        Ok(())
    }

    /// Tries again the files that could not be opened or mapped.
    pub fn retry_unreadable(&mut self, publish: Publish) -> Result<()> {
        if !self.is_damaged && self.replica.integrity.read_error().is_empty() {
            return Ok(());
        }
        self.replica.integrity.clear_read_error();
        self.recheck(self.folder.unloaded(), &mut |_| (), publish)
    }

    /// Hashes the blobs whose files have changed.
    pub(super) fn recheck_changed(&mut self, publish: Publish) -> Result<()> {
        self.replica.integrity.sweep(usize::MAX);
        self.recheck(self.replica.integrity.suspects(), &mut |_| (), publish)
    }

    pub(super) fn connect(&self, address: SocketAddr) -> Result<Peer> {
        let encryption = if self.unencrypted_peer == Some(address) { Encryption::None } else { Encryption::Tls };
        match (self.dial)(address, encryption, self.replica.guard.access()) {
            Ok(connection) => Ok(Peer { address, connection }),
            Err(cause) => Err(Error::Peer { address, cause: cause.to_string() }),
        }
    }

    /// From then on, its blobs and manifests are served by digest, and outlast a power cut. Gives whether it is whole.
    pub(super) fn stage(
        &mut self,
        index: &Digest,
        peer: Option<SocketAddr>,
        progress: Progress,
        publish: Publish,
    ) -> Result<bool> {
        let (mut catalog, mut copied) = (self.catalog_of(index, publish), Ok(()));
        if let Some(peer) = peer.filter(|_| !catalog.as_ref().is_ok_and(|own| own.damage().is_empty())) {
            drop(catalog);
            let metrics = self.replica.metrics();
            let progress = &mut |count| (metrics.count_copied(count), progress(count)).1;
            copied = self.connect(peer).and_then(|peer| copy(&mut self.folder, index, peer, progress));
            copied.is_err().then(|| metrics.count_failed_copy());
            catalog = self.catalog_of(index, publish);
        }
        let is_served = self.served.as_ref().is_some_and(|(own, _)| own == index);
        let catalog = match catalog {
            Ok(catalog) if is_served || copied.is_ok() => catalog,
            other => return copied.and(other).map(|_| false),
        };
        self.folder.flush()?;
        let is_whole = catalog.damage().is_empty();
        if is_served {
            self.publish(catalog, publish)
        } else {
            self.replica.stage(Some(catalog))
        }
        copied.map(|()| is_whole)
    }

    /// With no `settings`, it keeps those that it has.
    pub(super) fn serve(
        &mut self,
        index: &Digest,
        generation: u64,
        settings: Option<String>,
        publish: Publish,
    ) -> Result<()> {
        let catalog = self.catalog_of(index, publish)?;
        self.folder.flush()?;
        (self.served, self.generation) = (Some((index.clone(), catalog.index().clone())), generation);
        self.left = None;
        if let Some(settings) = settings {
            self.settings = settings;
        }
        self.save();
        // A manifest that is missing or unreadable does not tell its layers, and these may be their only copies.
        if catalog.damage().is_empty() {
            self.folder.retain(&|digest| catalog.holds(digest) || digest == index);
        }
        self.folder.keep_spare(catalog.index().len());
        self.publish(catalog, publish);
        self.replica.stage(None);
        self.replica.set_ready(true);
        Ok(())
    }

    fn publish(&mut self, catalog: Catalog, publish: Publish) {
        self.is_damaged = !catalog.damage().is_empty();
        publish(catalog);
    }

    /// It may fail on a full disk, and is then tried again. The index is a blob too, and the API says which one to serve, so
    /// a restart in between loses nothing.
    fn save(&mut self) {
        let Some((_, bytes)) = &self.served else { return };
        let (generation, seed) = (self.generation.to_string(), self.seed.as_deref().unwrap_or_default());
        // The ID comes last, since it vouches for the others.
        let files = [
            (index::LAYOUT_FILE, index::LAYOUT),
            (index::FILE, bytes),
            (GENERATION_FILE, generation.as_bytes()),
            (SETTINGS_FILE, self.settings.as_bytes()),
            (SEED_FILE, seed.as_bytes()),
        ];
        self.is_unsaved = files.iter().any(|(name, content)| self.write(name, content).is_err());
    }

    /// After a power cut, the file is wholly the old one or the new.
    fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let (whole, partial) = (self.folder.data.join(name), self.folder.data.join([name, PARTIAL].concat()));
        fs::write(&partial, content)
            .and_then(|()| disk::flush(&partial))
            .and_then(|()| fs::rename(&partial, &whole))
            .and_then(|()| disk::flush(&self.folder.data))
            .inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    fn catalog_of(&mut self, index: &Digest, publish: Publish) -> Result<Catalog> {
        let missing = || Error::MissingBlob { blob: index.clone(), needed_by: "the seed".into() };
        if let Some((_, bytes)) = self.served.clone().filter(|(own, _)| own == index) {
            return self.recheck_changed(publish).and_then(|()| self.catalog(bytes));
        }
        self.folder.store.get(index).ok_or_else(missing)?;
        self.recheck_changed(publish)?;
        // A copy in memory, from which a damaged file can be written again.
        let bytes = self.folder.store.get(index).map(|own| own.to_vec());
        self.catalog(bytes.filter(|own| Digest::with(index.algorithm(), own) == *index).ok_or_else(missing)?.into())
    }

    fn catalog(&self, index: Bytes) -> Result<Catalog> {
        Catalog::of_what_is_left(Store { index, ..self.folder.store.clone() }, &self.probe)
    }
}
