//! HTTP for one registry: its connections, redirects, and giving up on what stalls.

use super::certificates::Settings;
use super::failure::{Failure, Refusal};
use super::pace::{self, Pace, REQUESTS_AT_ONCE};
use super::pipeline::Pipeline;
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use ociseed_base::{Events, Problem};
use ociseed_net::{PrivateSocket, is_loopback};
use reqwest::{Client, Response, Url};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::timeout;

/// By this, a seed also knows that what we ask for in vain is not what a node lacks.
pub const USER_AGENT: &str = concat!("ociseed/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a request may move no bytes. A registry can take this long to store a large blob.
pub const STALL: Duration = Duration::from_secs(120);
/// With the first connection, enough for an image's config, its referrers and cosign's three tags, and then for six layers.
const SPARE_CONNECTIONS: usize = 5;
const REDIRECTS: usize = 10;
const ERROR_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Body,
    /// Whose password applies.
    pub repository: String,
    /// What a token for it must allow.
    pub scopes: Vec<String>,
    /// It is a GET whose answer may be held in memory, and would not keep others waiting.
    pub is_small: bool,
}

#[derive(Clone)]
pub enum Body {
    None,
    Bytes(Bytes),
    /// Its length, and a way to make it anew for each try. The stream counts its pieces in what it is given.
    Stream(u64, Arc<dyn Fn(Arc<AtomicU64>) -> reqwest::Body + Send + Sync>),
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: Body::None,
            repository: String::new(),
            scopes: Vec::new(),
            is_small: false,
        }
    }

    /// Leaves out a value that is not legal in a header.
    pub fn with(mut self, name: HeaderName, value: &str) -> Self {
        self.headers.extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
        self
    }
}

/// A success, read to its end.
pub struct Answer {
    pub status: StatusCode,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    pub async fn read(mut response: Response, limit: u64) -> Result<Self, Failure> {
        let mut body = Vec::new();
        while let Some(piece) = next_piece(&mut response).await? {
            body.extend(piece);
            if body.len() as u64 > limit {
                return Err(Failure::Lasting(Problem::new(format!("the answer is over the limit of {limit} bytes"))));
            }
        }
        Ok(Self { status: response.status(), url: response.url().clone(), headers: response.headers().clone(), body })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Where a `Location` or a `Link` of this answer leads.
    pub fn resolve(&self, target: &str) -> Option<Url> {
        resolve(&self.url, target)
    }
}

/// A registry behind a proxy that ends TLS often gives its own address with `http://`.
fn resolve(base: &Url, target: &str) -> Option<Url> {
    let mut url = base.join(target).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    if base.scheme() == "https" && url.authority() == base.authority() {
        url.set_scheme("https").ok()?;
    }
    Some(url)
}

pub async fn next_piece(response: &mut Response) -> Result<Option<Bytes>, Failure> {
    Ok(timeout(STALL, response.chunk()).await.map_err(|_| Failure::Broken("it stalled".into()))??)
}

/// Passes on a success, and reads anything else as a refusal.
pub async fn successful(response: Response) -> Result<Response, Failure> {
    let (status, retry_after) = (response.status(), pace::retry_after(response.headers()));
    if status.is_success() {
        return Ok(response);
    }
    let body = Answer::read(response, ERROR_BYTES).await.map(|answer| answer.body).unwrap_or_default();
    Err(Failure::Refused(Refusal::read(status, retry_after, &body)))
}

pub struct Transport {
    tls: Settings,
    /// It is also kept open by this: layers are downloaded long after whoever opened it is gone.
    tunnel: Option<Arc<PrivateSocket>>,
    /// By whether it shows the client certificate, and whether it passes by the proxy. Most runs use one.
    clients: [[OnceLock<Client>; 2]; 2],
    /// Only a seed is known to take that.
    pipeline: Option<Pipeline>,
    pub pace: Pace,
    events: Events,
}

impl Transport {
    pub fn new(host: &str, tls: Settings, tunnel: Option<Arc<PrivateSocket>>, events: &Events) -> Self {
        let pace = Pace::new(host, events);
        Self { tls, tunnel, clients: Default::default(), pipeline: None, pace, events: events.clone() }
    }

    /// Small requests then share one connection of the tunnel.
    pub fn with_pipeline(self) -> Self {
        Self { pipeline: self.tunnel.clone().map(Pipeline::new), ..self }
    }

    pub fn has_pipeline(&self) -> bool {
        self.pipeline.is_some()
    }

    /// A handshake takes two round trips, and these pass while the first connection gets a token and a manifest.
    /// The client opens a connection only for a request, so each gets the cheapest one. A tunnel has no such handshake.
    pub fn open_spare_connections(&self, base: &Url) {
        if self.tunnel.is_some() {
            return;
        }
        let Ok(client) = self.client(base, true) else { return };
        for _ in 0..SPARE_CONNECTIONS {
            tokio::spawn(client.head(base.clone()).timeout(CONNECT_TIMEOUT).send());
        }
    }

    /// Follows redirects. `authorization` and the client certificate go only to the origin of `trusted`.
    pub async fn send(
        &self,
        request: &Request,
        trusted: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, Failure> {
        let (mut url, is_read) = (request.url.clone(), request.method.is_safe());
        for _ in 0..REDIRECTS {
            // A blob is checked against its digest. A tag's manifest, or an upload, has only TLS to protect it.
            if trusted.scheme() == "https"
                && url.scheme() != "https"
                && !(is_read && request.url.path().contains("/blobs/"))
            {
                let problem = Problem::new(format!(
                    "{} points to {}, which is without TLS",
                    trusted.authority(),
                    url.origin().ascii_serialization()
                ));
                return Err(Failure::Lasting(problem.hint("have the registry's external address corrected")));
            }
            let is_trusted = url.origin() == trusted.origin();
            let response = self.exchange(request, &url, is_trusted, authorization.filter(|_| is_trusted)).await?;
            let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| resolve(&url, location.to_str().ok()?)) {
                Some(next) => url = next,
                None => return Ok(response),
            }
            // The connection can be used again once the body is read.
            let _ = Answer::read(response, ERROR_BYTES).await;
        }
        Err(Failure::Lasting(Problem::new(format!("{} redirects more than {REDIRECTS} times", trusted.authority()))))
    }

    async fn exchange(
        &self,
        request: &Request,
        url: &Url,
        is_trusted: bool,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, Failure> {
        let mut headers = request.headers.clone();
        headers.extend(authorization.map(|value| (header::AUTHORIZATION, value.clone())));
        let mut pipelined = None;
        if let Some(pipeline) = &self.pipeline
            && request.is_small
            && is_trusted
        {
            pipelined = pipeline.get(url.clone(), headers.clone()).await;
        }
        // A seed closes the connection when it meets a damaged blob, which must not count against the requests behind that one.
        let response = match pipelined {
            Some(response) => response,
            None => self.send_alone(request, url, is_trusted, headers).await?,
        };
        let status = response.status();
        self.events.detail(format!(
            "{} {}{}: {}",
            request.method,
            url.origin().ascii_serialization(),
            url.path(),
            status.as_u16()
        ));
        match pace::retry_after(response.headers()) {
            Some(wait) if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => {
                self.pace.close_for(wait)
            }
            _ if status.is_success() && request.method != Method::HEAD && !request.scopes.is_empty() => {
                self.pace.note_success()
            }
            _ => {}
        }
        Ok(response)
    }

    async fn send_alone(
        &self,
        request: &Request,
        url: &Url,
        is_trusted: bool,
        headers: HeaderMap,
    ) -> Result<Response, Failure> {
        let progress = Arc::new(AtomicU64::new(0));
        let builder = self.client(url, is_trusted)?.request(request.method.clone(), url.clone()).headers(headers);
        let builder = match &request.body {
            Body::None if request.method.is_safe() => builder,
            // Some front ends answer 411 without it.
            Body::None => builder.header(header::CONTENT_LENGTH, 0),
            Body::Bytes(bytes) => builder.header(header::CONTENT_LENGTH, bytes.len()).body(bytes.clone()),
            Body::Stream(length, make) => builder.header(header::CONTENT_LENGTH, *length).body(make(progress.clone())),
        };
        let _place = self.pace.admit().await;
        let mut sending = std::pin::pin!(builder.send());
        loop {
            let before = progress.load(Relaxed);
            match timeout(STALL, &mut sending).await {
                Ok(outcome) => return Ok(outcome?),
                Err(_) if progress.load(Relaxed) == before => return Err(Failure::Broken("it stalled".into())),
                Err(_) => {}
            }
        }
    }

    fn client(&self, url: &Url, is_trusted: bool) -> Result<&Client, Failure> {
        let is_direct = is_loopback(url.host_str().unwrap_or_default());
        let slot = &self.clients[usize::from(is_trusted)][usize::from(is_direct)];
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let builder = Client::builder()
            .tls_backend_preconfigured(if is_trusted {
                self.tls.identified.clone()
            } else {
                self.tls.anonymous.clone()
            })
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(REQUESTS_AT_ONCE)
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(USER_AGENT);
        let builder = match &self.tunnel {
            // The registry keeps its own name: for its password, and in its redirects.
            Some(tunnel) if is_trusted => builder.unix_socket(tunnel.path.clone()),
            _ if is_direct => builder.no_proxy(),
            _ => builder,
        };
        let client = builder.build()?;
        Ok(slot.get_or_init(|| client))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_may_be_relative_and_keeps_the_hosts_tls() {
        let base = "https://a.io:5000/v2/b/blobs/uploads/".parse().unwrap();
        for (target, expected) in [
            ("c?state=1", Some("https://a.io:5000/v2/b/blobs/uploads/c?state=1")),
            ("/d", Some("https://a.io:5000/d")),
            ("http://a.io:5000/d", Some("https://a.io:5000/d")),
            ("http://store.io/d", Some("http://store.io/d")),
            ("file:///d", None),
        ] {
            assert_eq!(resolve(&base, target).as_ref().map(Url::as_str), expected);
        }
    }
}
