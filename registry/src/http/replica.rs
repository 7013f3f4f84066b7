//! What a replica answers beyond its catalog: its state, and the content that is coming or has just gone.

use super::guard::{Caller, Guard};
use super::metrics::Metrics;
use super::missing::Missing;
use super::respond::{Reply, plain, respond};
use super::route::{Resource, Route, parameter};
use super::{METRICS_PATH, MISSING_PATH, READY_PATH};
use crate::catalog::Catalog;
use crate::digest::Digest;
use crate::name::Reference;
use crate::probe;
use hyper::header::USER_AGENT;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Any other is told to come back, and may then find one of these full. So the full ones multiply.
const FEEDS_AT_ONCE: usize = 2;
/// From the last request for it. A runtime asks for a layer only when it has got some of the others.
const RETIRED_FOR: Duration = Duration::from_secs(600);

/// A connection's place among those that copy from this replica. It is free again when the connection ends.
pub(super) type Feed = OnceLock<Arc<()>>;

#[derive(Default)]
pub struct Replica {
    pub metrics: Metrics,
    pub guard: Guard,
    is_unready: AtomicBool,
    feeds: Arc<()>,
    state: Mutex<State>,
}

/// Replicas change over one after the other, and a pull spreads its requests over them and over time. So what is
/// staged or retired is still found by its digest.
#[derive(Default)]
struct State {
    staged: Option<Catalog>,
    retired: Option<(Catalog, Instant)>,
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

    /// Takes the catalog that was served until now.
    pub fn retire(&self, catalog: Catalog) {
        self.state().retired = Some((catalog, Instant::now()));
    }

    /// Frees the disk of retired blobs that no pull needs any more.
    pub(super) fn forget_retired(&self) {
        self.state().retired.take_if(|(_, used)| used.elapsed() > RETIRED_FOR);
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
            METRICS_PATH => plain(StatusCode::OK, self.metrics.text(is_ready && !catalog.index().is_empty())),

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
        let reply = is_absent.then(|| self.look_further(request, is_copy)).flatten().unwrap_or(reply);
        self.metrics.count_reply(reply.status().as_u16() >= 400 && !is_copy, reply.body().len());
        reply
    }

    fn look_further(&self, request: &Parts, is_copy: bool) -> Option<Reply> {
        let route = Route::parse(request.uri.path(), request.uri.query().unwrap_or_default());
        let Ok(Route::Repository { name, upstream, resource }) = route else { return None };
        let State { staged, retired, missing } = &mut *self.state();
        if matches!(resource, Resource::Blob(_) | Resource::Manifest(Reference::Digest(_))) {
            let find =
                |catalog: &Catalog| Some(respond(catalog, request)).filter(|own| own.status() != StatusCode::NOT_FOUND);
            let in_retired = || {
                let (catalog, used) = retired.as_mut()?;
                find(catalog).inspect(|_| *used = Instant::now())
            };
            if let Some(reply) = staged.as_ref().and_then(find).or_else(in_retired) {
                return Some(reply);
            }
        }
        if let (Resource::Manifest(reference), false) = (resource, is_copy)
            && missing.note(&name, upstream.as_deref(), &reference)
        {
            self.metrics.count_miss();
        }
        None
    }
}
