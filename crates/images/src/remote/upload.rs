//! Gets a blob into a repository: by a mount, in one request or, where a large body is refused, in chunks.

use super::Remote;
use super::client::{Answer, Body, Failure, Request};
use crate::model::Blob;
use anyhow::Result;
use bytes::Bytes;
use http::{Method, StatusCode, header};
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use reqwest::Url;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// The first fits Cloudflare's limit of 100 MB, and the last nginx's default.
const CHUNK_BYTES: [u64; 4] = [64 << 20, 16 << 20, 4 << 20, 1 << 20];
const PIECE_BYTES: u64 = 256 << 10;
const ANSWER_BYTES: u64 = 1 << 20;

/// Links a blob from another repository of the registry. That is optional, so a failure is no error.
pub async fn mount(to: &Remote, digest: &Digest, from: &Remote) -> bool {
    let mut request = to.request(Method::POST, to.url("blobs/uploads/"));
    request.url.query_pairs_mut().extend_pairs([("mount", digest.as_str()), ("from", &from.path)]);
    request.scopes.push(format!("repository:{}:pull", from.path));
    to.host.fetch(&request, ANSWER_BYTES).await.is_ok_and(|answer| answer.status == StatusCode::CREATED)
}

pub async fn upload(to: &Remote, blob: &Blob) -> Result<()> {
    let upload = Upload { to, blob, shown: Arc::default(), unreadable: Arc::default() };
    let (mut limit, mut breaks, mut takes_chunks) = (u64::MAX, 0, true);
    let attempt = async || loop {
        let body = blob.size().min(limit).min(to.host.largest_body.load(Relaxed));
        let failure = match upload.session(body).await {
            Ok(()) => return Ok(body),
            Err(failure) => failure,
        };
        if let Some(cause) = upload.unreadable.get() {
            return Err(Failure::Lasting(cause.clone()));
        }
        breaks += usize::from(matches!(failure, Failure::Broken(_)));
        match CHUNK_BYTES.into_iter().find(|smaller| *smaller < body) {
            Some(smaller) if failure.status() == Some(413) => drop(to.host.largest_body.fetch_min(smaller, Relaxed)),
            // Chunks were only a guess, and some registries take none.
            _ if body == limit && failure.is_no() && !matches!(failure.status(), Some(401 | 413 | 416)) => {
                (limit, takes_chunks) = (u64::MAX, false);
            }
            // A proxy may hang up on a large body before we can read its 413.
            Some(smaller) if takes_chunks && breaks > 1 && matches!(failure, Failure::Broken(_)) => limit = smaller,
            // The registry has lost track of the session.
            _ if failure.status() == Some(416) => {
                return Err(Failure::Broken(failure.explained(&to.host.name).message));
            }
            _ => return Err(failure),
        }
    };
    let body = to.host.retry(attempt).await.map_err(|failure| to.explain(failure))?;
    if body < blob.size() {
        to.host.largest_body.fetch_min(body, Relaxed);
    }
    Ok(())
}

struct Upload<'a> {
    to: &'a Remote,
    blob: &'a Blob,
    /// How far the progress bar is.
    shown: Arc<AtomicU64>,
    /// HTTP would report a bad source as a broken connection.
    unreadable: Arc<OnceLock<Problem>>,
}

impl Upload<'_> {
    /// One upload session, with bodies of `largest` bytes at most.
    async fn session(&self, largest: u64) -> Result<(), Failure> {
        let (to, size) = (self.to, self.blob.size());
        let once = async |request: Request| Answer::read(to.host.send(&request).await?, ANSWER_BYTES).await;
        let opened = once(to.request(Method::POST, to.url("blobs/uploads/"))).await?;
        let mut location = location_in(&opened).ok_or_else(|| {
            let problem = Problem::new(format!("{} gave no place to upload to", to.host.name));
            Failure::Lasting(problem.hint("check that the address is a registry's, and not its web page"))
        })?;
        if largest >= size {
            return once(self.carrying(Method::PUT, self.closing(location), 0..size)).await.map(drop);
        }

        // No chunk can be checked against the digest alone.
        let blob = self.blob.clone();
        let check = tokio::task::spawn_blocking(move || io::copy(&mut blob.open()?, &mut io::sink()));
        check.await.map_err(Failure::local)?.map_err(Failure::local)?;
        let least = opened.header("oci-chunk-min-length").and_then(|least| least.parse().ok()).unwrap_or(0);
        let mut start = 0;
        while start < size {
            let end = start.saturating_add(largest.max(least)).min(size);
            let patch = self.carrying(Method::PATCH, location.clone(), start..end);
            let patch = patch.with(header::CONTENT_RANGE, &format!("{start}-{}", end - 1));
            // If the first chunk breaks off, its size may be the cause. A later one is sent again as it is.
            let answer = if start == 0 { once(patch).await? } else { to.host.fetch(&patch, ANSWER_BYTES).await? };
            (location, start) = (location_in(&answer).unwrap_or(location), end);
        }
        once(to.request(Method::PUT, self.closing(location))).await.map(drop)
    }

    fn closing(&self, mut location: Url) -> Url {
        location.query_pairs_mut().append_pair("digest", self.blob.digest.as_str());
        location
    }

    fn carrying(&self, method: Method, url: Url, range: Range<u64>) -> Request {
        let (blob, events) = (self.blob.clone(), self.to.host.events.clone());
        let (shown, unreadable, length) = (self.shown.clone(), self.unreadable.clone(), range.end - range.start);
        let make = move |progress: Arc<AtomicU64>| {
            let mut content: io::Result<Box<dyn Read + Send>> = match length == blob.size() {
                true => blob.open().map(|own| Box::new(own) as _),
                false => blob.extent.part(range.start, length).open().map(|own| Box::new(own) as _),
            };
            let (shown, unreadable, events, mut position) =
                (shown.clone(), unreadable.clone(), events.clone(), range.start);
            let pieces = std::iter::from_fn(move || {
                let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
                let read = content.as_mut().map_err(|cause| io::Error::other(cause.to_string()));
                if let Err(cause) = read.and_then(|content| content.take(PIECE_BYTES).read_to_end(&mut piece)) {
                    let _ = unreadable.set(anyhow::Error::new(cause).into());
                    return Some(Err(io::Error::other("the source is unreadable")));
                }
                position += piece.len() as u64;
                progress.fetch_add(1, Relaxed);
                events.advanced(position.saturating_sub(shown.fetch_max(position, Relaxed)));
                (!piece.is_empty()).then(|| Ok(Bytes::from(piece)))
            });
            reqwest::Body::wrap_stream(futures::stream::iter(pieces))
        };
        let request = Request { body: Body::Stream(length, Arc::new(make)), ..self.to.request(method, url) };
        request.with(header::CONTENT_TYPE, "application/octet-stream")
    }
}

fn location_in(answer: &Answer) -> Option<Url> {
    answer.resolve(answer.header("location")?)
}
