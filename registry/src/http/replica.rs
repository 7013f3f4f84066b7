//! What a replica answers beyond its catalog: its state, and the content that is coming or has just gone.

use super::guard::Guard;
use super::health;
use super::metrics::{self, Metrics};
use super::respond::{CONTENT_DIGEST, Reply, error, plain, respond};
use super::retired::Retired;
use super::route::{Resource, Route, parameter};
use super::session::{Caller, Responder};
use super::standalone::{Standalone, is_from_ociseed};
use super::{INDEX_PATH, METRICS_PATH, MISSING_PATH, READY_PATH};
use crate::catalog::Catalog;
use crate::digest::Digest;
use crate::integrity::Integrity;
use crate::name::Reference;
use crate::probe;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Any other is told to come back, and may then find one of these full. So the full ones multiply.
const FEEDS_AT_ONCE: usize = 2;

#[derive(Default)]
pub struct Replica {
    standalone: Standalone,
    pub guard: Guard,
    pub integrity: Integrity,
    is_unready: AtomicBool,
    feeds: Arc<()>,
    state: Mutex<State>,
}

/// Replicas change over one after the other, and a pull spreads its requests over them and over time. So what is
/// staged or retired is still found by its digest.
#[derive(Default)]
struct State {
    staged: Option<Catalog>,
    retired: Retired,
}

impl Replica {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn metrics(&self) -> &Metrics {
        &self.standalone.metrics
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_unready.store(!is_ready, Relaxed);
    }

    pub(crate) fn stage(&self, catalog: Option<Catalog>) {
        self.state().staged = catalog;
    }

    /// `old` was served until now.
    pub fn retire(&self, old: &Catalog, new: &Catalog) {
        // Of the same index, it can only have lost a damaged blob.
        if old.index() != new.index() {
            self.state().retired.add(old.beyond(new));
        }
    }

    pub(crate) fn retired_bytes(&self) -> u64 {
        self.state().retired.size()
    }

    pub(crate) fn retired_count(&self) -> usize {
        self.state().retired.count()
    }

    /// For when their disk or their maps are needed.
    pub(crate) fn drop_retired(&self) {
        self.state().retired = Retired::default();
    }

    /// For a replica that is about to copy the index with this digest, which may be only staged.
    fn feed(&self, catalog: &Catalog, request: &Parts, caller: &Caller, index: &str) -> Option<Reply> {
        if caller.feed.get().is_none() && Arc::strong_count(&self.feeds) > FEEDS_AT_ONCE {
            return None;
        }
        caller.feed.get_or_init(|| self.feeds.clone());
        let state = self.state();
        let staged = state.staged.as_ref().filter(|staged| Digest::of(staged.index()).as_str() == index);
        Some(respond(staged.unwrap_or(catalog), request))
    }

    /// For what the catalog does not have.
    fn look_further(&self, catalog: &Catalog, request: &Parts, is_a_pull: bool) -> Option<Reply> {
        let route = Route::parse(request.uri.path(), request.uri.query().unwrap_or_default()).ok()?;
        let Route::Repository { resource, .. } = &route else { return None };
        if let Resource::Blob(digest) | Resource::Manifest(Reference::Digest(digest)) = resource {
            let State { staged, retired } = &mut *self.state();
            let in_staged = staged.as_ref().map(|staged| respond(staged, request));
            if let Some(reply) = in_staged.filter(|reply| reply.status() != StatusCode::NOT_FOUND) {
                return Some(reply);
            }
            if let Some(reply) = retired.find(request, digest, matches!(resource, Resource::Manifest(_))) {
                return Some(reply);
            }
        }
        if !is_a_pull {
            return None;
        }
        if health::may_be_damaged(catalog, &route) {
            return Some(health::ask_again(request));
        }
        self.standalone.note_miss(request);
        None
    }

    fn has_a_changed_file(&self, reply: &Reply) -> bool {
        let digest = reply.headers().get(CONTENT_DIGEST).and_then(|digest| digest.to_str().ok()?.parse().ok());
        digest.is_some_and(|digest| !self.integrity.is_intact(&digest))
    }
}

impl Responder for Replica {
    fn report(&self, catalog: &Catalog, request: &Parts) -> Option<Reply> {
        let is_ready = !self.is_unready.load(Relaxed);
        Some(match request.uri.path() {
            _ if request.method != Method::GET => return None,
            // Two pods may share a port, and the kubelet asks for its own by the tag that only that one has.
            READY_PATH if let Some(tag) = parameter(request.uri.query().unwrap_or_default(), "tag") => {
                let view = catalog.repository(probe::REPOSITORY, None);
                let has_the_tag = view.is_ok_and(|view| view.tags().any(|other| other == tag));
                plain(if has_the_tag { StatusCode::OK } else { StatusCode::NOT_FOUND }, String::new())
            }
            READY_PATH if !is_ready => plain(StatusCode::SERVICE_UNAVAILABLE, "not full\n".into()),
            METRICS_PATH => {
                let damaged: BTreeSet<_> = catalog.damage().iter().map(|(_, image)| image).collect();
                let state = metrics::State {
                    is_full: is_ready && !catalog.index().is_empty() && damaged.is_empty(),
                    damaged_images: damaged.len(),
                    checked_bytes: self.integrity.checked_bytes.load(Relaxed),
                };
                plain(StatusCode::OK, self.metrics().text(&state))
            }
            _ => return self.standalone.report(catalog, request),
        })
    }

    fn respond(&self, catalog: &Catalog, request: &Parts, caller: &Caller) -> Reply {
        if let Some(reply) = self.guard.intercept(request, caller) {
            self.metrics().count_refusal(reply.status().is_client_error());
            return reply;
        }
        let path = request.uri.path();
        if path == MISSING_PATH {
            return self.standalone.list_missing();
        }
        if let Some(reply) = health::answer(&self.integrity, catalog, request) {
            return reply;
        }
        let mut reply = if path == INDEX_PATH
            && let Some(index) = parameter(request.uri.query().unwrap_or_default(), "digest")
        {
            match self.feed(catalog, request, caller, &index) {
                Some(reply) => reply,
                // This is how copying is meant to go, so it counts as no failure.
                None => {
                    return plain(StatusCode::TOO_MANY_REQUESTS, "other replicas are copying from this one\n".into());
                }
            }
        } else {
            respond(catalog, request)
        };
        let is_a_pull = caller.feed.get().is_none() && !is_from_ociseed(request);
        if reply.status() == StatusCode::NOT_FOUND {
            reply = self.look_further(catalog, request, is_a_pull).unwrap_or(reply);
        }
        if self.has_a_changed_file(&reply) {
            reply = if is_a_pull {
                health::ask_again(request)
            } else {
                error(StatusCode::NOT_FOUND, "BLOB_UNKNOWN", "its file has changed")
            };
        }
        if request.method == Method::HEAD {
            reply.body_mut().clear();
        }
        self.metrics().count_reply(is_a_pull && reply.status().as_u16() >= 400, reply.body().len());
        reply
    }

    /// Frees the disk of retired blobs that no pull needs any more.
    fn tidy(&self) {
        self.state().retired.expire();
    }
}
