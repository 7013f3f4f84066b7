//! Lets a payload be written while its layers are still being downloaded.

use super::pieces;
use crate::extent::{Extent, Growing};
use crate::model::{Blob, Checker, Images, Presence, download};
use crate::spool::Spool;
use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use ociseed_base::{Events, Interrupt};
use tokio::sync::{Semaphore, oneshot};

/// If all large layers came at once, all would end at once, and there would be nothing to pack until then.
const LARGE_AT_ONCE: u64 = 6;
const LARGE_BYTES: u64 = 16 << 20;

/// Blocks. `write` gets the same images, with every remote blob as a local one whose reads wait for its bytes.
pub fn while_downloading<T>(
    images: &Images,
    events: &Events,
    interrupt: &Interrupt,
    write: impl FnOnce(&Images, &Events) -> Result<T>,
) -> Result<T> {
    let (mut local, mut remote) = (images.clone(), Vec::new());
    for blob in local.content.blobs.values_mut().filter(|blob| matches!(blob.presence, Presence::Remote(_))) {
        let (extent, growing) = Extent::growing(blob.size());
        let own = Blob::local(blob.digest.clone(), extent, blob.origin.clone());
        remote.push((std::mem::replace(blob, own), growing));
    }
    if remote.is_empty() {
        return write(images, events);
    }
    remote.sort_by_key(|(blob, _)| pieces::order(blob));
    let (runtime, (give_up, given_up)) = (tokio::runtime::Handle::current(), oneshot::channel::<()>());
    // However the downloads end, they drop each `Growing`, which wakes the writer.
    let downloads = async move || {
        tokio::select! {
            biased;
            outcome = download(remote, events) => outcome,
            _ = given_up => Ok(()),
        }
    };
    std::thread::scope(|scope| {
        let downloading =
            std::thread::Builder::new().spawn_scoped(scope, || runtime.block_on(interrupt.unless(downloads())))?;
        let written = write(&local, &events.without_progress());
        drop(give_up);
        let downloaded = downloading.join().map_err(|_| anyhow!("a download has failed"))?;
        // A failed download fails the writer too, but only the download knows why.
        written.map_err(|cause| downloaded.err().unwrap_or(cause))
    })
}

async fn download(remote: Vec<(Blob, Growing)>, events: &Events) -> Result<()> {
    download::announce(remote.iter().map(|(blob, _)| blob.size()), events);
    let (spool, room) = (Spool::default(), Semaphore::new((LARGE_AT_ONCE * LARGE_BYTES) as usize));
    let downloads = stream::iter(remote).map(async |(blob, growing)| {
        let _turn = room.acquire_many(blob.size().min(LARGE_BYTES) as u32).await?;
        // The last byte waits for the end of the download, so that the cache has the blob when the writer is done.
        let arrived = |start: Extent| growing.grow_to(start.part(0, blob.size().saturating_sub(1)));
        growing.grow_to(download::required(&blob, &spool, Checker::Reader(&arrived)).await?.extent);
        anyhow::Ok(())
    });
    downloads.buffer_unordered(download::BLOBS_AT_ONCE).try_collect::<()>().await?;
    events.step("Packing");
    Ok(())
}
