//! Downloads a file from a web server, into the cache or the spool. It goes on where a connection or an earlier run broke off.

use super::Options;
use super::client::{Failure, Request, Transport, next_piece, successful, tls_settings};
use crate::cache::{Cache, Entry, Partial};
use crate::events::Events;
use crate::images::Blob;
use crate::problem::Problem;
use crate::spool::{Slot, Spool};
use anyhow::{Result, anyhow};
use http::{HeaderName, Method, StatusCode, header};
use ociseed_registry::digest::{Algorithm, Digest, Hasher};
use reqwest::{Response, Url};

const MOST_BYTES: u64 = 1 << 40;

/// Without what may be a password or a token.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// With `expected`, it gives no other content, and asks no server if the cache has that.
pub async fn fetch(url: &Url, expected: Option<&Digest>, options: &Options, events: &Events) -> Result<Blob> {
    let mut url = url.clone();
    let host = url.authority().rsplit('@').next().unwrap_or_default().to_owned();
    let (mirror, path) = options.through_mirror(&host, url.path().trim_start_matches('/'));
    let origin = shown(&url);
    if mirror != host {
        url = format!("{}://{mirror}/{path}", if options.is_plain(&mirror) { "http" } else { "https" }).parse()?;
    }
    let transport = Transport::new(&mirror, tls_settings(&mirror, options)?, None, events);
    let explain = |failure: Failure| match failure {
        Failure::Refused(refusal) => Problem::new(format!("{mirror} answers {}", refusal.quote())),
        other => other.explained(&mirror),
    };
    let (transport, request) = (&transport, Request::new(Method::GET, url.clone()));
    let mut download = Download {
        transport,
        request,
        validator: None,
        first: None,
        sink: Sink::Scratch(Spool::default().reserve(MOST_BYTES)?),
        hasher: Hasher::new(Algorithm::Sha256),
        position: 0,
        furthest: 0,
        label: format!("Downloading {origin}"),
        events,
    };

    // With no checksum, an earlier run's part is used only for the same version of the same URL.
    if expected.is_none() {
        let first = transport.pace.retry(async || download.send(&download.request).await).await.map_err(explain)?;
        (download.validator, download.first) = (validator(&first), Some(first));
    }
    let key =
        expected.cloned().unwrap_or_else(|| Digest::of(format!("file {url} {:?}", download.validator).as_bytes()));
    if let Some(cache) = options.uses_cache.then(|| Cache::open(events)).flatten() {
        match cache.entry(&key, None).await? {
            Entry::Whole(extent) => return Ok(Blob::local(key, extent, origin)),
            Entry::Partial { file, hasher, length } => {
                (download.sink, download.hasher, download.position) = (Sink::Cached(file), *hasher, length)
            }
        }
    }
    loop {
        let may_resume = expected.is_some() || download.validator.is_some();
        let is_resumed = download.position > 0 && may_resume;
        while !transport.pace.retry(async || download.attempt(may_resume).await).await.map_err(explain)? {}
        let (size, actual) = (download.position, download.hasher_from_the_start().finish());
        match (expected.filter(|own| **own != actual), download.sink) {
            (None, Sink::Cached(file)) => {
                return Ok(Blob::local(actual.clone(), file.complete(&actual, size)?, origin));
            }
            (None, Sink::Scratch(slot)) => return Ok(Blob::local(actual, slot.extent().part(0, size), origin)),
            (Some(expected), sink) => {
                sink.clear()?;
                download.sink = sink;
                // What an earlier run or another URL has left may be what is wrong.
                if !is_resumed {
                    return Err(anyhow!("its sha256 is {}, and not {}", actual.hex(), expected.hex()));
                }
            }
        }
    }
}

enum Sink {
    Cached(Partial),
    Scratch(Slot),
}

impl Sink {
    fn write_at(&self, position: u64, bytes: &[u8]) -> Result<()> {
        anyhow::ensure!(position < MOST_BYTES, "it is over the limit of {} GiB", MOST_BYTES >> 30);
        match self {
            Self::Cached(file) => file.write_at(position, bytes),
            Self::Scratch(slot) => slot.write_at(position, bytes),
        }
    }

    fn clear(&self) -> Result<()> {
        if let Self::Cached(file) = self { file.clear() } else { Ok(()) }
    }
}

struct Download<'a> {
    transport: &'a Transport,
    request: Request,
    /// For `If-Range`, by which a server sends the whole file if it has changed.
    validator: Option<String>,
    /// An answer with the whole file, of which only the head has been read.
    first: Option<Response>,
    sink: Sink,
    /// Of the bytes before `position`.
    hasher: Hasher,
    position: u64,
    furthest: u64,
    label: String,
    events: &'a Events,
}

impl Download<'_> {
    async fn send(&self, request: &Request) -> Result<Response, Failure> {
        successful(self.transport.send(request, &request.url, None).await?).await
    }

    /// Gives whether the file has ended. One that breaks off but has got further is no failure, so that a bad line may take as
    /// many tries as it needs.
    async fn attempt(&mut self, may_resume: bool) -> Result<bool, Failure> {
        self.furthest = self.furthest.max(self.position);
        match self.receive(may_resume).await {
            Err(Failure::Broken(_)) if self.position > self.furthest => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn receive(&mut self, may_resume: bool) -> Result<(), Failure> {
        let mut response = match self.rest(may_resume).await? {
            Some(rest) => rest,
            None => {
                self.hasher_from_the_start();
                self.sink.clear().map_err(Failure::local)?;
                match self.first.take() {
                    Some(first) => first,
                    None => self.send(&self.request).await?,
                }
            }
        };
        match response.content_length() {
            Some(length) => self.events.transfer(&self.label, length),
            None => self.events.step(&self.label),
        }
        while let Some(piece) = next_piece(&mut response).await? {
            self.sink.write_at(self.position, &piece).map_err(Failure::local)?;
            self.hasher.update(&piece);
            self.position += piece.len() as u64;
            self.events.advanced(piece.len() as u64);
        }
        Ok(())
    }

    /// The bytes from `position` on, if the server will send just those.
    async fn rest(&mut self, may_resume: bool) -> Result<Option<Response>, Failure> {
        if self.position == 0 || !may_resume {
            return Ok(None);
        }
        self.first = None;
        let request = self.request.clone().with(header::RANGE, &format!("bytes={}-", self.position));
        let request = self.validator.iter().fold(request, |request, own| request.with(header::IF_RANGE, own));
        let response = match self.send(&request).await {
            Err(failure) if failure.status() == Some(416) => return Ok(None),
            outcome => outcome?,
        };
        if response.status() != StatusCode::PARTIAL_CONTENT {
            self.first = Some(response);
            return Ok(None);
        }
        let range = header_of(&response, header::CONTENT_RANGE).unwrap_or_default();
        Ok(range.starts_with(&format!("bytes {}-", self.position)).then_some(response))
    }

    /// Gives the hash of what there was.
    fn hasher_from_the_start(&mut self) -> Hasher {
        self.position = 0;
        std::mem::replace(&mut self.hasher, Hasher::new(Algorithm::Sha256))
    }
}

fn header_of(response: &Response, name: HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.into())
}

/// A weak ETag does not promise the same bytes.
fn validator(response: &Response) -> Option<String> {
    let tag = header_of(response, header::ETAG).filter(|own| !own.starts_with("W/"));
    tag.or_else(|| header_of(response, header::LAST_MODIFIED))
}
