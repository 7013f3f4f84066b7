//! The seed's side of a stream. An index is served only when all its blobs are there.

use super::blob_folder::{BlobFolder, Incoming, PARTIAL, Progress, broken};
use super::copy::copy;
use super::peer::Peer;
use super::{Command, Reply, Wanted};
use crate::catalog::Catalog;
use crate::digest::Digest;
use crate::disk::{self, write_failure};
use crate::http::Replica;
use crate::index::{self, Dialect};
use crate::probe::Probe;
use crate::store::Store;
use crate::{Error, Result};
use bytes::Bytes;
use std::fs::{self, File};
use std::io::{BufRead, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const GENERATION_FILE: &str = "generation";
const SEED_FILE: &str = "seed";
const MAX_LINE_BYTES: u64 = 256;
const REPORT_EVERY: Duration = Duration::from_millis(500);

pub struct Receiver {
    folder: BlobFolder,
    probe: Probe,
    /// The index that is served, with its digest.
    served: Option<(Digest, Bytes)>,
    generation: u64,
    replica: Arc<Replica>,
}

impl Receiver {
    /// Verifies what an earlier start left in `data`. Also gives the catalog, if an index was committed and is whole.
    ///
    /// A volume may have outlived an earlier seed than `seed`. Its blobs are then kept for reuse, and its index is not.
    pub fn open(data: &Path, probe: Probe, seed: Option<&str>) -> Result<(Self, Option<Catalog>)> {
        let newcomer = seed.filter(|own| !fs::read(data.join(SEED_FILE)).is_ok_and(|last| last == own.as_bytes()));
        for path in newcomer
            .iter()
            .flat_map(|_| [data.join(index::FILE), data.join(GENERATION_FILE)])
            .filter(|own| own.exists())
        {
            fs::remove_file(&path).map_err(|cause| write_failure(&path, 0, cause))?;
        }
        let generation = fs::read_to_string(data.join(GENERATION_FILE)).ok().and_then(|text| text.parse().ok());
        let (folder, generation) = (BlobFolder::open(data)?, generation.unwrap_or(0));
        let mut receiver = Self { folder, probe, served: None, generation, replica: Arc::default() };
        newcomer.map_or(Ok(()), |seed| receiver.write(SEED_FILE, seed.as_bytes()))?;
        let catalog = fs::read(data.join(index::FILE)).ok().and_then(|index| receiver.catalog(index.into()).ok());
        receiver.served = catalog.as_ref().map(|catalog| (Digest::of(catalog.index()), catalog.index().clone()));
        Ok((receiver, catalog))
    }

    /// What the server must know of this receiver.
    pub fn replica(&self) -> Arc<Replica> {
        self.replica.clone()
    }

    /// Takes one stream. `publish` gets the new catalog before the sender hears of success.
    pub fn receive(&mut self, input: &mut dyn BufRead, output: &mut dyn Write, publish: &dyn Fn(Catalog)) {
        let mut greeting = String::new();
        for (digest, is_partial, path) in self.folder.files() {
            let size = fs::metadata(path).map_or(0, |metadata| metadata.len());
            greeting += &if is_partial { Reply::Part(digest, size) } else { Reply::Whole(digest, size) }.to_string();
        }
        if let Some((index, _)) = &self.served {
            greeting += &Reply::Serving(index.clone()).to_string();
        }
        let (free, total) = File::open(&self.folder.data).ok().and_then(|own| disk::space(&own)).unwrap_or_default();
        greeting += &Reply::Disk { free, total }.to_string();
        let _ = output.write_all(greeting.as_bytes());

        let last = match self.obey(input, output, publish) {
            Ok(()) => Reply::Done,
            Err(error) => Reply::Error(error.to_string()),
        };
        let _ = output.write_all(last.to_string().as_bytes());
    }

    fn obey(&mut self, input: &mut dyn BufRead, output: &mut dyn Write, publish: &dyn Fn(Catalog)) -> Result<()> {
        loop {
            let mut line = String::new();
            input.take(MAX_LINE_BYTES).read_line(&mut line).map_err(broken)?;
            match Command::parse(&line).filter(|_| line.ends_with('\n')) {
                Some(
                    ref command @ (Command::Blob { ref digest, offset, size }
                    | Command::Gzip { ref digest, offset, size }),
                ) => {
                    let is_gzip = matches!(command, Command::Gzip { .. });
                    self.folder.take(digest, Incoming { offset, size, is_gzip, input }, &mut |_| true)?
                }
                Some(Command::Stage { index, from }) => {
                    let (mut bytes, mut reported) = (0, Instant::now());
                    self.stage(&index, from, &mut |count| {
                        bytes += count;
                        let is_due = reported.elapsed() > REPORT_EVERY;
                        reported = if is_due { Instant::now() } else { reported };
                        !is_due || output.write_all(Reply::Copied(bytes).to_string().as_bytes()).is_ok()
                    })?;
                    output.write_all(Reply::Staged.to_string().as_bytes()).map_err(broken)?;
                }
                Some(Command::Serve { index, generation }) => return self.serve(&index, generation, publish),
                Some(Command::Reserve(bytes)) => self.folder.reserve = bytes,
                None => return Err(Error::malformed("the stream", &"it ends, or has an unknown command")),
            }
        }
    }

    /// Whether pulls should come here. `wanted` is `None` while the API says nothing.
    pub fn is_ready_for(&self, wanted: Option<&Wanted>) -> bool {
        wanted.map_or(self.served.is_some(), |wanted| self.lacks(wanted).is_none())
    }

    fn lacks<'a>(&self, wanted: &'a Wanted) -> Option<&'a Digest> {
        let is_other =
            |index| self.served.as_ref().is_none_or(|(own, _)| own != index && wanted.generation >= self.generation);
        wanted.index.as_ref().filter(|index| is_other(*index))
    }

    /// Does with no CLI what a stream would do: gets what is wanted, from `peer` if it must, and serves it.
    pub fn follow(
        &mut self,
        wanted: &Wanted,
        peer: Option<SocketAddr>,
        progress: Progress,
        publish: &dyn Fn(Catalog),
    ) -> Result<()> {
        let Some(index) = self.lacks(wanted) else { return Ok(()) };
        self.stage(index, peer, progress)?;
        self.serve(index, wanted.generation, publish)
    }

    /// From then on, its blobs and manifests are served by digest, and outlast a power cut.
    fn stage(&mut self, index: &Digest, peer: Option<SocketAddr>, progress: Progress) -> Result<()> {
        let catalog = match (self.catalog_of(index), peer) {
            (Err(_), Some(peer)) => {
                let metrics = &self.replica.metrics;
                let progress = &mut |count| (metrics.count_copied(count), progress(count)).1;
                Peer::connect(peer, self.replica.guard.headers())
                    .and_then(|peer| copy(&mut self.folder, index, peer, progress))
                    .and_then(|()| self.catalog_of(index))
                    .inspect_err(|_| metrics.count_failed_copy())?
            }
            (held, _) => held?,
        };
        self.folder.flush()?;
        self.replica.stage(Some(catalog));
        Ok(())
    }

    fn serve(&mut self, index: &Digest, generation: u64, publish: &dyn Fn(Catalog)) -> Result<()> {
        let catalog = self.catalog_of(index)?;
        self.folder.flush()?;
        self.write(index::LAYOUT_FILE, index::LAYOUT)?;
        self.write(index::FILE, catalog.index())?;
        self.write(GENERATION_FILE, generation.to_string().as_bytes())?;
        (self.served, self.generation) = (Some((index.clone(), catalog.index().clone())), generation);
        self.folder.retain(&|digest| catalog.holds(digest));
        publish(catalog);
        self.replica.stage(None);
        self.replica.set_ready(true);
        Ok(())
    }

    /// After a power cut, the file is wholly the old one or the new.
    fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let (whole, partial) = (self.folder.data.join(name), self.folder.data.join([name, PARTIAL].concat()));
        fs::write(&partial, content)
            .and_then(|()| disk::flush(&partial))
            .and_then(|()| fs::rename(&partial, &whole))
            .and_then(|()| disk::flush(&self.folder.data))
            .map_err(|cause| write_failure(&whole, content.len() as u64, cause))
    }

    fn catalog_of(&self, index: &Digest) -> Result<Catalog> {
        let served = self.served.as_ref().filter(|(own, _)| own == index).map(|(_, bytes)| bytes);
        let missing = || Error::MissingBlob { blob: index.clone(), needed_by: "the seed".into() };
        self.catalog(served.or(self.folder.store.get(index)).ok_or_else(missing)?.clone())
    }

    fn catalog(&self, index: Bytes) -> Result<Catalog> {
        let catalog = Catalog::new(Store { index, ..self.folder.store.clone() }, Dialect::Ociseed, &self.probe)?;
        catalog.check_sizes().map(|()| catalog)
    }
}
