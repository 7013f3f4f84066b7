//! A streamed seed's blobs on disk. A blob gets its name only when its digest holds.

use crate::digest::{Algorithm, Digest, Hasher};
use crate::disk::{self, write_failure};
use crate::store::{self, Store};
use crate::{Error, Result, limits};
use flate2::bufread::GzDecoder;
use std::fs::{self, File};
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

pub const PARTIAL: &str = ".partial";
const INFLATE_BYTES: usize = 128 << 10;

/// Is told of each count of bytes that has arrived. It gives false to stop the transfer.
pub type Progress<'a> = &'a mut dyn FnMut(u64) -> bool;

/// The bytes of a blob from `offset` on.
pub struct Incoming<'a> {
    pub offset: u64,
    pub size: u64,
    /// They come as gzip members, and the last of those ends with the blob.
    pub is_gzip: bool,
    pub input: &'a mut dyn BufRead,
}

pub struct BlobFolder {
    pub data: PathBuf,
    /// Every blob that has been verified, whether or not an index needs it yet.
    pub store: Store,
    /// The free bytes below which the node would evict pods, plus what is still to come.
    pub reserve: u64,
    unflushed: Vec<PathBuf>,
}

impl BlobFolder {
    /// Verifies what an earlier start left in `data`.
    pub fn open(data: &Path) -> Result<Self> {
        let mut folder = Self { data: data.into(), store: Store::default(), reserve: 0, unflushed: Vec::new() };
        for path in folder.folders() {
            fs::create_dir_all(&path).map_err(|cause| write_failure(&path, 0, cause))?;
        }
        for (digest, _, path) in folder.files().into_iter().filter(|(_, is_partial, _)| !is_partial) {
            match File::open(&path).and_then(|file| store::map(&file)) {
                Ok(bytes) if Digest::with(digest.algorithm(), &bytes) == digest => {
                    folder.store.insert_verified(digest, bytes);
                    folder.unflushed.push(path);
                }
                _ => drop(fs::remove_file(path)),
            }
        }
        Ok(folder)
    }

    /// How much of the blob a broken transfer has left.
    pub fn part_size(&self, digest: &Digest) -> u64 {
        fs::metadata(self.data.join(digest.layout_path() + PARTIAL)).map_or(0, |metadata| metadata.len())
    }

    pub fn take(&mut self, digest: &Digest, incoming: Incoming, progress: Progress) -> Result<()> {
        let Incoming { offset, size, is_gzip, input } = incoming;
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

        let copy = (is_gzip && offset == 0).then(|| self.scratch_file(size)).flatten();
        let (mut input, mut left) = (Tee { input, copy }, size - offset);
        let mut write = |piece: &[u8], left: &mut u64| {
            *left = left.checked_sub(piece.len() as u64).ok_or_else(|| broken(io::ErrorKind::InvalidData.into()))?;
            hasher.update(piece);
            file.write_all(piece).map_err(failed)?;
            if progress(piece.len() as u64) { Ok(()) } else { Err(broken(io::ErrorKind::Interrupted.into())) }
        };
        while left > 0 && is_gzip {
            let (mut member, mut buffer) = (GzDecoder::new(&mut input), vec![0; INFLATE_BYTES]);
            while let count @ 1.. = member.read(&mut buffer).map_err(broken)? {
                write(&buffer[..count], &mut left)?;
            }
        }
        while left > 0 {
            let available = input.fill_buf().map_err(broken)?;
            let count = left.min(available.len() as u64) as usize;
            if count == 0 {
                return Err(broken(io::ErrorKind::UnexpectedEof.into()));
            }
            write(&available[..count], &mut left)?;
            input.consume(count);
        }
        let actual = hasher.finish();
        if actual != *digest {
            let _ = fs::remove_file(&partial);
            return Err(Error::CorruptBlob { blob: digest.clone(), actual });
        }
        fs::rename(&partial, &whole).map_err(failed)?;
        disk::start_flush(&file);
        self.unflushed.push(whole);
        self.store.insert_verified(digest.clone(), store::map(&file).map_err(failed)?);
        if let Some(gzip) = input.copy.and_then(|copy| store::map(&copy).ok()).filter(|own| (own.len() as u64) < size) {
            self.store.gzipped.insert(digest.clone(), gzip);
        }
        Ok(())
    }

    /// For a layer's gzip form, which we can do without. So it has no name, and takes only disk that is plentiful.
    fn scratch_file(&self, size: u64) -> Option<File> {
        let path = self.data.join(PARTIAL);
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path).ok()?;
        fs::remove_file(path).ok()?;
        disk::space(&file)
            .is_none_or(|(free, total)| free.saturating_sub(self.reserve.max(total / 6)) / 2 > size)
            .then_some(file)
    }

    /// After this, a power cut loses no blob.
    pub fn flush(&mut self) -> Result<()> {
        for path in self.unflushed.iter().chain(&self.folders()).chain([&self.data.join("blobs"), &self.data]) {
            disk::flush(path).map_err(|cause| write_failure(path, 0, cause))?;
        }
        self.unflushed.clear();
        Ok(())
    }

    /// Deletes the other blobs, and all parts. Whoever has mapped one can go on reading it.
    pub fn retain(&mut self, is_needed: &dyn Fn(&Digest) -> bool) {
        self.store.retain(is_needed);
        for (digest, is_partial, path) in self.files() {
            if is_partial || !is_needed(&digest) {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn folders(&self) -> [PathBuf; 2] {
        Algorithm::ALL.map(|algorithm| self.data.join("blobs").join(algorithm.name()))
    }

    /// The blobs on disk: the digest, whether it is only a part, and the path.
    pub fn files(&self) -> Vec<(Digest, bool, PathBuf)> {
        let mut files = Vec::new();
        for (algorithm, folder) in Algorithm::ALL.map(Algorithm::name).into_iter().zip(self.folders()) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let name = format!("{algorithm}:{}", entry.file_name().to_string_lossy());
                let stem = name.strip_suffix(PARTIAL);
                files.extend(stem.unwrap_or(&name).parse().ok().map(|digest| (digest, stem.is_some(), entry.path())));
            }
        }
        files
    }
}

/// Keeps a copy of what is read, until a write of that fails.
struct Tee<'a> {
    input: &'a mut dyn BufRead,
    copy: Option<File>,
}

impl BufRead for Tee<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.input.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        let mut keep = |copy: &mut File| copy.write_all(self.input.fill_buf()?.get(..count).unwrap_or_default());
        self.copy.take_if(|copy| count > 0 && keep(copy).is_err());
        self.input.consume(count);
    }
}

impl Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

pub fn broken(cause: io::Error) -> Error {
    Error::malformed("the stream", &cause)
}
