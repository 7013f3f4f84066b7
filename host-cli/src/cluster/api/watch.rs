//! Keeps a current copy of some objects, so that waiting is watching and not polling.

use super::{Api, ApiError};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::fmt::Debug;
use tokio::time::{Instant, timeout_at};

pub struct Watch<K> {
    stream: BoxStream<'static, watcher::Result<Event<K>>>,
    objects: BTreeMap<String, K>,
    /// Filled during a listing, and swapped in at its end.
    incoming: BTreeMap<String, K>,
    is_listed: bool,
}

pub trait Watchable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

impl Api {
    pub fn watch<K: Watchable<Scope = NamespaceResourceScope>>(&self, labels: &str, fields: &str) -> Watch<K> {
        Watch::new(kube::Api::namespaced(self.client.clone(), &self.namespace), labels, fields)
    }

    pub fn watch_named<K: Watchable<Scope = NamespaceResourceScope>>(&self, name: &str) -> Watch<K> {
        self.watch("", &named(name))
    }

    pub fn watch_namespace(&self) -> Watch<k8s_openapi::api::core::v1::Namespace> {
        Watch::new(kube::Api::all(self.client.clone()), "", &named(&self.namespace))
    }
}

fn named(name: &str) -> String {
    format!("metadata.name={name}")
}

impl<K: Watchable> Watch<K> {
    fn new(api: kube::Api<K>, labels: &str, fields: &str) -> Self {
        // A short timeout also ends a connection that a proxy has silently dropped.
        let config = watcher::Config::default().labels(labels).fields(fields).timeout(30);
        let stream = watcher::watcher(api, config).backoff(Backoff(0)).boxed();
        Self { stream, objects: BTreeMap::new(), incoming: BTreeMap::new(), is_listed: false }
    }

    pub fn objects(&self) -> impl Iterator<Item = &K> + Clone {
        self.objects.values()
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// Returns after the first listing, and then after each change. It can be cancelled without losing any.
    pub async fn changed(&mut self) -> Result<(), ApiError> {
        loop {
            let Some(event) = self.stream.next().await else { return Err(ApiError::Dropped("the watch ended".into())) };
            match event {
                Ok(Event::Init) => self.incoming.clear(),
                Ok(Event::InitApply(object)) => drop(self.incoming.insert(object.name_any(), object)),
                Ok(Event::InitDone) => (self.objects, self.is_listed) = (std::mem::take(&mut self.incoming), true),
                Ok(Event::Apply(object)) => drop(self.objects.insert(object.name_any(), object)),
                Ok(Event::Delete(object)) => drop(self.objects.remove(&object.name_any())),
                Err(watcher::Error::InitialListFailed(cause) | watcher::Error::WatchStartFailed(cause)) => {
                    let cause = ApiError::from(cause);
                    if matches!(cause.code(), Some(401 | 403)) {
                        return Err(cause);
                    }
                }
                Err(_) => {}
            }
            if self.is_listed {
                return Ok(());
            }
        }
    }

    /// What `check` first makes of the objects, or `None` at the deadline.
    pub async fn until<T>(
        &mut self,
        deadline: Instant,
        mut check: impl FnMut(&Self) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        loop {
            if let Some(found) = self.is_listed.then(|| check(self)).flatten() {
                return Ok(Some(found));
            }
            match timeout_at(deadline, self.changed()).await {
                Ok(outcome) => outcome?,
                Err(_) => return Ok(None),
            }
        }
    }
}

/// From 0.1 to 3.2 seconds. kube's own goes to 30, which suits a controller and not someone who is waiting.
struct Backoff(u32);

impl Iterator for Backoff {
    type Item = std::time::Duration;

    fn next(&mut self) -> Option<Self::Item> {
        self.0 = (self.0 + 1).min(6);
        Some(std::time::Duration::from_millis(50 << self.0))
    }
}

impl kube::runtime::utils::Backoff for Backoff {
    fn reset(&mut self) {
        self.0 = 0;
    }
}
