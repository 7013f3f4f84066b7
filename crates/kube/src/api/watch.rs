//! Keeps a current copy of some objects, so that waiting is watching and not polling.

use super::client::{Api, Filter};
use super::error::{ApiError, Cause};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::{self, Error, Event};
use serde::de::DeserializeOwned;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A broken watch is tried again at least this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(3200);

pub struct Watch<K: Watchable> {
    stream: BoxStream<'static, watcher::Result<Event<K>>>,
    store: Store<K>,
    /// What the store held after its last change, by name.
    objects: Vec<Arc<K>>,
    is_listed: bool,
    /// The last failure since the last news, and its time.
    failure: Option<(ApiError, Instant)>,
}

pub trait Watchable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watchable for K {}

impl Watch<Namespace> {
    pub fn namespace(api: &Api) -> Self {
        Self::of(kube::Api::all(api.client.clone()), &Filter::named(&api.namespace))
    }
}

impl<K: Watchable> Watch<K> {
    pub fn new(api: &Api, filter: &Filter) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self::of(kube::Api::namespaced(api.client.clone(), &api.namespace), filter)
    }

    fn of(api: kube::Api<K>, filter: &Filter) -> Self {
        // A short timeout also ends a connection that a proxy has silently dropped.
        let config = watcher::Config::default().labels(&filter.labels).fields(&filter.fields).timeout(30);
        let (store, writer) = reflector::store();
        let stream = watcher::watcher(api, config).backoff(Backoff(0)).reflect(writer).boxed();
        Self { stream, store, objects: Vec::new(), is_listed: false, failure: None }
    }

    pub fn objects(&self) -> impl Iterator<Item = &K> + Clone {
        self.objects.iter().map(Arc::as_ref)
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// Returns after the first listing, and then after each change. It can be cancelled without losing any.
    pub async fn changed(&mut self) -> Result<(), ApiError> {
        loop {
            match self.stream.next().await.ok_or(ApiError::new(Cause::Unavailable, "the watch ended"))? {
                Ok(Event::Init | Event::InitApply(_)) => {}
                Ok(_) => break,
                Err(error) => match classify(error) {
                    error if error.cause == Cause::Unavailable => self.failure = Some((error, Instant::now())),
                    error => return Err(error),
                },
            }
        }
        self.is_listed = true;
        self.failure = None;
        self.objects = self.store.state();
        self.objects.sort_by(|one, other| one.meta().name.cmp(&other.meta().name));
        Ok(())
    }

    /// Fails if the copy may be out of date. Ask before taking silence for an answer.
    pub fn check(&self) -> Result<(), ApiError> {
        match &self.failure {
            Some((error, at)) if !self.is_listed || at.elapsed() < 2 * LONGEST_PAUSE => Err(error.clone()),
            _ if !self.is_listed => Err(ApiError::unanswered()),
            _ => Ok(()),
        }
    }

    /// Waits until the objects are as `is_done` wants them. Gives false at the deadline.
    pub async fn until(&mut self, deadline: Instant, is_done: impl Fn(&Self) -> bool) -> Result<bool, ApiError> {
        while !self.is_listed || !is_done(self) {
            let Ok(outcome) = timeout_at(deadline, self.changed()).await else {
                self.check()?;
                return Ok(false);
            };
            outcome?;
        }
        Ok(true)
    }
}

fn classify(error: Error) -> ApiError {
    match error {
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause) => cause.into(),
        Error::WatchError(status) => ApiError::answered(status.code, status.message),
        Error::NoResourceVersion => ApiError::new(Cause::Unusable, error),
    }
}

/// kube's own goes up to 30 seconds, which suits a controller and not someone who is waiting.
struct Backoff(u32);

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0 = (self.0 + 1).min(6);
        Some(LONGEST_PAUSE / (1 << (6 - self.0)))
    }
}

impl kube::runtime::utils::Backoff for Backoff {
    fn reset(&mut self) {
        self.0 = 0;
    }
}
