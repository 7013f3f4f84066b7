//! A streamed seed's blobs on disk. A blob gets its name only when its digest holds.

use crate::digest::{Algorithm, Digest, Hasher};
use crate::disk::{self, write_failure};
use crate::http::Replica;
use crate::integrity::Integrity;
use crate::store::{self, Store};
use crate::{Error, Result, limits, log};
use bytes::Bytes;
use flate2::bufread::GzDecoder;
use std::fs::{self, File};
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const PARTIAL: &str = ".partial";
/// Holds room for one more index, so that images can be removed from a disk that is full.
const SPARE_FILE: &str = "spare";
/// What a filesystem may need for a file beside its bytes.
const OVERHEAD_BYTES: u64 = 32 << 10;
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

/// What is known of a file before it is loaded.
enum Known {
    Nothing,
    /// It need not be hashed if it bears the mark of a verified file.
    IfMarked,
    /// It has not been replaced since this map was made.
    Map(Bytes),
}

pub struct BlobFolder {
    pub data: PathBuf,
    /// Every blob that has been verified, whether or not an index needs it yet.
    pub store: Store,
    /// The free bytes below which the node would evict pods, plus what is still to come.
    pub reserve: u64,
    replica: Arc<Replica>,
    unflushed: Vec<Digest>,
}

impl BlobFolder {
    /// Takes up what an earlier start left in `data`. It hashes only the files that have changed since.
    pub fn open(data: &Path, replica: Arc<Replica>) -> Result<Self> {
        replica.integrity.watch(data);
        let mut folder =
            Self { data: data.into(), store: Store::default(), reserve: 0, replica, unflushed: Vec::new() };
        folder.make_folders()?;
        for (digest, ..) in blob_files(data).iter().filter(|(_, is_partial, _)| !is_partial) {
            folder.load(digest, Known::IfMarked, &mut |_| ());
        }
        Ok(folder)
    }

    fn make_folders(&self) -> Result<()> {
        folders(&self.data)
            .iter()
            .try_for_each(|own| fs::create_dir_all(own).map_err(|cause| write_failure(own, 0, cause)))
    }

    /// Puts the blob's file into the store. Only a hash that differs proves damage, so only that deletes the file.
    fn load(&mut self, digest: &Digest, known: Known, progress: &mut dyn FnMut(u64)) {
        let path = self.data.join(digest.layout_path());
        match self.map_if_good(digest, known, progress) {
            Ok(true) => return,
            Ok(false) => {
                let _ = fs::remove_file(path);
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return self.replica.integrity.note_read_error(Error::io("read", &path, cause).cause()),
        }
        self.replica.metrics().count_damaged_blob();
        log::line(&format!("blob {digest} is damaged or gone"));
    }

    fn map_if_good(&mut self, digest: &Digest, known: Known, progress: &mut dyn FnMut(u64)) -> io::Result<bool> {
        let file = File::open(self.data.join(digest.layout_path()))?;
        let is_marked = Integrity::is_marked_verified(&file);
        let is_trusted = is_marked && matches!(known, Known::IfMarked);
        if !is_trusted && !self.replica.integrity.verify(digest, progress)? {
            return Ok(false);
        }
        let bytes = match known {
            Known::Map(bytes) => bytes,
            _ => store::map(&file)?,
        };
        self.replica.integrity.trust(digest);
        self.store.insert_verified(digest.clone(), bytes);
        if !is_marked {
            self.unflushed.push(digest.clone());
        }
        Ok(true)
    }

    /// Hashes the blob again. Afterwards the store has it only if it is good. Gives whether that took a new map.
    pub fn recheck(&mut self, digest: &Digest, progress: &mut dyn FnMut(u64)) -> bool {
        self.store.gzipped.remove(digest);
        let old_map = self.store.blobs.remove(digest);
        // The catalog that is served has the old map too, and a process may have only so many.
        let known = match &old_map {
            Some(bytes) if self.replica.integrity.is_intact(digest) => Known::Map(bytes.clone()),
            _ => Known::Nothing,
        };
        let needs_new_map = matches!(known, Known::Nothing);
        let is_deleted = !self.data.join(digest.layout_path()).exists();
        self.load(digest, known, progress);
        // The map of a file that was deleted still has its bytes.
        if is_deleted && let Some(bytes) = old_map {
            let _ = self.make_folders().and_then(|()| self.keep(digest, &bytes));
        }
        needs_new_map
    }

    /// The blobs that have a file, and are not in the store because that could not be read.
    pub fn unloaded(&self) -> Vec<Digest> {
        let mut blobs = Vec::new();
        for (digest, is_partial, _) in blob_files(&self.data) {
            if !is_partial && self.store.get(&digest).is_none() {
                blobs.push(digest);
            }
        }
        blobs
    }

    /// For a blob that is in memory. It does nothing if the store has it.
    pub fn keep(&mut self, digest: &Digest, mut bytes: &[u8]) -> Result<()> {
        if self.store.get(digest).is_some() {
            return Ok(());
        }
        let incoming = Incoming { offset: 0, size: bytes.len() as u64, is_gzip: false, input: &mut bytes };
        self.take(digest, incoming, &mut |_| true)
    }

    /// The free and the total bytes of its disk.
    pub fn space(&self) -> Option<(u64, u64)> {
        disk::space(&File::open(&self.data).ok()?)
    }

    fn lacks_room_for(&self, size: u64) -> bool {
        self.space().is_some_and(|(free, _)| free < size.saturating_add(OVERHEAD_BYTES))
    }

    /// Gives up what the seed can do without, as far as `size` more bytes call for that.
    pub fn make_room(&self, size: u64) {
        if self.lacks_room_for(size) {
            self.replica.drop_retired();
        }
        let spare = self.data.join(SPARE_FILE);
        if self.lacks_room_for(size) && fs::metadata(&spare).is_ok_and(|own| own.len() > size) {
            let _ = fs::remove_file(spare);
        }
    }

    /// Sets room aside for an index of `size` bytes, where there is some.
    pub fn keep_spare(&self, size: usize) {
        let (path, size) = (self.data.join(SPARE_FILE), size as u64 + 2 * OVERHEAD_BYTES);
        if !fs::metadata(&path).is_ok_and(|own| own.len() >= size) && !self.lacks_room_for(2 * size) {
            let _ = fs::write(path, vec![0; size as usize]);
        }
    }

    /// How much of the blob a broken transfer has left.
    pub fn part_size(&self, digest: &Digest) -> u64 {
        fs::metadata(self.data.join(digest.layout_path() + PARTIAL)).map_or(0, |metadata| metadata.len())
    }

    pub fn take(&mut self, digest: &Digest, incoming: Incoming, progress: Progress) -> Result<()> {
        let Incoming { offset, size, is_gzip, input } = incoming;
        if self.store.blobs.len() >= limits::BLOBS_DURING_A_CHANGE {
            let what = "the seed, with its old and its new images,".into();
            return Err(Error::TooLarge { what, limit: limits::BLOBS_DURING_A_CHANGE as u64, unit: "blobs" });
        }
        if self.store.blobs.len() + self.replica.retired_count() >= limits::BLOBS_DURING_A_CHANGE {
            self.replica.drop_retired();
        }
        let (whole, partial) = (self.data.join(digest.layout_path()), self.data.join(digest.layout_path() + PARTIAL));
        let failed = |cause| write_failure(&partial, size, cause);
        self.make_room(size - offset);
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
        self.unflushed.push(digest.clone());
        self.replica.integrity.trust(digest);
        self.store.insert_verified(digest.clone(), store::map(&file).map_err(failed)?);
        if let Some(gzip) = input.copy.and_then(|copy| store::map(&copy).ok()).filter(|own| (own.len() as u64) < size) {
            self.store.gzipped.insert(digest.clone(), gzip);
        }
        Ok(())
    }

    /// For a layer's gzip form, which we can do without. So it has no name, and takes only disk that is plentiful.
    fn scratch_file(&self, size: u64) -> Option<File> {
        if self.store.gzipped.len() >= limits::SPARE_MAPS {
            return None;
        }
        let path = self.data.join(PARTIAL);
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path).ok()?;
        fs::remove_file(path).ok()?;
        disk::space(&file)
            .is_none_or(|(free, total)| free.saturating_sub(self.reserve.max(total / 6)) / 2 > size)
            .then_some(file)
    }

    /// After this, a power cut loses no blob.
    pub fn flush(&mut self) -> Result<()> {
        let mut flushed = Vec::new();
        for digest in &self.unflushed {
            let path = self.data.join(digest.layout_path());
            // One that has gone is noticed like any other damage.
            let Ok(file) = File::open(&path) else { continue };
            file.sync_all().map_err(|cause| write_failure(&path, 0, cause))?;
            flushed.push(digest);
        }
        // A mark between two flushes would have the filesystem write its journal once for each blob.
        for digest in flushed {
            self.replica.integrity.mark_verified(digest);
        }
        self.make_folders()?;
        for path in folders(&self.data).iter().chain([&self.data.join("blobs"), &self.data]) {
            disk::flush(path).map_err(|cause| write_failure(path, 0, cause))?;
        }
        self.unflushed.clear();
        Ok(())
    }

    /// Deletes the other blobs, and all parts. Whoever has mapped one can go on reading it.
    pub fn retain(&mut self, is_needed: &dyn Fn(&Digest) -> bool) {
        self.store.retain(is_needed);
        for (digest, is_partial, path) in blob_files(&self.data) {
            if !is_needed(&digest) {
                self.replica.integrity.forget(&digest);
            }
            if is_partial || !is_needed(&digest) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn folders(data: &Path) -> [PathBuf; 2] {
    Algorithm::ALL.map(|algorithm| data.join("blobs").join(algorithm.name()))
}

/// The blobs on disk: the digest, whether it is only a part, and the path.
pub fn blob_files(data: &Path) -> Vec<(Digest, bool, PathBuf)> {
    let mut files = Vec::new();
    for (algorithm, folder) in Algorithm::ALL.map(Algorithm::name).into_iter().zip(folders(data)) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = format!("{algorithm}:{}", entry.file_name().to_string_lossy());
            let stem = name.strip_suffix(PARTIAL);
            files.extend(stem.unwrap_or(&name).parse().ok().map(|digest| (digest, stem.is_some(), entry.path())));
        }
    }
    files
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
