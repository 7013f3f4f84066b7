//! The seed's side of a stream. A blob gets its name only when its digest holds, and an index is served only when
//! all its blobs are there.

use super::{Command, Reply};
use crate::catalog::Catalog;
use crate::digest::{Algorithm, Digest, Hasher};
use crate::disk::{self, write_failure};
use crate::index::{self, Dialect};
use crate::probe::Probe;
use crate::store::{self, Store};
use crate::{Error, Result, limits};
use std::fs::{self, File};
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

const PARTIAL: &str = ".partial";
const MAX_LINE_BYTES: u64 = 256;

pub struct Receiver {
    data: PathBuf,
    probe: Probe,
    /// Every blob that has been verified, whether or not the index needs it yet.
    store: Store,
}

impl Receiver {
    /// Verifies what an earlier start left in `data`. Also gives the catalog, if an index was committed and is whole.
    pub fn open(data: &Path, probe: Probe) -> Result<(Self, Option<Catalog>)> {
        for algorithm in Algorithm::ALL {
            let folder = data.join("blobs").join(algorithm.name());
            fs::create_dir_all(&folder).map_err(|cause| write_failure(&folder, 0, cause))?;
        }
        let mut receiver = Self { data: data.into(), probe, store: Store::default() };
        for (digest, _, path) in receiver.files().into_iter().filter(|(_, is_partial, _)| !is_partial) {
            match map(&path) {
                Ok(bytes) if Digest::with(digest.algorithm(), &bytes) == digest => {
                    receiver.store.insert_verified(digest, bytes)
                }
                _ => drop(fs::remove_file(path)),
            }
        }
        let catalog = fs::read(data.join(index::FILE)).ok().and_then(|index| receiver.catalog(index).ok());
        Ok((receiver, catalog))
    }

    /// Takes one stream. `publish` gets the new catalog before the sender hears of success.
    pub fn receive(&mut self, input: &mut dyn BufRead, output: &mut dyn Write, publish: &dyn Fn(Catalog)) {
        let mut greeting = String::new();
        for (digest, is_partial, path) in self.files() {
            let size = fs::metadata(path).map_or(0, |metadata| metadata.len());
            greeting += &if is_partial { Reply::Part(digest, size) } else { Reply::Whole(digest, size) }.to_string();
        }
        let (free, total) = File::open(&self.data).ok().and_then(|folder| disk::space(&folder)).unwrap_or_default();
        greeting += &Reply::Disk { free, total }.to_string();
        let _ = output.write_all(greeting.as_bytes());

        let last = self.obey(input, publish).map_or_else(|error| Reply::Error(error.to_string()), |()| Reply::Done);
        let _ = output.write_all(last.to_string().as_bytes());
    }

    fn obey(&mut self, input: &mut dyn BufRead, publish: &dyn Fn(Catalog)) -> Result<()> {
        loop {
            let mut line = String::new();
            input.take(MAX_LINE_BYTES).read_line(&mut line).map_err(broken)?;
            match Command::parse(&line).filter(|_| line.ends_with('\n')) {
                Some(Command::Blob { digest, offset, size }) => self.take_blob(digest, offset, size, input)?,
                Some(Command::Commit { digest, size }) => return self.commit(&digest, size, input, publish),
                None => return Err(Error::malformed("the stream", &"it ends, or has an unknown command")),
            }
        }
    }

    fn take_blob(&mut self, digest: Digest, offset: u64, size: u64, input: &mut dyn BufRead) -> Result<()> {
        // Room for the old payload and the new one together.
        if self.store.blobs.len() >= limits::BLOBS + limits::BLOBS / 5 {
            return Err(Error::TooLarge { what: "the seed".into(), limit: limits::BLOBS as u64, unit: "blobs" });
        }
        let (whole, partial) = (self.data.join(digest.layout_path()), self.data.join(digest.layout_path() + PARTIAL));
        let failed = |cause| write_failure(&partial, size, cause);
        let mut file = File::options().read(true).append(true).create(true).open(&partial).map_err(failed)?;
        disk::check_room(&file, size - offset).map_err(failed)?;
        // A wrong offset gives a wrong digest.
        file.set_len(offset.min(file.metadata().map_err(failed)?.len())).map_err(failed)?;
        let mut hasher = Hasher::new(digest.algorithm());
        hasher.update(&store::map(&file).map_err(failed)?);

        let mut left = size - offset;
        while left > 0 {
            let available = input.fill_buf().map_err(broken)?;
            let piece = &available[..left.min(available.len() as u64) as usize];
            if piece.is_empty() {
                return Err(broken(io::ErrorKind::UnexpectedEof.into()));
            }
            hasher.update(piece);
            file.write_all(piece).map_err(failed)?;
            let count = piece.len();
            input.consume(count);
            left -= count as u64;
        }
        let actual = hasher.finish();
        if actual != digest {
            let _ = fs::remove_file(&partial);
            return Err(Error::CorruptBlob { blob: digest, actual });
        }
        fs::rename(&partial, whole).map_err(failed)?;
        self.store.insert_verified(digest, store::map(&file).map_err(failed)?);
        Ok(())
    }

    fn commit(&mut self, digest: &Digest, size: u64, input: &mut dyn BufRead, publish: &dyn Fn(Catalog)) -> Result<()> {
        if size > limits::INDEX_BYTES {
            return Err(Error::TooLarge { what: index::FILE.into(), limit: limits::INDEX_BYTES, unit: "bytes" });
        }
        let mut bytes = vec![0; size as usize];
        input.read_exact(&mut bytes).map_err(broken)?;
        let actual = Digest::with(digest.algorithm(), &bytes);
        if actual != *digest {
            return Err(Error::CorruptBlob { blob: digest.clone(), actual });
        }
        let catalog = self.catalog(bytes)?;
        let (whole, partial) = (self.data.join(index::FILE), self.data.join([index::FILE, PARTIAL].concat()));
        fs::write(self.data.join(index::LAYOUT_FILE), index::LAYOUT)
            .and_then(|()| fs::write(&partial, catalog.index()))
            .and_then(|()| fs::rename(&partial, &whole))
            .map_err(|cause| write_failure(&whole, size, cause))?;

        self.store.blobs.retain(|digest, _| catalog.holds(digest));
        publish(catalog);
        // Downloads in flight keep their maps.
        for (digest, is_partial, path) in self.files() {
            if is_partial || self.store.get(&digest).is_none() {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn catalog(&self, index: Vec<u8>) -> Result<Catalog> {
        Catalog::new(Store { index: index.into(), blobs: self.store.blobs.clone() }, Dialect::Ociseed, &self.probe)
    }

    /// The blobs on disk: the digest, whether it is only a part, and the path.
    fn files(&self) -> Vec<(Digest, bool, PathBuf)> {
        let mut files = Vec::new();
        for algorithm in Algorithm::ALL.map(Algorithm::name) {
            for entry in fs::read_dir(self.data.join("blobs").join(algorithm)).into_iter().flatten().flatten() {
                let name = format!("{algorithm}:{}", entry.file_name().to_string_lossy());
                let stem = name.strip_suffix(PARTIAL);
                files.extend(stem.unwrap_or(&name).parse().ok().map(|digest| (digest, stem.is_some(), entry.path())));
            }
        }
        files
    }
}

fn map(path: &Path) -> io::Result<bytes::Bytes> {
    store::map(&File::open(path)?)
}

fn broken(cause: io::Error) -> Error {
    Error::malformed("the stream", &cause)
}
