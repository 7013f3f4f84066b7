//! Sends a run's changes, and remembers enough to take them back.

use super::lock::Lock;
use crate::cluster::api::{Api, ApiError, Cause};
use crate::cluster::k8s::{Key, Kind, Metadata, Object};
use crate::cluster::model::{Inventory, Result, Seed, seed};
use crate::cluster::survey::{self, Doing};
use crate::problem::Problem;
use futures::{StreamExt, stream};
use ociseed_registry::digest::Digest;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::RwLock;

/// A hash of what we last sent, which tells that a field has been dropped from the spec.
const PLAN: &str = "ociseed/plan";
const CONFLICT_RETRIES: usize = 8;
const DELETIONS_AT_ONCE: usize = 24;
/// The API server's own limit for a request.
const IN_FLIGHT_PATIENCE: Duration = Duration::from_secs(60);

pub struct UndoLog {
    api: Api,
    seed: Seed,
    lock: Arc<Lock>,
    state: Mutex<State>,
    /// Read-locked by each write, which runs to its end even if its caller is interrupted.
    in_flight: Arc<RwLock<()>>,
}

#[derive(Default)]
struct State {
    /// `None` until the lock is held and the seed is read.
    before: Option<BTreeSet<Key>>,
    existing: BTreeSet<Key>,
    /// Objects that were sent with no answer, or with a failure, and so may exist.
    uncertain: BTreeSet<Key>,
    /// Objects that this run has written, or has found to be right.
    checked: BTreeSet<Key>,
    /// Objects of `before` that were replaced or deleted, as they were.
    snapshots: BTreeMap<Key, Object>,
    has_node_files: bool,
}

impl UndoLog {
    pub(super) fn new(api: &Api, seed: &Seed, lock: Arc<Lock>) -> Self {
        Self { api: api.clone(), seed: seed.clone(), lock, state: Mutex::default(), in_flight: Arc::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `before` is what an undo goes back to.
    pub fn begin(&self, before: &Inventory) {
        let existing: BTreeSet<Key> = before.objects.keys().cloned().collect();
        *self.state() = State { before: Some(existing.clone()), existing, ..Default::default() };
    }

    pub fn has_begun(&self) -> bool {
        self.state().before.is_some()
    }

    pub fn exists(&self, key: &Key) -> bool {
        self.state().existing.contains(key)
    }

    pub fn is_checked(&self, key: &Key) -> bool {
        self.state().checked.contains(key)
    }

    pub fn existing(&self, kind: Kind) -> Vec<Key> {
        self.state().existing.iter().filter(|key| key.kind == kind).cloned().collect()
    }

    /// Call it before a node's registry files are changed. The mirror's ledger lists the nodes.
    pub fn note_node_files(&self) {
        self.state().has_node_files = true;
    }

    pub fn has_node_files(&self) -> bool {
        self.state().has_node_files
    }

    /// Takes the object as it is now for the one that an undo goes back to.
    pub fn accept(&self, key: &Key) {
        self.state().snapshots.remove(key);
    }

    /// Makes the cluster hold `object`. Gives false if it already did.
    pub async fn apply(&self, object: &Object) -> Result<bool> {
        let (key, mut object) = (object.key(), object.clone());
        if object.file.is_none() {
            let plan = Digest::of(object.to_json().to_string().as_bytes());
            object.metadata.annotate(PLAN, &plan.hex()[..12]);
        }
        for _ in 0..CONFLICT_RETRIES {
            self.lock.confirm().await?;
            let live = if self.exists(&key) { self.read(&key).await? } else { None };
            let outcome = match live {
                None => self.create(&object).await,
                Some(live) if !self.seed.owns(&live.metadata) => {
                    self.state().existing.remove(&key);
                    return Err(self.seed.name_clash(&key).into());
                }
                // Our own, whose answer was lost. Admission may have added to it, and a pod cannot be updated.
                Some(_) if key.kind == Kind::Pod => Ok(true),
                Some(live) if object.is_met_by(&live) => Ok(false),
                Some(live) => self.update(&object, live).await,
            };
            // Somebody else's, a controller's update in between, or our own request whose answer was lost.
            if outcome.as_ref().is_err_and(|error| error.cause == Cause::Conflict) {
                self.state().existing.insert(key.clone());
                continue;
            }
            return outcome.doing(format!("write {key}")).inspect(|_| self.state().checked.extend([key.clone()]));
        }
        Err(Problem::new(format!("{key} keeps changing while we write it")).into())
    }

    async fn create(&self, object: &Object) -> Result<bool, ApiError> {
        let (api, sent, key) = (self.api.clone(), object.clone(), object.key());
        self.state().uncertain.insert(key.clone());
        self.write(async move { api.create(&sent).await }).await?;
        let mut state = self.state();
        state.uncertain.remove(&key);
        state.existing.insert(key);
        Ok(true)
    }

    async fn update(&self, object: &Object, live: Object) -> Result<bool, ApiError> {
        // A file is immutable, and differs only if somebody has put other bytes under its name.
        if object.file.is_some() || object.is_recreated {
            let (api, key, uid) = (self.api.clone(), object.key(), live.metadata.uid.clone());
            if object.is_recreated {
                self.remember(live);
            }
            self.write(async move { api.delete(&key, uid.as_deref()).await }).await?;
            return self.create(object).await;
        }
        let (api, update) = (self.api.clone(), object.updating(&live, |key| key.starts_with(seed::PREFIX)));
        self.remember(live);
        self.write(async move { api.replace(&update).await }).await.map(|_| true)
    }

    /// Somebody else's object of that name stays.
    pub async fn remove(&self, key: &Key) -> Result<()> {
        match self.read(key).await?.filter(|live| self.seed.owns(&live.metadata)) {
            Some(live) => {
                self.remember(live.clone());
                self.discard(key, live.metadata.uid.as_deref()).await
            }
            None => {
                self.state().existing.remove(key);
                Ok(())
            }
        }
    }

    /// Deletes for good what the caller knows to be the seed's.
    pub async fn discard(&self, key: &Key, uid: Option<&str>) -> Result<()> {
        self.lock.confirm().await?;
        let (api, doomed, uid) = (self.api.clone(), key.clone(), uid.map(String::from));
        self.write(async move { api.delete(&doomed, uid.as_deref()).await }).await.doing(format!("delete {key}"))?;
        let mut state = self.state();
        state.existing.remove(key);
        state.checked.remove(key);
        Ok(())
    }

    async fn read(&self, key: &Key) -> Result<Option<Object>> {
        self.api.get_object(key).await.doing(format!("read {key}"))
    }

    fn remember(&self, live: Object) {
        let (mut state, key) = (self.state(), live.key());
        if state.before.as_ref().is_some_and(|before| before.contains(&key)) {
            state.snapshots.entry(key).or_insert(live);
        }
    }

    async fn write<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, ApiError>> + Send + 'static,
    ) -> Result<T, ApiError> {
        let guard = self.in_flight.clone().read_owned().await;
        let task = tokio::spawn(async move { (request.await, guard).0 });
        task.await.map_err(|cause| ApiError::new(Cause::Unusable, cause))?
    }

    /// Waits for the writes whose callers were interrupted, so that none lands after the undo.
    pub async fn settle(&self) -> Result<()> {
        let settled = tokio::time::timeout(IN_FLIGHT_PATIENCE, self.in_flight.write()).await;
        Ok(settled.map(drop).map_err(|_| Problem::new("a request is still unanswered, and may yet have its effect"))?)
    }

    /// Puts back those of the replaced and deleted objects that are `chosen`. Gives what could not be.
    pub async fn restore(&self, chosen: impl Fn(&Key) -> bool) -> Vec<String> {
        let (snapshots, mut failures) = (std::mem::take(&mut self.state().snapshots), Vec::new());
        for (key, old) in snapshots.iter().filter(|(key, _)| chosen(key)) {
            failures.extend(self.put_back(key, old).await.err().map(|failure| failure.problem.message));
        }
        failures
    }

    async fn put_back(&self, key: &Key, old: &Object) -> Result<()> {
        let mut tries = 1..CONFLICT_RETRIES;
        loop {
            self.lock.confirm().await?;
            let outcome = match self.read(key).await? {
                Some(live) if !self.seed.owns(&live.metadata) => return Err(self.seed.name_clash(key).into()),
                // The least role may not update one.
                Some(live) if key.kind == Kind::ConfigMap => {
                    match self.api.delete(key, live.metadata.uid.as_deref()).await {
                        Ok(()) => self.api.create(&old.restoring(None)).await,
                        Err(error) => Err(error),
                    }
                }
                Some(live) => self.api.replace(&old.restoring(Some(&live))).await,
                None => self.api.create(&old.restoring(None)).await,
            };
            if !outcome.as_ref().is_err_and(|error| error.cause == Cause::Conflict) || tries.next().is_none() {
                return outcome.map(drop).doing(format!("restore {key}"));
            }
        }
    }

    /// Deletes every object of the seed that `keep` refuses, whichever run made it. Gives what could not be.
    pub async fn sweep(&self, keep: impl Fn(&Key) -> bool) -> Vec<String> {
        let (known, is_certain) = {
            let state = self.state();
            (Vec::from_iter(state.existing.iter().filter(|key| !keep(key)).cloned()), state.uncertain.iter().all(&keep))
        };
        // The API server reads every chunk in order to list them, so spare it that where only our own are to go.
        let is_ours = |key: &Key| self.is_checked(key);
        let doomed: Vec<(Key, Option<String>)> =
            if is_certain && known.iter().all(|key| key.kind == Kind::Lease && is_ours(key)) {
                known.into_iter().map(|key| (key, None)).collect()
            } else {
                match survey::inventory(&self.api, &self.seed).await {
                    Ok(inventory) => inventory
                        .objects
                        .into_iter()
                        .filter(|(key, _)| !keep(key))
                        .map(|(key, own)| (key, own.uid))
                        .collect(),
                    Err(failure) => {
                        return [failure.problem.message]
                            .into_iter()
                            .chain(known.iter().map(|key| format!("{key} was not deleted")))
                            .collect();
                    }
                }
            };
        let deletions = doomed.iter().map(async |(key, uid)| self.discard(key, uid.as_deref()).await.err());
        let failures: Vec<_> = stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE).collect().await;
        failures.into_iter().flatten().map(|failure| failure.problem.message).collect()
    }
}
