//! Checks a seed's files in the background.

use crate::pump::spawn;
use ociseed_registry::http::Replica;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const DAY: Duration = Duration::from_secs(86_400);
pub const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How many files are looked at in each turn, to see whether they have changed.
pub const FILES_A_TURN: usize = 500;
/// That is 1.3 TiB a day, and leaves a slow disk to the pulls.
const BYTES_A_MICROSECOND: u64 = 16;

/// Hashes all blobs once in `every`. The first time comes sooner, since a pod may not live that long.
pub fn start(replica: Arc<Replica>, every: Duration) -> Result<(), String> {
    let run = move || {
        sleep(every / 24);
        loop {
            let started = Instant::now();
            replica.integrity.scrub(&mut |bytes| sleep(Duration::from_micros(bytes / BYTES_A_MICROSECOND)));
            sleep(every.saturating_sub(started.elapsed()));
        }
    };
    spawn(Box::new(run)).map_err(|cause| cause.to_string())
}

/// For a seed that has its chunks: if a blob is damaged, `unpack` makes all the files anew.
pub fn keep_unpacked(replica: Arc<Replica>, unpack: Box<dyn Fn() + Send>) -> Result<(), String> {
    let run = move || loop {
        sleep(LOOK_EVERY);
        let integrity = &replica.integrity;
        integrity.sweep(FILES_A_TURN);
        for digest in integrity.suspects() {
            if integrity.verify(&digest, &mut |_| ()).unwrap_or(false) {
                integrity.trust(&digest);
            } else {
                replica.metrics.count_damaged_blob();
                unpack();
            }
            integrity.acquit(&digest);
        }
    };
    spawn(Box::new(run)).map_err(|cause| cause.to_string())
}
