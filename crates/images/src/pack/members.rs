//! Makes a gzip member of each piece, on all cores, and hands them on in order.

use super::pieces::{Boundary, Piece};
use anyhow::{Result, anyhow};
use flate2::{Compression, write::GzEncoder};
use std::io::{self, Write};
use std::sync::{Mutex, mpsc};
use std::thread;

/// Each worker holds about a megabyte and a half.
const MAX_WORKERS: usize = 24;

pub struct Member {
    pub bytes: Vec<u8>,
    pub boundary: Boundary,
}

type Emit<'a> = &'a mut dyn FnMut(Piece) -> Result<()>;

pub fn compress_in_order(
    produce: impl FnOnce(Emit) -> Result<()> + Send,
    consume: &mut dyn FnMut(Member) -> Result<()>,
) -> Result<()> {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let (send_job, jobs) = mpsc::channel::<(Piece, mpsc::SyncSender<io::Result<Member>>)>();
    // A queue of promises keeps the order, and its bound is the bound on memory.
    let (send_promise, promises) = mpsc::sync_channel(workers + 4);
    let jobs = Mutex::new(jobs);

    thread::scope(|scope| {
        let (send_job, send_promise) = (send_job, send_promise);
        for _ in 0..workers {
            thread::Builder::new().spawn_scoped(scope, || {
                while let Some((piece, reply)) = jobs.lock().ok().and_then(|jobs| jobs.recv().ok()) {
                    let _ = reply.send(compress(&piece));
                }
            })?;
        }
        let producer = thread::Builder::new().spawn_scoped(scope, move || {
            produce(&mut |piece| {
                let (reply, promise) = mpsc::sync_channel(1);
                let is_wanted = send_promise.send(promise).is_ok() && send_job.send((piece, reply)).is_ok();
                if is_wanted { Ok(()) } else { Err(anyhow!("packing was stopped")) }
            })
        })?;
        for promise in promises {
            consume(promise.recv()??)?;
        }
        producer.join().map_err(|_| anyhow!("the thread that reads the sources failed"))?
    })
}

fn compress(piece: &Piece) -> io::Result<Member> {
    let level = if piece.deflate { Compression::default() } else { Compression::none() };
    let mut encoder = GzEncoder::new(Vec::with_capacity(piece.bytes.len() + 1024), level);
    encoder.write_all(&piece.bytes)?;
    Ok(Member { bytes: encoder.finish()?, boundary: piece.boundary })
}
