//! A run of bytes, wherever it lies. Sources hand these out so that large content is never copied or held in memory.

use bytes::Bytes;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

#[derive(Clone, Debug)]
pub struct Extent {
    place: Place,
    offset: u64,
    size: u64,
}

#[derive(Clone, Debug)]
enum Place {
    Memory(Bytes),
    /// Opened for each read, since a layout may have more files than we may have descriptors.
    Path(Arc<Path>),
    Open(Arc<File>),
    /// Each part with the offset at which it ends.
    Joined(Arc<[(u64, Extent)]>),
    Growing(Arc<Growth>),
    /// Only the size is known.
    Absent,
}

impl Extent {
    pub fn in_memory(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { offset: 0, size: bytes.len() as u64, place: Place::Memory(bytes) }
    }

    pub fn whole_file(path: &Path, size: u64) -> Self {
        Self { place: Place::Path(path.into()), offset: 0, size }
    }

    pub fn in_open_file(file: Arc<File>, offset: u64, size: u64) -> Self {
        Self { place: Place::Open(file), offset, size }
    }

    pub fn joined(parts: impl Iterator<Item = Self>) -> Self {
        let mut size = 0;
        let with_end = |part: Self| {
            size += part.size;
            (size, part)
        };
        let parts = parts.map(with_end).collect();
        Self { place: Place::Joined(parts), offset: 0, size }
    }

    /// One that is still being written. A read waits for its bytes, and fails if the writer is dropped without them.
    pub fn growing(size: u64) -> (Self, Growing) {
        let growth = Arc::new(Growth { state: Mutex::new((Self::absent(0), false)), changed: Condvar::new() });
        (Self { place: Place::Growing(growth.clone()), offset: 0, size }, Growing(growth))
    }

    pub fn absent(size: u64) -> Self {
        Self { place: Place::Absent, offset: 0, size }
    }

    pub fn is_growing(&self) -> bool {
        matches!(self.place, Place::Growing(_))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// `size` bytes from `start`, or as many as there are.
    pub fn part(&self, start: u64, size: u64) -> Self {
        let start = start.min(self.size);
        Self { place: self.place.clone(), offset: self.offset + start, size: size.min(self.size - start) }
    }

    pub fn open(&self) -> io::Result<ExtentReader> {
        let place = match &self.place {
            Place::Path(path) => Place::Open(Arc::new(File::open(path)?)),
            Place::Absent => return Err(io::Error::other("a blob is needed that this source has left out")),
            other => other.clone(),
        };
        Ok(ExtentReader { extent: Self { place, ..*self }, position: 0, part: None })
    }

    /// The caller has checked that the size is reasonable.
    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        self.open()?.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn head(&self, size: usize) -> io::Result<Vec<u8>> {
        self.part(0, size as u64).to_vec()
    }
}

#[derive(Debug)]
struct Growth {
    /// What there is so far, and whether the writer has gone.
    state: Mutex<(Extent, bool)>,
    changed: Condvar,
}

impl Growth {
    fn beyond(&self, position: u64) -> io::Result<Extent> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let state = self.changed.wait_while(state, |(so_far, is_over)| so_far.size <= position && !*is_over);
        let so_far = state.unwrap_or_else(PoisonError::into_inner).0.clone();
        if so_far.size > position { Ok(so_far) } else { Err(io::Error::other("its download has ended early")) }
    }

    fn change(&self, change: impl FnOnce(&mut (Extent, bool))) {
        change(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_all();
    }
}

/// The writer's side of [`Extent::growing`].
pub struct Growing(Arc<Growth>);

impl Growing {
    pub fn grow_to(&self, so_far: Extent) {
        self.0.change(|state| state.0 = so_far);
    }
}

impl Drop for Growing {
    fn drop(&mut self) {
        self.0.change(|state| state.1 = true);
    }
}

pub struct ExtentReader {
    extent: Extent,
    position: u64,
    /// The one part of a joined extent that is open, with the offset at which it ends.
    part: Option<(u64, Box<Self>)>,
}

impl Read for ExtentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.extent.size.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let start = self.extent.offset + self.position;
        let count = match &self.extent.place {
            Place::Memory(bytes) => (&bytes[start as usize..]).read(&mut buffer[..wanted])?,
            Place::Open(file) => file.read_at(&mut buffer[..wanted], start)?,
            Place::Joined(parts)
                if let Some((end, part)) = parts.get(parts.partition_point(|(end, _)| *end <= start)) =>
            {
                let open = self.part.take().filter(|(own, _)| own == end);
                let (_, reader) = self.part.insert(match open {
                    Some(open) => open,
                    None => (*end, part.open()?.into()),
                });
                reader.position = start - (end - part.size);
                reader.read(&mut buffer[..wanted])?
            }
            Place::Growing(growth) => growth.beyond(start)?.part(start, wanted as u64).open()?.read(buffer)?,
            Place::Joined(_) | Place::Path(_) | Place::Absent => 0,
        };
        if count == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file shrank while it was being read"));
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl io::Seek for ExtentReader {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let position = match to {
            io::SeekFrom::Start(position) => Some(position),
            io::SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            io::SeekFrom::End(delta) => self.extent.size.checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
