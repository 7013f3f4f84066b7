//! Finds a payload's chunks, and says which one is wrong.

use super::{ChunkFolder, SeedFile, joined};
use crate::digest::{Algorithm, Digest, HashingReader};
use crate::{Error, Result, limits};
use flate2::bufread::MultiGzDecoder;
use std::io::Read;
use std::sync::Arc;

#[derive(Clone, Copy)]
struct Naming {
    prefix: &'static str,
    digits: usize,
}

const OURS: Naming = Naming { prefix: "chunk-", digits: 6 };
const ZARFS: Naming = Naming { prefix: "zarf-payload-", digits: 3 };

impl Naming {
    fn name(self, number: usize) -> String {
        format!("{}{number:0digits$}", self.prefix, digits = self.digits)
    }
}

/// The file name of chunk `number`.
pub fn chunk_name(number: usize) -> String {
    OURS.name(number)
}

/// The chunks of a payload, all present and of the right size. Their content is checked by [`Self::read`].
pub struct Chunks {
    folder: Arc<dyn ChunkFolder>,
    names: Vec<String>,
    sha256: Digest,
    seed_file: Option<SeedFile>,
}

impl Chunks {
    /// Without `sha256`, the checksum is the one in `seed.json`.
    pub fn open(folder: Arc<dyn ChunkFolder>, sha256: Option<Digest>) -> Result<Self> {
        Self::open_up_to(folder, sha256, SeedFile::FORMAT)
    }

    /// For a caller that can find what a delta leaves out.
    pub fn open_whole_or_delta(folder: Arc<dyn ChunkFolder>) -> Result<Self> {
        Self::open_up_to(folder, None, SeedFile::PATCH_FORMAT)
    }

    fn open_up_to(folder: Arc<dyn ChunkFolder>, sha256: Option<Digest>, newest_format: u64) -> Result<Self> {
        let names = folder.names()?;
        let has_seed_file = names.iter().any(|name| name == SeedFile::NAME);
        let seed_file = has_seed_file.then(|| read_seed_file(&*folder, newest_format)).transpose()?;
        let stated = seed_file.as_ref().map(|seed_file| seed_file.sha256.clone());
        let sha256 = sha256.or(stated).ok_or_else(|| Error::NoChecksum(folder.path().into()))?;
        let names = in_order(names, OURS, seed_file.as_ref().map(|seed_file| seed_file.chunks.len()))?;
        let chunks = Self { folder, names, sha256, seed_file };
        chunks.check_sizes()?;
        Ok(chunks)
    }

    /// The chunks that Zarf mounts for its injector. They have no `seed.json`.
    pub fn open_zarf(folder: Arc<dyn ChunkFolder>, sha256: Digest) -> Result<Self> {
        Ok(Self { names: in_order(folder.names()?, ZARFS, None)?, folder, sha256, seed_file: None })
    }

    pub fn is_delta(&self) -> bool {
        self.seed_file.as_ref().is_some_and(|seed_file| seed_file.format >= SeedFile::DELTA_FORMAT)
    }

    pub fn sha256(&self) -> &Digest {
        &self.sha256
    }

    /// Hands `consume` the payload's tar stream while another thread hashes it. What `consume` makes of it is
    /// returned only if the checksum holds, and damage to a chunk is reported in preference to its consequences.
    pub fn read<T, E: From<Error>>(&self, consume: impl FnOnce(&mut dyn Read) -> Result<T, E>) -> Result<T, E> {
        let (folder, names) = (self.folder.clone(), self.names.clone());
        let (outcome, actual) = joined::read(folder, names, |joined| consume(&mut MultiGzDecoder::new(joined)))?;
        if actual != self.sha256 {
            self.check_contents()?;
            return Err(Error::Checksum { expected: self.sha256.clone(), actual }.into());
        }
        outcome
    }

    /// Holds the payload's `index.json` against its second root of trust.
    pub fn check_index(&self, index: &[u8]) -> Result<()> {
        match &self.seed_file {
            Some(seed_file) if seed_file.index != Digest::with(seed_file.index.algorithm(), index) => {
                Err(Error::malformed("the payload", &"its index.json does not have the digest that seed.json gives"))
            }
            _ => Ok(()),
        }
    }

    fn check_sizes(&self) -> Result<()> {
        let Some(seed_file) = &self.seed_file else { return Ok(()) };
        let mut total = 0u64;
        for (name, record) in self.names.iter().zip(&seed_file.chunks) {
            let (actual, _) = self.folder.open(name)?;
            if actual != record.size {
                return Err(Error::ChunkSize { chunk: name.clone(), expected: record.size, actual });
            }
            total = total.saturating_add(actual);
        }
        if total != seed_file.size {
            return Err(Error::malformed(SeedFile::NAME, &"its size is not the sum of its chunks"));
        }
        Ok(())
    }

    /// Only run after a mismatch, so that a good payload is hashed once.
    fn check_contents(&self) -> Result<()> {
        let records = self.seed_file.iter().flat_map(|seed_file| &seed_file.chunks);
        for (name, record) in self.names.iter().zip(records) {
            let actual = HashingReader::new(self.folder.open(name)?.1, Algorithm::Sha256).drain();
            if actual.map_err(|cause| self.folder.unreadable(name, cause))? != record.sha256 {
                return Err(Error::CorruptChunk(name.clone()));
            }
        }
        Ok(())
    }
}

fn read_seed_file(folder: &dyn ChunkFolder, newest_format: u64) -> Result<SeedFile> {
    let (size, mut file) = folder.open(SeedFile::NAME)?;
    if size > limits::INDEX_BYTES {
        return Err(Error::TooLarge { what: SeedFile::NAME.into(), limit: limits::INDEX_BYTES, unit: "bytes" });
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact(&mut bytes).map_err(|cause| folder.unreadable(SeedFile::NAME, cause))?;
    SeedFile::parse_up_to(&bytes, newest_format)
}

/// Chunks 0 to `count - 1`, each exactly once, and nothing else that `cat PREFIX*` would join.
fn in_order(mut names: Vec<String>, naming: Naming, count: Option<usize>) -> Result<Vec<String>> {
    names.retain(|name| name.starts_with(naming.prefix));
    let mut slots: Vec<Option<String>> = vec![None; count.unwrap_or(names.len()).max(1)];
    for name in names {
        let digits = &name[naming.prefix.len()..];
        let Some(number) = digits.parse::<usize>().ok().filter(|_| !digits.starts_with('+')) else {
            return Err(Error::StrayChunk(name));
        };
        match slots.get_mut(number) {
            Some(slot @ None) => *slot = Some(name),
            Some(Some(twin)) if name == naming.name(number) => return Err(Error::StrayChunk(twin.clone())),
            // Without a count, a number past the end means a gap before it.
            None if count.is_none() => {}
            _ => return Err(Error::StrayChunk(name)),
        }
    }
    let filled = |(number, slot): (usize, Option<String>)| slot.ok_or_else(|| Error::MissingChunk(naming.name(number)));
    slots.into_iter().enumerate().map(filled).collect()
}
