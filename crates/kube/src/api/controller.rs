//! A controller of one thing, on kube's runtime: what wakes it, its loop, and its Events.

use super::client::{Api, Filter};
use super::error::ApiError;
use crate::k8s::{Key, Kind};
use futures::future::ready;
use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node, ObjectReference};
use kube::ResourceExt;
use kube::core::{DynamicObject, PartialObjectMeta};
use kube::runtime::controller::{self, Action};
use kube::runtime::events::{self, EventType, Recorder, Reporter};
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::{WatchStreamExt, applier, watcher};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

/// The API server's limit for the text of an Event.
const MAX_NOTE_BYTES: usize = 1024;
const FORBIDDEN: u16 = 403;

/// Has an item each time that something has changed.
pub type Trigger<'a> = LocalBoxStream<'a, ()>;

/// The changes of some objects in the namespace. It reads only their metadata.
pub fn changes_of(api: &Api, kind: Kind, filter: &Filter) -> Trigger<'static> {
    let objects: kube::Api<PartialObjectMeta<DynamicObject>> =
        kube::Api::namespaced_with(api.client.clone(), &api.namespace, &kind.resource());
    let config = watcher::Config::default().labels(&filter.labels);
    while_allowed(watcher(objects, config).default_backoff()).map(drop).boxed_local()
}

/// A node reports often, so only a change in what `essence` makes of it counts.
pub fn changes_of_nodes(api: &Api, essence: fn(Node) -> String) -> Trigger<'static> {
    let nodes: kube::Api<Node> = kube::Api::all(api.client.clone());
    let mut known = BTreeMap::new();
    let mut is_news = move |event| match event {
        watcher::Event::Apply(node) | watcher::Event::InitApply(node) => {
            let name = ResourceExt::name_any(&node);
            let now = essence(node);
            known.insert(name, now.clone()) != Some(now)
        }
        watcher::Event::Delete(node) => {
            known.remove(&node.name_any());
            true
        }
        watcher::Event::Init => false,
        // A node may have left while the watch was broken.
        watcher::Event::InitDone => true,
    };
    let events = while_allowed(watcher(nodes, watcher::Config::default()).default_backoff());
    events.filter_map(move |event| ready(is_news(event).then_some(()))).boxed_local()
}

/// It outlasts every error but a lack of permission, which would only fill the audit log.
fn while_allowed<T>(events: impl Stream<Item = watcher::Result<T>>) -> impl Stream<Item = T> {
    let is_forbidden = |error: &watcher::Error| match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => status.code == FORBIDDEN,
        _ => false,
    };
    let allowed = events.take_while(move |event| ready(!event.as_ref().is_err_and(is_forbidden)));
    allowed.filter_map(|event| ready(event.ok()))
}

/// Calls `reconcile` at once, after each trigger, and after the time that it has given. Calls never overlap, and the triggers
/// during one lead to one more. It returns the first error.
pub async fn run<E: std::error::Error + 'static>(
    triggers: Vec<Trigger<'_>>,
    reconcile: impl AsyncFn() -> Result<Duration, E>,
) -> Option<E> {
    // kube reconciles objects from a store. The thing itself may be absent from the cluster, so one stands in for it.
    let mut stand_in = ConfigMap::default();
    stand_in.metadata.name = Some("the-one".into());
    let reference = ObjectRef::from_obj(&stand_in);
    let (store, mut writer) = reflector::store();
    for event in [watcher::Event::Init, watcher::Event::InitApply(stand_in), watcher::Event::InitDone] {
        writer.apply_watcher_event(&event);
    }

    let wake_ups = stream::once(ready(())).chain(stream::select_all(triggers)).chain(stream::pending());
    let queue = wake_ups.map(|()| Ok::<_, Infallible>(reference.clone()));
    let reconcile = &reconcile;
    let reconciler = |_, _| async move { reconcile().await.map(Action::requeue) }.boxed_local();
    let on_error = |_, _: &E, _| Action::await_change();
    let mut outcomes = pin!(applier(reconciler, on_error, Arc::new(()), store, queue, controller::Config::default()));
    while let Some(outcome) = outcomes.next().await {
        if let Err(controller::Error::ReconcilerFailed(error, _)) = outcome {
            return Some(error);
        }
    }
    None
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// Writes Events about one object. One that repeats is counted, and not written anew.
pub struct Announcer {
    recorder: Recorder,
    regarding: ObjectReference,
}

impl Announcer {
    pub fn new(api: &Api, controller: &str, regarding: &Key) -> Self {
        let resource = regarding.kind.resource();
        let regarding = ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            namespace: Some(api.namespace.clone()),
            name: Some(regarding.name.clone()),
            ..Default::default()
        };
        Self { recorder: Recorder::new(api.client.clone(), Reporter::from(controller)), regarding }
    }

    pub async fn announce(&self, severity: Severity, reason: &str, note: &str) -> Result<(), ApiError> {
        let event = events::Event {
            type_: if severity == Severity::Warning { EventType::Warning } else { EventType::Normal },
            reason: reason.into(),
            note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
            action: reason.into(),
            secondary: None,
        };
        Ok(self.recorder.publish(&event, &self.regarding).await?)
    }
}
