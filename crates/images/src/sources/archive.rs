//! Indexes a tar archive. A plain file is read in place; anything else is copied to the spool.

use super::limits;
use crate::compression::Compression;
use crate::extent::Extent;
use crate::spool::Spool;
use anyhow::{Context, Result, bail, ensure};
use ociseed_registry::tar_guard::{TarGuard, contained_path};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

const BLOCK: u64 = 512;
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub enum Node {
    File(Extent),
    /// To a path from the archive's root.
    Link(String),
}

#[derive(Debug, Default)]
pub struct Archive {
    pub nodes: BTreeMap<String, Node>,
    /// The first entry or link that points outside. Root filesystems have them; images must not.
    pub escape: Option<String>,
    /// It lacks the empty block that ends an archive, so an absent file may have been cut off.
    pub is_unterminated: bool,
}

pub enum Opened {
    Archive(Archive),
    /// Its first bytes, decompressed.
    Other(Vec<u8>),
}

pub fn open_file(file: &Extent, spool: &Spool) -> Result<Opened> {
    if !is_tar(&file.head(BLOCK as usize)?) {
        return open_stream(file.open()?, Some(file.size()), spool);
    }
    let guard = TarGuard::default();
    let mut tar = tar::Archive::new(guard.reader(file.open()?));
    let mut indexer = Indexer::new(spool, Some(file.size()));
    let end = indexer.add_all(&guard, tar.entries_with_seek()?, Some(file))?;
    Ok(Opened::Archive(Archive { is_unterminated: end + BLOCK > file.size(), ..indexer.archive }))
}

/// `size` is the stream's length, where that is known.
pub fn open_stream(stream: impl Read, size: Option<u64>, spool: &Spool) -> Result<Opened> {
    let (taken, expanded) = (Cell::new(0), Cell::new(0));
    let (head, stream) = peek(Counted { inner: stream, count: &taken, check: &|_| Ok(()) })?;
    let stream = BufReader::with_capacity(BUFFER_BYTES, stream);
    let stream = match Compression::detect(&head).filter(|_| !is_tar(&head)) {
        Some(compression) => compression.decoder(stream)?,
        None => Box::new(stream),
    };
    let check = |expanded| limits::check_expansion(size.unwrap_or(taken.get()), expanded);
    let (head, mut stream) = peek(Counted { inner: stream, count: &expanded, check: &check }).map_err(damaged)?;
    if !is_tar(&head) {
        return Ok(Opened::Other(head));
    }

    let guard = TarGuard::default();
    let mut indexer = Indexer::new(spool, size);
    let end = indexer.add_all(&guard, tar::Archive::new(guard.reader(&mut stream)).entries()?, None)?;
    // The compressor's own checksum comes last. What follows it, such as bsdtar's padding, is no concern of ours.
    match io::copy(&mut stream, &mut io::sink()) {
        Err(cause)
            if !["invalid gzip header", "Unknown frame", "header missing"]
                .iter()
                .any(|padding| cause.to_string().contains(padding)) =>
        {
            Err(damaged(cause))
        }
        _ => Ok(Opened::Archive(Archive { is_unterminated: end + BLOCK > expanded.get(), ..indexer.archive })),
    }
}

pub fn is_tar(head: &[u8]) -> bool {
    if head.len() != BLOCK as usize {
        return false;
    }
    let header = tar::Header::from_byte_slice(head);
    let mut recomputed = header.clone();
    recomputed.set_cksum();
    header.cksum().is_ok_and(|stated| recomputed.cksum().ok() == Some(stated))
}

/// The first block, and the whole stream again.
fn peek(mut stream: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    stream.by_ref().take(BLOCK).read_to_end(&mut head)?;
    Ok((head.clone(), io::Cursor::new(head).chain(stream)))
}

fn damaged(cause: io::Error) -> anyhow::Error {
    let what = if cause.to_string().contains("limit") { "is refused" } else { "is truncated or corrupt" };
    anyhow::Error::new(cause).context(format!("the archive {what}"))
}

struct Indexer<'a> {
    archive: Archive,
    spool: &'a Spool,
    source_size: Option<u64>,
    spooled: u64,
}

impl<'a> Indexer<'a> {
    fn new(spool: &'a Spool, source_size: Option<u64>) -> Self {
        Self { archive: Archive::default(), spool, source_size, spooled: 0 }
    }

    /// Gives the offset at which the last entry ends.
    fn add_all(
        &mut self,
        guard: &TarGuard,
        mut entries: tar::Entries<impl Read>,
        file: Option<&Extent>,
    ) -> Result<u64> {
        let (mut end, mut last) = (0, String::new());
        loop {
            let next = guard.next(&mut entries).map_err(damaged);
            let Some(mut entry) = next.with_context(|| format!("after the entry '{last}'"))? else { return Ok(end) };
            last = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let stored = if entry.header().entry_type().is_gnu_sparse() { 0 } else { entry.size() };
            self.add(&last, &mut entry, file).with_context(|| format!("entry '{last}'"))?;
            end = entry.raw_file_position().saturating_add(stored.div_ceil(BLOCK).saturating_mul(BLOCK));
        }
    }

    fn add(&mut self, written: &str, entry: &mut tar::Entry<impl Read>, file: Option<&Extent>) -> Result<()> {
        let kind = entry.header().entry_type();
        let node = if kind.is_symlink() || kind.is_hard_link() {
            let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            let base = if kind.is_symlink() { written.rsplit_once('/').map_or("", |(folder, _)| folder) } else { "" };
            let Some(resolved) = join(base, &target) else {
                self.archive.escape.get_or_insert_with(|| format!("the link '{written}' to '{target}'"));
                return Ok(());
            };
            Node::Link(resolved)
        } else if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
            let size = entry.size();
            let extent = match file.filter(|_| !kind.is_gnu_sparse()) {
                Some(file) => file.part(entry.raw_file_position(), size),
                None => self.copy(entry, size)?,
            };
            ensure!(extent.size() == size, "the archive is truncated: it ends after {} of {size} bytes", extent.size());
            Node::File(extent)
        } else {
            return Ok(());
        };
        match contained_path(written) {
            Some(path) => drop(self.archive.nodes.insert(path, node)),
            None => drop(self.archive.escape.get_or_insert_with(|| format!("the entry '{written}'"))),
        }
        Ok(())
    }

    fn copy(&mut self, content: &mut dyn Read, size: u64) -> Result<Extent> {
        self.spooled = self.spooled.saturating_add(size);
        if let Some(source_size) = self.source_size {
            limits::check_expansion(source_size, self.spooled)?;
        }
        let slot = self.spool.reserve(size)?;
        let filled =
            slot.fill(content).map_err(|cause| cause.downcast::<io::Error>().map_or_else(|other| other, damaged))?;
        Ok(slot.extent().part(0, filled))
    }
}

/// `target` as seen from the folder `base`, or `None` if that lies outside the archive.
fn join(base: &str, target: &str) -> Option<String> {
    let mut path: Vec<&str> = Vec::new();
    for component in base.split('/').chain(target.split('/')) {
        match component {
            "" | "." => {}
            ".." => drop(path.pop()?),
            name => path.push(name),
        }
    }
    (!target.starts_with('/')).then(|| path.join("/"))
}

impl Archive {
    /// Follows links, to files or to folders.
    pub fn file(&self, path: &str) -> Result<Option<&Extent>> {
        let mut current = path.to_owned();
        for _ in 0..=limits::LINK_HOPS {
            let mut ends = current.match_indices('/').map(|(end, _)| end).chain([current.len()]);
            match ends.find_map(|end| Some((self.nodes.get(&current[..end])?, &current[end..]))) {
                Some((Node::Link(target), rest)) => current = format!("{target}{rest}").trim_start_matches('/').into(),
                Some((Node::File(extent), "")) => return Ok(Some(extent)),
                _ => return Ok(None),
            }
        }
        bail!("entry '{path}' leads through more than the limit of {} links", limits::LINK_HOPS)
    }
}

pub struct Counted<'a, R> {
    pub inner: R,
    pub count: &'a Cell<u64>,
    pub check: &'a dyn Fn(u64) -> io::Result<()>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.count.set(self.count.get() + count as u64);
        (self.check)(self.count.get())?;
        Ok(count)
    }
}
