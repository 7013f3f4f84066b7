//! Reads files as one stream, hashing on a second thread exactly the bytes that the consumer sees.

use super::ChunkFolder;
use crate::digest::{Algorithm, Digest, Hasher};
use crate::{Error, Result};
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

/// Small enough that a block is still in the cache when the consumer gets to it.
const BLOCK_BYTES: usize = 256 << 10;
const BLOCKS: usize = 8;

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    filled: usize,
}

/// Gives what `consume` returned and the sha256 of all the files, however much of them it read.
pub fn read<T>(
    folder: Arc<dyn ChunkFolder>,
    names: Vec<String>,
    consume: impl FnOnce(&mut Joined) -> T,
) -> Result<(T, Digest)> {
    // Blocks go round between the threads, which bounds the memory and spares the allocator.
    let (send_full, full) = sync_channel(BLOCKS);
    let (send_empty, empty) = sync_channel(BLOCKS);
    for _ in 1..BLOCKS {
        let _ = send_empty.send(Block::default());
    }
    let failed = |cause| Error::io("run a thread to read", Path::new("the payload"), cause);
    let hashing =
        thread::Builder::new().spawn(move || produce(&*folder, &names, &empty, &send_full)).map_err(failed)?;

    let outcome = consume(&mut Joined { full, empty: send_empty, block: Block::default(), position: 0 });
    let digest = hashing.join().map_err(|_| failed(io::ErrorKind::Other.into()))??;
    Ok((outcome, digest))
}

fn produce(
    folder: &dyn ChunkFolder,
    names: &[String],
    empty: &Receiver<Block>,
    full: &SyncSender<Block>,
) -> Result<Digest> {
    let mut hasher = Hasher::new(Algorithm::Sha256);
    let mut spare = None;
    for name in names {
        let (_, mut file) = folder.open(name)?;
        loop {
            let mut block: Block = spare.take().or_else(|| empty.recv().ok()).unwrap_or_default();
            block.bytes.resize(BLOCK_BYTES, 0);
            block.filled = file.read(&mut block.bytes).map_err(|cause| folder.unreadable(name, cause))?;
            if block.filled == 0 {
                spare = Some(block);
                break;
            }
            hasher.update(&block.bytes[..block.filled]);
            // Once the consumer has left, the rest is only hashed.
            spare = full.send(block).err().map(|unsent| unsent.0);
        }
    }
    Ok(hasher.finish())
}

pub struct Joined {
    full: Receiver<Block>,
    empty: SyncSender<Block>,
    block: Block,
    position: usize,
}

impl BufRead for Joined {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position == self.block.filled
            && let Ok(next) = self.full.recv()
        {
            let _ = self.empty.send(std::mem::replace(&mut self.block, next));
            self.position = 0;
        }
        Ok(&self.block.bytes[self.position..self.block.filled])
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
