//! Turns blobs into the frames of a stream. Raw layers travel as gzip, which changes no digest.

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use ociseed_images::Blob;
use ociseed_images::pack::is_raw;
use ociseed_registry::stream::Command;
use std::io::{self, Read, Write};
use tokio::sync::mpsc;

const FRAME_BYTES: u64 = 256 << 10;
/// Anything smaller is most likely a manifest or a config, and not worth a second copy in the pod.
const LEAST_GZIP_BYTES: u64 = 64 << 10;
/// About the rate of a gigabit link on one core.
const LEVEL: Compression = Compression::new(2);

/// `blobs` have the offsets to start from. Each frame comes with the bytes of content in it.
pub fn read(blobs: &[(Blob, u64)], sender: &mpsc::Sender<(Vec<u8>, u64)>) -> Result<()> {
    let emit = |frame: Vec<u8>, size| sender.blocking_send((frame, size)).ok().context("the stream has ended");
    for (blob, offset) in blobs {
        let digest = blob.digest.clone();
        let offset = *offset;
        let size = blob.size();
        let is_gzip = size >= LEAST_GZIP_BYTES && is_raw(blob)?;
        let command =
            if is_gzip { Command::Gzip { digest, offset, size } } else { Command::Blob { digest, offset, size } };
        emit(command.to_string().into(), 0)?;
        let mut content = blob.open()?;
        // The part that the seed has is read too, since only the whole can be verified.
        io::copy(&mut content.by_ref().take(offset), &mut io::sink())?;
        loop {
            let mut frame = Vec::with_capacity(FRAME_BYTES.min(size) as usize);
            let count = content.by_ref().take(FRAME_BYTES).read_to_end(&mut frame)?;
            if count == 0 {
                break;
            }
            if is_gzip {
                frame = gzip_member(&frame)?;
            }
            emit(frame, count as u64)?;
        }
    }
    Ok(())
}

fn gzip_member(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(bytes.len()), LEVEL);
    encoder.write_all(bytes)?;
    encoder.finish()
}
