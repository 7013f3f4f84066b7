//! Gets a blob of a registry, into the cache or the spool.

use super::client::{Failure, Host, Request};
use super::download::{Download, Fault, Progress, Server, Sink, Wanted};
use super::{PARALLEL, Remote};
use crate::cache::{Cache, Entry};
use crate::extent::Extent;
use crate::model::{Blob, CORRUPT_DOWNLOAD, Checker, Supplier};
use crate::spool::Spool;
use anyhow::{Result, bail};
use futures::future::LocalBoxFuture;
use http::Method;
use ociseed_base::Problem;
use ociseed_registry::digest::Hasher;
use reqwest::Response;
use std::cell::Cell;
use tokio::sync::Semaphore;

/// How much must have come before a reader that waits is woken again.
const ARRIVAL_BYTES: u64 = 1 << 20;
const SMALL_BYTES: u64 = 32 << 10;

/// A download needs a connection and a file, and macOS allows the whole process only 256 of those.
static DOWNLOADS: Semaphore = Semaphore::const_new(PARALLEL);

impl Supplier for Remote {
    fn supply<'a>(
        &'a self,
        blob: &'a Blob,
        spool: &'a Spool,
        checker: Checker<'a>,
    ) -> LocalBoxFuture<'a, Result<Option<Extent>>> {
        Box::pin(supply(self, blob, spool, checker))
    }
}

impl Supplier for Cache {
    fn supply<'a>(
        &'a self,
        blob: &'a Blob,
        _: &'a Spool,
        _: Checker<'a>,
    ) -> LocalBoxFuture<'a, Result<Option<Extent>>> {
        Box::pin(async {
            Ok(match self.entry(&blob.digest, Some(blob.size())).await? {
                Entry::Whole(extent) => Some(extent),
                Entry::Partial { .. } => None,
            })
        })
    }
}

impl Server for Host {
    async fn send(&self, request: &Request) -> Result<Response, Failure> {
        Host::send(self, request).await
    }

    async fn retry<T>(&self, attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        Host::retry(self, attempt).await
    }
}

/// `None` if the registry lacks the blob.
async fn supply(remote: &Remote, blob: &Blob, spool: &Spool, checker: Checker<'_>) -> Result<Option<Extent>> {
    let host = &*remote.host;
    let is_small = blob.size() <= SMALL_BYTES;
    let _turn = if is_small && host.has_pipeline() { None } else { Some(DOWNLOADS.acquire().await?) };
    let (sink, hasher, length) = match &remote.cache {
        None => (Sink::Scratch(spool.reserve(blob.size())?), Hasher::new(blob.digest.algorithm()), 0),
        Some(cache) => match cache.entry(&blob.digest, Some(blob.size())).await? {
            Entry::Partial { file, hasher, length } => (Sink::Cached(file), *hasher, length),
            Entry::Whole(extent) => {
                host.events.advanced(blob.size());
                return Ok(Some(extent));
            }
        },
    };

    // What an earlier run left may turn out to be wrong, so nobody reads ahead of that check.
    let checker = if length == 0 { checker } else { Checker::Supplier };
    let whole = sink.extent(blob.size());
    let told = Cell::new(0);
    let tell = |written: u64| {
        if let Checker::Reader(arrived) = checker
            && written >= told.get() + ARRIVAL_BYTES
        {
            told.set(written);
            arrived(whole.part(0, written));
        }
    };
    let mut request = remote.request(Method::GET, remote.url(&format!("blobs/{}", blob.digest)));
    request.is_small = is_small;
    let wanted = Wanted { request, digest: Some(&blob.digest), size: Some(blob.size()), validator: None };
    let download = Download::new(host, wanted, sink, Progress::Shared(&tell), &host.events);
    let outcome = match checker {
        Checker::Supplier => download.after(hasher, length).run().await.map(|(_, extent)| extent),
        Checker::Reader(_) => download.run_unchecked(&blob.digest).await.map_err(Fault::Failed),
    };
    match outcome {
        Ok(extent) => Ok(Some(extent)),
        Err(Fault::Failed(failure)) if failure.status() == Some(404) => Ok(None),
        Err(Fault::Failed(failure)) => bail!(remote.explain(failure)),
        Err(Fault::Mismatch(actual)) => bail!(
            Problem::new(format!("it does not match its digest: {} sent {actual}", host.name)).hint(CORRUPT_DOWNLOAD)
        ),
    }
}
