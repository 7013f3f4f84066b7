//! Downloads a blob, into the cache or the spool. It goes on where a connection or an earlier run broke off.

use super::Remote;
use super::client::{Failure, next_piece};
use crate::cache::{Cache, Entry};
use crate::extent::Extent;
use crate::images::{Arrived, Blob, Supplier};
use crate::problem::Problem;
use crate::spool::Spool;
use anyhow::Result;
use futures::future::LocalBoxFuture;
use http::{Method, StatusCode, header};
use ociseed_registry::digest::Hasher;

/// How much must have come before a reader that waits is woken again.
const ARRIVAL_BYTES: u64 = 1 << 20;

impl Supplier for Remote {
    fn supply<'a>(
        &'a self,
        blob: &'a Blob,
        spool: &'a Spool,
        arrived: Arrived<'a>,
    ) -> LocalBoxFuture<'a, Result<Option<Extent>>> {
        Box::pin(supply(self, blob, spool, arrived))
    }
}

impl Supplier for Cache {
    fn supply<'a>(
        &'a self,
        blob: &'a Blob,
        _: &'a Spool,
        _: Arrived<'a>,
    ) -> LocalBoxFuture<'a, Result<Option<Extent>>> {
        Box::pin(async {
            Ok(match self.entry(&blob.digest, Some(blob.size())).await? {
                Entry::Whole(extent) => Some(extent),
                Entry::Partial { .. } => None,
            })
        })
    }
}

async fn supply(remote: &Remote, blob: &Blob, spool: &Spool, arrived: Arrived<'_>) -> Result<Option<Extent>> {
    let tell = |all: &Extent, position: u64, bytes: &[u8]| {
        let end = position + bytes.len() as u64;
        (end / ARRIVAL_BYTES > position / ARRIVAL_BYTES).then(|| arrived(all.part(0, end)));
    };
    let Some(cache) = &remote.cache else {
        let slot = spool.reserve(blob.size())?;
        let all = slot.extent();
        let write = |position, bytes: &[u8]| slot.write_at(position, bytes).map(|()| tell(&all, position, bytes));
        let download = Download {
            remote,
            blob,
            write: &write,
            hasher: Hasher::new(blob.digest.algorithm()),
            position: 0,
            shown: 0,
        };
        return Ok(download.run().await?.then_some(all));
    };
    let (partial, hasher, length) = match cache.entry(&blob.digest, Some(blob.size())).await? {
        Entry::Partial { file, hasher, length } => (file, hasher, length),
        Entry::Whole(extent) => {
            remote.host.events.advanced(blob.size());
            return Ok(Some(extent));
        }
    };
    // What an earlier run left may turn out to be wrong, so nobody reads ahead of that check.
    let all = (length == 0).then(|| partial.extent(blob.size()));
    let write = |position, bytes: &[u8]| {
        partial.write_at(position, bytes).map(|()| all.iter().for_each(|all| tell(all, position, bytes)))
    };
    let is_there = Download { remote, blob, write: &write, hasher: *hasher, position: length, shown: 0 }.run().await?;
    is_there.then(|| partial.complete(&blob.digest, blob.size())).transpose()
}

struct Download<'a> {
    remote: &'a Remote,
    blob: &'a Blob,
    write: &'a dyn Fn(u64, &[u8]) -> Result<()>,
    /// Of the bytes before `position`.
    hasher: Hasher,
    position: u64,
    /// How far the progress bar is.
    shown: u64,
}

impl Download<'_> {
    /// Gives false if the registry lacks the blob.
    async fn run(mut self) -> Result<bool> {
        let (remote, mut is_resumed) = (self.remote, self.position > 0);
        loop {
            match remote.host.retry(async || self.attempt().await).await {
                Err(failure) if failure.status() == Some(404) => return Ok(false),
                outcome => outcome.map_err(|failure| remote.explain(failure))?,
            }
            if self.position < self.blob.size() {
                continue;
            }
            let actual = self.restart().finish();
            if actual == self.blob.digest {
                return Ok(true);
            }
            // What an earlier run left may be what is wrong.
            if !std::mem::take(&mut is_resumed) {
                let problem = Problem::new(format!("it does not match its digest: {} sent {actual}", remote.host.name));
                anyhow::bail!(problem.hint("the registry's copy is corrupt, or a proxy changes it"));
            }
        }
    }

    /// One that breaks off but has got further is a success, so that a bad line may take as many tries as it needs.
    async fn attempt(&mut self) -> Result<(), Failure> {
        let furthest = self.shown.max(self.position);
        match self.receive().await {
            Err(Failure::Broken(_)) if self.position > furthest => Ok(()),
            outcome => outcome,
        }
    }

    async fn receive(&mut self) -> Result<(), Failure> {
        let (host, size) = (&self.remote.host, self.blob.size());
        if self.position == size {
            return Ok(());
        }
        let whole = self.remote.request(Method::GET, self.remote.url(&format!("blobs/{}", self.blob.digest)));
        let rest = (self.position > 0).then(|| whole.clone().with(header::RANGE, &format!("bytes={}-", self.position)));
        let mut response = match host.send(rest.as_ref().unwrap_or(&whole)).await {
            Err(failure) if failure.status() == Some(416) => host.send(&whole).await?,
            outcome => outcome?,
        };
        if response.status() != StatusCode::PARTIAL_CONTENT {
            self.restart();
        }
        while let Some(piece) = next_piece(&mut response).await? {
            if self.position + piece.len() as u64 > size {
                return Err(Failure::Lasting(Problem::new(format!("it has more than the stated {size} bytes"))));
            }
            (self.write)(self.position, &piece).map_err(Failure::local)?;
            self.hasher.update(&piece);
            self.position += piece.len() as u64;
            host.events.advanced(self.position.saturating_sub(self.shown));
            self.shown = self.shown.max(self.position);
        }
        if self.position < size {
            Err(Failure::Broken(format!("it ended after {} bytes", self.position)))
        } else {
            Ok(())
        }
    }

    /// Gives the hash of what there was.
    fn restart(&mut self) -> Hasher {
        self.position = 0;
        std::mem::replace(&mut self.hasher, Hasher::new(self.blob.digest.algorithm()))
    }
}
