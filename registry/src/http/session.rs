//! The requests of one connection.

use super::server::Server;
use crate::catalog::Catalog;
use crate::error::printable;
use crate::log;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, PoisonError};
use tokio::io::{AsyncRead, AsyncWrite};

const MAX_HEAD_BYTES: usize = 32 << 10;

/// What answers a server's requests.
pub trait Responder: Send + Sync + 'static {
    /// Answers a question about the server itself, which anybody may ask. Such requests are neither counted nor logged.
    fn report(&self, catalog: &Catalog, request: &Parts) -> Option<Response<Bytes>>;

    fn respond(&self, catalog: &Catalog, request: &Parts, caller: &Caller) -> Response<Bytes>;

    /// Is called twice a second.
    fn tidy(&self) {}
}

/// The other end of one connection.
pub struct Caller {
    pub(super) address: IpAddr,
    pub(super) is_encrypted: bool,
    /// A relay logs in once, and then passes on requests unchanged. This is the version of its rules.
    pub(super) login: OnceLock<String>,
    /// Its login was answered with 101, so a TLS handshake comes next.
    pub(super) is_upgrading: AtomicBool,
    /// Its place among those that copy from this replica.
    pub(super) feed: OnceLock<Arc<()>>,
}

pub struct Session<R> {
    server: Arc<Server>,
    responder: Arc<R>,
    caller: Caller,
}

impl<R: Responder> Session<R> {
    pub(super) fn new(server: Arc<Server>, responder: Arc<R>, address: IpAddr) -> Self {
        let caller = Caller {
            address,
            is_encrypted: false,
            login: OnceLock::new(),
            is_upgrading: false.into(),
            feed: OnceLock::new(),
        };
        Self { server, responder, caller }
    }

    pub fn note_that_it_is_encrypted(&mut self) {
        self.caller.is_encrypted = true;
    }

    /// Whether [`Self::serve`] has returned because the client is about to begin TLS.
    pub fn is_upgrading(&self) -> bool {
        self.caller.is_upgrading.load(Relaxed)
    }

    /// Answers the requests on `stream`, until either side has had enough.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.handle(request))));
        let mut http = http1::Builder::new();
        // With half_close, a client that has sent all it will still gets its reply.
        http.max_buf_size(MAX_HEAD_BYTES).half_close(true);
        // An error here is the client's: hyper has answered it with a 4xx where that was possible.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    fn handle(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (request, _) = request.into_parts();
        let catalog = self.server.catalog.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(report) = self.responder.report(&catalog, &request) {
            return report.map(Full::new);
        }
        let mut reply = self.responder.respond(&catalog, &request, &self.caller);
        // A relay's login only opens the connection for the request that follows.
        if self.server.stopper.is_stopping() && request.uri.path() != super::LOGIN_PATH {
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if self.server.access_log {
            let address = self.caller.address.to_canonical();
            let method = printable(request.method.as_str());
            let path = printable(request.uri.path());
            log::line(&format!("{address} {method} {path} {} {}", reply.status().as_u16(), reply.body().len()));
        }
        reply.map(Full::new)
    }
}
