//! A registry outside a cluster: its content never changes, and everybody may read it. A replica builds on this.

use super::metrics::{Metrics, State};
use super::missing::Missing;
use super::respond::{Reply, plain, respond};
use super::route::{Resource, Route};
use super::session::{Caller, Responder};
use super::{METRICS_PATH, MISSING_PATH, READY_PATH};
use crate::catalog::Catalog;
use hyper::header::USER_AGENT;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub struct Standalone {
    pub metrics: Metrics,
    missing: Mutex<Missing>,
}

impl Standalone {
    fn missing(&self) -> MutexGuard<'_, Missing> {
        self.missing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn list_missing(&self) -> Reply {
        plain(StatusCode::OK, self.missing().text())
    }

    /// For a request that was answered with 404.
    pub(super) fn note_miss(&self, request: &Parts) {
        let route = Route::parse(request.uri.path(), request.uri.query().unwrap_or_default());
        if let Ok(Route::Repository { name, upstream, resource: Resource::Manifest(reference) }) = &route
            && !may_be_a_push(request)
            && self.missing().note(name, upstream.as_deref(), reference)
        {
            self.metrics.count_miss();
        }
    }
}

impl Responder for Standalone {
    fn report(&self, catalog: &Catalog, request: &Parts) -> Option<Reply> {
        if request.method != Method::GET {
            return None;
        }
        match request.uri.path() {
            READY_PATH => Some(plain(StatusCode::OK, "ready\n".into())),
            METRICS_PATH => {
                let state = State { is_full: !catalog.index().is_empty(), damaged_images: 0, checked_bytes: 0 };
                Some(plain(StatusCode::OK, self.metrics.text(&state)))
            }
            _ => None,
        }
    }

    fn respond(&self, catalog: &Catalog, request: &Parts, _: &Caller) -> Reply {
        if request.uri.path() == MISSING_PATH {
            return self.list_missing();
        }
        let reply = respond(catalog, request);
        let is_a_pull = !is_from_ociseed(request);
        if is_a_pull && reply.status() == StatusCode::NOT_FOUND {
            self.note_miss(request);
        }
        self.metrics.count_reply(is_a_pull && reply.status().as_u16() >= 400, reply.body().len());
        reply
    }
}

/// The CLI asks for platforms and referrers that may well be absent.
pub(super) fn is_from_ociseed(request: &Parts) -> bool {
    is_from(request, b"ociseed/")
}

/// A client that is about to push asks with HEAD whether the tag is there. One that pulls sends a GET, but for containerd.
fn may_be_a_push(request: &Parts) -> bool {
    request.method == Method::HEAD && !is_from(request, b"containerd/")
}

fn is_from(request: &Parts, program: &[u8]) -> bool {
    request.headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(program))
}
