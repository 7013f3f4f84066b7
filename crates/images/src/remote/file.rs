//! Gets a file from a web server, into the cache or the spool.

use super::Options;
use super::client::{Failure, Request, Transport, successful, tls_settings};
use super::download::{Download, Fault, MOST_BYTES, Progress, Server, Sink, Wanted, header_of};
use crate::cache::{Cache, Entry};
use crate::model::Blob;
use crate::spool::Spool;
use anyhow::{Result, bail};
use http::{Method, header};
use ociseed_base::{Events, Problem};
use ociseed_registry::digest::{Algorithm, Digest, Hasher};
use reqwest::{Response, Url};

struct WebServer(Transport);

impl Server for WebServer {
    async fn send(&self, request: &Request) -> Result<Response, Failure> {
        successful(self.0.send(request, &request.url, None).await?).await
    }

    async fn retry<T>(&self, attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        self.0.pace.retry(attempt).await
    }
}

/// Without what may be a password or a token.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// With `expected`, it gives no other content, and asks no server if the cache has that.
pub async fn fetch(url: &Url, expected: Option<&Digest>, options: &Options, events: &Events) -> Result<Blob> {
    let origin = shown(url);
    let (host, url) = through_mirror(url, options)?;
    let server = WebServer(Transport::new(&host, tls_settings(&host, options)?, None, events));
    let explain = |failure: Failure| match failure {
        Failure::Refused(refusal) => Problem::new(format!("{host} answers {}", refusal.quote())),
        other => other.explained(&host),
    };

    // With no checksum, an earlier run's part is used only for the same version of the same URL.
    let request = Request::new(Method::GET, url.clone());
    let mut answer = None;
    if expected.is_none() {
        answer = Some(server.retry(async || server.send(&request).await).await.map_err(explain)?);
    }
    let validator = answer.as_ref().and_then(validator_of);
    let key = expected.cloned().unwrap_or_else(|| Digest::of(format!("file {url} {validator:?}").as_bytes()));
    let cache = if options.uses_cache { Cache::open(events) } else { None };
    let (sink, hasher, length) = match &cache {
        None => (Sink::Scratch(Spool::default().reserve(MOST_BYTES)?), Hasher::new(Algorithm::Sha256), 0),
        Some(cache) => match cache.entry(&key, None).await? {
            Entry::Partial { file, hasher, length } => (Sink::Cached(file), *hasher, length),
            Entry::Whole(extent) => return Ok(Blob::local(key, extent, origin)),
        },
    };

    let wanted = Wanted { request, digest: expected, size: None, validator };
    let progress = Progress::Own(format!("Downloading {origin}"));
    let mut download = Download::new(&server, wanted, sink, progress, events).after(hasher, length);
    download.answer = answer;
    match download.run().await {
        Ok((digest, extent)) => Ok(Blob::local(digest, extent, origin)),
        Err(Fault::Failed(failure)) => bail!(explain(failure)),
        Err(Fault::Mismatch(actual)) => bail!("its sha256 is {}, and not {}", actual.hex(), key.hex()),
    }
}

/// The host to ask, and the URL there.
fn through_mirror(url: &Url, options: &Options) -> Result<(String, Url)> {
    let host = url.authority().rsplit('@').next().unwrap_or_default();
    let (mirror, path) = options.through_mirror(host, url.path().trim_start_matches('/'));
    if mirror == host {
        return Ok((mirror, url.clone()));
    }
    let scheme = if options.is_plain(&mirror) { "http" } else { "https" };
    let url = format!("{scheme}://{mirror}/{path}").parse()?;
    Ok((mirror, url))
}

/// A weak ETag does not promise the same bytes.
fn validator_of(response: &Response) -> Option<String> {
    let tag = header_of(response, header::ETAG).filter(|tag| !tag.starts_with("W/"));
    tag.or_else(|| header_of(response, header::LAST_MODIFIED))
}
