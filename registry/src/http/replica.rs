//! What a replica answers beyond its catalog: its state, and the content that is coming or has just gone.

use super::guard::{Caller, Guard};
use super::health;
use super::metrics::Metrics;
use super::missing::Missing;
use super::respond::{CONTENT_DIGEST, Reply, error, plain, respond};
use super::retired::Retired;
use super::route::{Resource, Route, parameter};
use super::{METRICS_PATH, MISSING_PATH, READY_PATH};
use crate::catalog::Catalog;
use crate::digest::Digest;
use crate::integrity::Integrity;
use crate::name::Reference;
use crate::probe;
use hyper::header::USER_AGENT;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// Any other is told to come back, and may then find one of these full. So the full ones multiply.
const FEEDS_AT_ONCE: usize = 2;

/// A connection's place among those that copy from this replica. It is free again when the connection ends.
pub(super) type Feed = OnceLock<Arc<()>>;

#[derive(Default)]
pub struct Replica {
    pub metrics: Metrics,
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
    missing: Missing,
}

impl Replica {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// Frees the disk of retired blobs that no pull needs any more.
    pub(super) fn forget_retired(&self) {
        self.state().retired.expire();
    }

    /// Answers a question about the replica itself, which anybody may ask. Such requests are neither counted nor logged.
    pub(super) fn report(&self, catalog: &Catalog, request: &Parts) -> Option<Reply> {
        let is_ready = !self.is_unready.load(Relaxed);
        Some(match request.uri.path() {
            _ if request.method != Method::GET => return None,
            // Two pods may share a port, and the kubelet asks for its own by the tag that only that one has.
            READY_PATH if let Some(tag) = parameter(request.uri.query().unwrap_or_default(), "tag") => {
                let is_own =
                    catalog.repository(probe::REPOSITORY, None).is_ok_and(|view| view.tags().any(|own| own == tag));
                plain(if is_own { StatusCode::OK } else { StatusCode::NOT_FOUND }, String::new())
            }
            READY_PATH if is_ready => plain(StatusCode::OK, "ready\n".into()),
            READY_PATH => plain(StatusCode::SERVICE_UNAVAILABLE, "not full\n".into()),
            METRICS_PATH => {
                let is_full = is_ready && !catalog.index().is_empty() && catalog.damage().is_empty();
                let mut damaged = BTreeSet::new();
                for (_, entry) in catalog.damage() {
                    damaged.insert(entry.clone());
                }
                plain(StatusCode::OK, self.metrics.text(is_full, damaged.len(), &self.integrity))
            }
            _ => return None,
        })
    }

    pub(super) fn respond(&self, catalog: &Catalog, request: &Parts, caller: &Caller, feed: &Feed) -> Reply {
        if let Some(reply) = self.guard.intercept(request, caller) {
            self.metrics.count_refusal(reply.status() == StatusCode::UNAUTHORIZED);
            return reply;
        }
        if request.uri.path() == MISSING_PATH {
            return plain(StatusCode::OK, self.state().missing.text());
        }
        if let Some(reply) = health::answer(&self.integrity, catalog, request) {
            return reply;
        }
        let query = request.uri.query().unwrap_or_default();
        let copied = (request.uri.path() == super::INDEX_PATH).then(|| parameter(query, "digest")).flatten();
        let reply = match copied {
            Some(_) if feed.get().is_none() && Arc::strong_count(&self.feeds) > FEEDS_AT_ONCE => {
                // This is how copying is meant to go, so it counts as no failure.
                return plain(StatusCode::TOO_MANY_REQUESTS, "other replicas are copying from this one\n".into());
            }
            Some(index) => {
                feed.get_or_init(|| self.feeds.clone());
                let state = self.state();
                respond(
                    state.staged.as_ref().filter(|own| Digest::of(own.index()).as_str() == index).unwrap_or(catalog),
                    request,
                )
            }
            None => respond(catalog, request),
        };
        let is_absent = reply.status() == StatusCode::NOT_FOUND;
        // Another replica, and the CLI, ask for platforms and referrers that may well be absent.
        let agent = request.headers.get(USER_AGENT);
        let is_copy = feed.get().is_some() || agent.is_some_and(|own| own.as_bytes().starts_with(b"ociseed/"));
        let mut reply = is_absent.then(|| self.look_further(catalog, request, is_copy)).flatten().unwrap_or(reply);
        let digest =
            self.integrity.data().and_then(|_| reply.headers().get(CONTENT_DIGEST)?.to_str().ok()?.parse().ok());
        if digest.is_some_and(|digest| !self.integrity.is_intact(&digest)) {
            let absent = || error(StatusCode::NOT_FOUND, "BLOB_UNKNOWN", "its file has changed");
            reply = if is_copy { absent() } else { health::ask_again(request) };
        }
        if request.method == Method::HEAD {
            reply.body_mut().clear();
        }
        self.metrics.count_reply(reply.status().as_u16() >= 400 && !is_copy, reply.body().len());
        reply
    }

    fn look_further(&self, catalog: &Catalog, request: &Parts, is_copy: bool) -> Option<Reply> {
        let route = Route::parse(request.uri.path(), request.uri.query().unwrap_or_default()).ok()?;
        let Route::Repository { name, upstream, resource } = &route else { return None };
        let State { staged, retired, missing } = &mut *self.state();
        if let Resource::Blob(digest) | Resource::Manifest(Reference::Digest(digest)) = resource {
            let in_staged = staged.as_ref().map(|own| respond(own, request));
            let found = in_staged.filter(|own| own.status() != StatusCode::NOT_FOUND);
            if let Some(reply) =
                found.or_else(|| retired.find(request, digest, matches!(resource, Resource::Manifest(_))))
            {
                return Some(reply);
            }
        }
        match resource {
            _ if is_copy => {}
            _ if health::may_be_damaged(catalog, &route) => return Some(health::ask_again(request)),
            _ if may_be_a_push(request) => {}
            Resource::Manifest(reference) if missing.note(name, upstream.as_deref(), reference) => {
                self.metrics.count_miss()
            }
            _ => {}
        }
        None
    }
}

/// A client that is about to push asks with HEAD whether the tag is there. One that pulls sends a GET, but for containerd.
fn may_be_a_push(request: &Parts) -> bool {
    let is_containerd =
        request.headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"containerd/"));
    request.method == Method::HEAD && !is_containerd
}
