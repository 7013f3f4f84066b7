//! Sends objects and watches them. It remembers enough to put everything back.

mod lock;
pub mod namespace;
mod turns;
pub mod wait;

pub use lock::Lock;

use super::api::{Api, ApiError, Key, Kind, Object};
use super::seed::{Component, Seed};
use super::survey::{Inventory, is_component};
use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::RwLock;
use turns::{Turn, Turns};

/// Requests at once.
pub const PARALLEL: usize = 6;
/// A hash of what we last sent, which tells that a field has been dropped from the plan.
const PLAN: &str = "ociseed/plan";
const CONFLICT_RETRIES: usize = 8;

/// One run's changes to one seed. The caller holds the lock.
pub struct Changes {
    api: Api,
    seed: Seed,
    pub before: Inventory,
    state: Mutex<State>,
    /// Read-locked by each write, which runs to its end even if its caller is interrupted.
    in_flight: Arc<RwLock<()>>,
    turns: Turns,
}

#[derive(Default)]
struct State {
    existing: BTreeSet<Key>,
    /// Objects that were sent with no answer, or with a failure, and so may exist.
    uncertain: BTreeSet<Key>,
    /// Objects of `before` that were replaced or deleted, as they were.
    snapshots: BTreeMap<Key, Value>,
}

pub fn foreign(key: &Key, seed: &Seed) -> Problem {
    Problem::new(format!("{key} exists in namespace {}, and is not this seed's", seed.namespace))
        .hint("choose another name with --name, or another namespace with -n")
}

impl Changes {
    pub fn new(api: &Api, seed: &Seed, before: Inventory) -> Self {
        let state = State { existing: before.objects.keys().cloned().collect(), ..Default::default() };
        Self {
            api: api.clone(),
            seed: seed.clone(),
            before,
            state: state.into(),
            in_flight: Arc::default(),
            turns: Turns::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn exists(&self, key: &Key) -> bool {
        self.state().existing.contains(key)
    }

    pub fn existing(&self, kind: Kind) -> Vec<Key> {
        self.state().existing.iter().filter(|key| key.kind == kind).cloned().collect()
    }

    /// Makes the cluster hold `object`. Gives false if it already did.
    pub async fn ensure(&self, object: &Object) -> Result<bool> {
        let key = &object.key;
        let is_payload = self.before.objects.get(key).is_some_and(|own| is_component(own, Component::Payload));
        if object.file.is_some() && self.exists(key) && (is_payload || !self.before.objects.contains_key(key)) {
            // Its name is its content, and the injector checks that.
            return Ok(false);
        }
        let mut object = object.clone();
        let plan = ociseed_registry::digest::Digest::of(object.body.to_string().as_bytes());
        object.body["metadata"]["annotations"][PLAN] = plan.hex()[..12].into();

        for _ in 0..CONFLICT_RETRIES {
            let live = if self.exists(key) { self.api.get::<Value>(key).await? } else { None };
            let outcome = match live {
                None => self.create(&object).await.map(|()| true),
                Some(live) if !self.owns(&live) => {
                    self.state().existing.remove(key);
                    bail!(foreign(key, &self.seed))
                }
                // Our own, whose answer was lost. Admission may have added to it, and a pod cannot be updated.
                Some(_) if key.kind == Kind::Pod => Ok(true),
                Some(live) => self.update(&object, live).await,
            };
            match outcome {
                // Somebody else's, a controller's update in between, or our own request whose answer was lost.
                Err(error) if error.code() == Some(409) => drop(self.state().existing.insert(key.clone())),
                other => return other.with_context(|| format!("cannot write {key}")),
            }
        }
        bail!("{key} keeps changing while we write it")
    }

    fn owns(&self, live: &Value) -> bool {
        self.seed.owns(serde_json::from_value(live["metadata"]["labels"].clone()).ok().as_ref())
    }

    async fn create(&self, object: &Object) -> Result<(), ApiError> {
        let (api, sent) = (self.api.clone(), object.clone());
        self.state().uncertain.insert(object.key.clone());
        self.write(async move { api.create(&sent).await.map(drop) }).await?;
        let mut state = self.state();
        state.uncertain.remove(&object.key);
        state.existing.insert(object.key.clone());
        Ok(())
    }

    async fn update(&self, object: &Object, live: Value) -> Result<bool, ApiError> {
        let key = object.key.clone();
        if object.file.is_some() {
            // Nothing but us checks the injector, so it is compared byte for byte.
            let wanted = object.to_json().map_err(|cause| ApiError::Unusable(cause.to_string()))?;
            if ["data", "binaryData"].iter().all(|field| wanted.get(field) == live.get(field)) {
                return Ok(false);
            }
            self.api.delete(&key, live["metadata"]["uid"].as_str()).await?;
            return self.create(object).await.map(|()| true);
        }
        if is_subset(&object.body, &live) {
            return Ok(false);
        }
        let body = replacement(&object.body, &live);
        self.remember(&key, live);
        let api = self.api.clone();
        self.write(async move { api.replace(&key, &body).await.map(|_| true) }).await
    }

    /// Somebody else's object of that name stays.
    pub async fn remove(&self, key: &Key) -> Result<()> {
        let Some(live) = self.api.get::<Value>(key).await?.filter(|live| self.owns(live)) else {
            self.state().existing.remove(key);
            return Ok(());
        };
        let (api, doomed, uid) = (self.api.clone(), key.clone(), live["metadata"]["uid"].as_str().map(String::from));
        self.remember(key, live);
        self.write(async move { api.delete(&doomed, uid.as_deref()).await })
            .await
            .with_context(|| format!("cannot delete {key}"))?;
        self.state().existing.remove(key);
        Ok(())
    }

    /// Creates a short-lived pod. One of several containers does not wait for a quota, since its caller can split it.
    pub async fn launch(&self, pod: &Object) -> Result<Turn<'_>> {
        match pod.body["spec"]["containers"].get(1) {
            Some(_) => self.ensure(pod).await.map(|_| self.turns.begin()),
            None => self.turns.take(async || self.ensure(pod).await).await,
        }
    }

    /// Deletes a pod that this run created.
    pub async fn discard(&self, pod: &Key) -> Result<()> {
        self.api.delete(pod, None).await.with_context(|| format!("cannot delete {pod}"))?;
        self.state().existing.remove(pod);
        Ok(())
    }

    fn remember(&self, key: &Key, live: Value) {
        if self.before.objects.contains_key(key) {
            self.state().snapshots.entry(key.clone()).or_insert(live);
        }
    }

    async fn write<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, ApiError>> + Send + 'static,
    ) -> Result<T, ApiError> {
        let guard = self.in_flight.clone().read_owned().await;
        let task = tokio::spawn(async move { (request.await, guard).0 });
        task.await.map_err(|cause| ApiError::Unusable(cause.to_string()))?
    }

    /// Puts back what was replaced or deleted. Gives what could not be.
    pub async fn restore(&self) -> Vec<String> {
        let _settled = tokio::time::timeout(Duration::from_secs(10), self.in_flight.write()).await;
        let snapshots = std::mem::take(&mut self.state().snapshots);
        let mut failures = Vec::new();
        for (key, old) in snapshots.into_iter().rev() {
            if let Err(cause) = self.put_back(&key, old).await {
                failures.push(format!("{key} could not be restored: {cause}"));
            }
        }
        failures
    }

    async fn put_back(&self, key: &Key, mut old: Value) -> Result<(), ApiError> {
        if let Some(metadata) = old["metadata"].as_object_mut() {
            metadata.retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&field.as_str()));
        }
        let mut outcome = Ok(());
        for _ in 0..CONFLICT_RETRIES {
            outcome = match self.api.get::<Value>(key).await? {
                Some(live) if !self.owns(&live) => {
                    return Err(ApiError::Unusable("somebody else has taken its name".into()));
                }
                Some(live) => self.api.replace(key, &replacement(&old, &live)).await.map(drop),
                None => self.api.create(&Object { key: key.clone(), body: old.clone(), file: None }).await.map(drop),
            };
            if outcome.as_ref().err().and_then(ApiError::code) != Some(409) {
                break;
            }
        }
        outcome
    }

    /// Sweeps only if something may have to go, since the API server reads every chunk in order to list them.
    pub async fn tidy(&self, keep: impl Fn(&Key) -> bool) -> Vec<String> {
        let is_tidy = {
            let state = self.state();
            state.existing.union(&state.uncertain).all(&keep)
        };
        if is_tidy { Vec::new() } else { self.sweep(keep).await }
    }

    /// Deletes every object of the seed that `keep` refuses, whichever run made it. Gives what could not be.
    pub async fn sweep(&self, keep: impl Fn(&Key) -> bool) -> Vec<String> {
        let (inventory, mut failures) = match Inventory::read(&self.api, &self.seed).await {
            Ok(inventory) => (inventory, Vec::new()),
            Err(cause) => {
                let left = self.state().existing.iter().filter(|key| !keep(key)).cloned().collect::<Vec<_>>();
                let left = left.iter().map(|key| format!("{key} was not deleted"));
                return [format!("{cause:#}")].into_iter().chain(left).collect();
            }
        };
        let deletions = inventory.objects.iter().filter(|(key, _)| !keep(key)).map(|(key, metadata)| async move {
            self.api
                .delete(key, metadata.uid.as_deref())
                .await
                .err()
                .map(|cause| format!("{key} could not be deleted: {cause}"))
        });
        failures.extend(
            stream::iter(deletions).buffer_unordered(4 * PARALLEL).collect::<Vec<_>>().await.into_iter().flatten(),
        );
        failures
    }
}

/// `wanted`, as an update of `live` that keeps what others have put in its metadata.
fn replacement(wanted: &Value, live: &Value) -> Value {
    let mut body = wanted.clone();
    let mut metadata = live["metadata"].clone();
    for map in ["labels", "annotations"] {
        for (key, value) in wanted["metadata"][map].as_object().into_iter().flatten() {
            metadata[map][key] = value.clone();
        }
    }
    body["metadata"] = metadata;
    // A ServiceAccount's, which OpenShift fills in.
    for field in ["secrets", "imagePullSecrets"].into_iter().filter(|field| live.get(field).is_some()) {
        body[field] = live[field].clone();
    }
    body
}

/// The API server adds defaults, and leaves out what is false.
fn is_subset(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_subset(value, &live[key])),
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && wanted.iter().zip(live).all(|(a, b)| is_subset(a, b))
        }
        (Value::Bool(false), Value::Null) => true,
        _ => wanted == live,
    }
}
