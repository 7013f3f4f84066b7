//! The sha256 of a whole payload, on a thread of its own, so that no thread hashes a byte twice.

use anyhow::{Result, anyhow};
use ociseed_registry::digest::{Algorithm, Digest, Hasher};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

const QUEUED_PARTS: usize = 4;

/// Dropping it ends the thread.
pub struct Checksum {
    parts: SyncSender<Vec<u8>>,
    hashing: JoinHandle<Digest>,
}

impl Checksum {
    pub fn start() -> Result<Self> {
        let (parts, queue) = sync_channel::<Vec<u8>>(QUEUED_PARTS);
        let hashing = thread::Builder::new().spawn(move || {
            let mut hasher = Hasher::new(Algorithm::Sha256);
            queue.iter().for_each(|part| hasher.update(&part));
            hasher.finish()
        })?;
        Ok(Self { parts, hashing })
    }

    pub fn add(&self, part: Vec<u8>) {
        // If the thread is gone, `finish` says so.
        let _ = self.parts.send(part);
    }

    pub fn finish(self) -> Result<Digest> {
        drop(self.parts);
        self.hashing.join().map_err(|_| anyhow!("the thread that hashes the payload failed"))
    }
}
