//! Checks a seed's files in the background.

use crate::threads::spawn;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::Replica;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How many files are looked at in each turn, to see whether they have changed.
pub const FILES_A_TURN: usize = 500;
/// That is 1.3 TiB a day, and leaves a slow disk to the pulls.
const BYTES_A_MICROSECOND: u64 = 16;

/// Hashes all blobs once in `every`. The first time comes sooner, since a pod may not live that long.
pub fn start(replica: Arc<Replica>, every: Duration) -> Result<(), Fatal> {
    let run = move || {
        sleep(every / 24);
        loop {
            let started = Instant::now();
            replica.integrity.scrub(&mut |bytes| sleep(Duration::from_micros(bytes / BYTES_A_MICROSECOND)));
            sleep(every.saturating_sub(started.elapsed()));
        }
    };
    spawn(run)
}
