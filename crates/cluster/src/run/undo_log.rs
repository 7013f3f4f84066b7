//! Sends a run's writes, and keeps the list of [`Change`]s that an undo takes back.

use super::changes::Change;
use super::lock::Lock;
use crate::model::{Inventory, Result, Seed};
use crate::survey::{self, Doing};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ociseed_base::Problem;
use ociseed_kube::{Api, ApiError, Cause, Grace, Key, Kind, Object, ownership};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep, timeout};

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
    /// The objects that the seed had. `None` until the lock is held and the seed is read. An undo deletes all others.
    before: Option<BTreeSet<Key>>,
    existing: BTreeSet<Key>,
    /// Objects that were sent with no answer, or with a failure, and so may exist.
    uncertain: BTreeSet<Key>,
    /// Objects that this run has written, or has found to be right.
    checked: BTreeSet<Key>,
    /// Objects that no undo puts back.
    exempt: BTreeSet<Key>,
    /// In their order, each once.
    changes: Vec<Change>,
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

    /// Call it before the change is made, since an interrupt may come at any moment. Gives false if it was noted already.
    pub fn note(&self, change: Change) -> bool {
        let changes = &mut self.state().changes;
        let is_new = !changes.contains(&change);
        if is_new {
            changes.push(change);
        }
        is_new
    }

    pub fn has(&self, change: &Change) -> bool {
        self.state().changes.contains(change)
    }

    pub fn has_filled(&self, node: &str) -> bool {
        self.has(&Change::Filled(node.into()))
    }

    pub fn changes(&self) -> Vec<Change> {
        self.state().changes.clone()
    }

    /// Takes the object as it is now for the one that an undo goes back to.
    pub fn accept(&self, key: &Key) {
        self.state().changes.retain(|change| change.replaced_key().as_ref() != Some(key));
    }

    /// From now on, the changes of this object are not noted, and so stay after an undo.
    pub fn exempt(&self, key: &Key) {
        self.state().exempt.insert(key.clone());
    }

    /// Makes the cluster hold `object`. Gives false if it already did.
    pub async fn apply(&self, object: &Object) -> Result<bool> {
        let key = object.key();
        // Neither can be changed, so they are created. A chunk then also travels without base64.
        let is_immutable = object.file.is_some() || object.kind == Kind::Pod;
        for _ in 0..CONFLICT_RETRIES {
            self.lock.confirm().await?;
            let live = if is_immutable && !self.exists(&key) { None } else { self.read_lasting(&key).await? };
            if live.as_ref().is_some_and(|live| !self.seed.owns(&live.metadata)) {
                self.state().existing.remove(&key);
                return Err(self.seed.name_clash(&key).into());
            }
            let outcome = if is_immutable { self.create(object, live).await } else { self.patch(object, live).await };
            // Somebody else's, a controller's update in between, or our own request whose answer was lost.
            if is_conflict(&outcome) {
                self.state().existing.insert(key.clone());
                continue;
            }
            let has_changed = outcome.doing(format!("write {key}"))?;
            let mut state = self.state();
            state.uncertain.remove(&key);
            state.existing.insert(key.clone());
            state.checked.insert(key);
            return Ok(has_changed);
        }
        Err(Problem::new(format!("{key} keeps changing while we write it")).into())
    }

    /// Leaves it as it is if the seed has an object of that name.
    pub async fn apply_if_absent(&self, object: &Object) -> Result<()> {
        if !self.exists(&object.key()) {
            self.apply(object).await?;
        }
        Ok(())
    }

    async fn create(&self, object: &Object, live: Option<Object>) -> Result<bool, ApiError> {
        match live {
            // Our own, whose answer was lost. Admission may have added to it.
            Some(_) if object.kind == Kind::Pod => return Ok(true),
            Some(live) if object.is_met_by(&live) => return Ok(false),
            // Somebody has put other bytes under the file's name.
            Some(live) => self.delete(&live.key(), live.metadata.uid.as_deref()).await?,
            None => {}
        }
        self.state().uncertain.insert(object.key());
        let object = object.clone();
        self.write(|api| async move { api.create(&object).await }).await?;
        Ok(true)
    }

    async fn patch(&self, object: &Object, live: Option<Object>) -> Result<bool, ApiError> {
        let key = object.key();
        let mut old_version = None;
        let mut is_first_change = false;
        if let Some(live) = live {
            old_version = match ownership::patch_to_apply_all(&live.metadata) {
                Some(patch) => self.send_merge(&key, patch).await?.resource_version,
                None => live.metadata.resource_version.clone(),
            };
            is_first_change = self.remember(live);
        }
        self.state().uncertain.insert(key.clone());
        let object = object.clone();
        let written = self.write(|api| async move { api.apply(&object).await }).await?;
        let has_changed = written.resource_version != old_version;
        if is_first_change && !has_changed {
            self.accept(&key);
        }
        Ok(has_changed)
    }

    /// A merge patch, which no undo takes back. The caller knows the object to be the seed's.
    pub async fn merge(&self, key: &Key, patch: Value) -> Result<()> {
        self.lock.confirm().await?;
        self.send_merge(key, patch).await.doing(format!("write {key}"))?;
        Ok(())
    }

    async fn send_merge(&self, key: &Key, patch: Value) -> Result<ObjectMeta, ApiError> {
        let key = key.clone();
        self.write(|api| async move { api.merge(&key, patch).await }).await
    }

    async fn delete(&self, key: &Key, uid: Option<&str>) -> Result<(), ApiError> {
        let key = key.clone();
        let uid = uid.map(String::from);
        self.write(|api| async move { api.delete(&key, uid.as_deref(), Grace::Withheld).await }).await
    }

    /// One that is being deleted would take our change with it, so this waits until it has gone.
    async fn read_lasting(&self, key: &Key) -> Result<Option<Object>> {
        let deadline = Instant::now() + IN_FLIGHT_PATIENCE;
        loop {
            let live = self.read(key).await?;
            if !live.as_ref().is_some_and(Object::is_terminating) {
                return Ok(live);
            }
            if Instant::now() >= deadline {
                return Err(Problem::new(format!("{key} is stuck in deletion")).hint("look at its finalizers").into());
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Deletes an object so that an undo can bring it back. Somebody else's object of that name stays.
    pub async fn remove(&self, key: &Key) -> Result<()> {
        let Some(live) = self.read(key).await?.filter(|live| self.seed.owns(&live.metadata)) else {
            self.state().existing.remove(key);
            return Ok(());
        };
        let uid = live.metadata.uid.clone();
        self.remember(live);
        self.discard(key, uid.as_deref()).await
    }

    /// Deletes for good what the caller knows to be the seed's.
    pub async fn discard(&self, key: &Key, uid: Option<&str>) -> Result<()> {
        self.lock.confirm().await?;
        self.delete(key, uid).await.doing(format!("delete {key}"))?;
        if matches!(key.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume) {
            self.note(Change::DeletedStorage);
        }
        let mut state = self.state();
        state.existing.remove(key);
        state.checked.remove(key);
        Ok(())
    }

    async fn read(&self, key: &Key) -> Result<Option<Object>> {
        self.api.get_object(key).await.doing(format!("read {key}"))
    }

    /// Gives whether this is the state that an undo goes back to.
    fn remember(&self, live: Object) -> bool {
        let was_there = self.state().before.as_ref().is_some_and(|before| before.contains(&live.key()));
        // A claim's spec cannot be put back.
        if !was_there || self.state().exempt.contains(&live.key()) || live.kind == Kind::PersistentVolumeClaim {
            return false;
        }
        self.note(Change::Replaced(Box::new(live)))
    }

    /// Runs the request in a task of its own, so that an interrupt of the caller does not cut it off.
    async fn write<T: Send + 'static, Sending>(&self, request: impl FnOnce(Api) -> Sending) -> Result<T, ApiError>
    where
        Sending: Future<Output = Result<T, ApiError>> + Send + 'static,
    {
        let guard = self.in_flight.clone().read_owned().await;
        let sending = request(self.api.clone());
        let task = tokio::spawn(async move {
            let outcome = sending.await;
            drop(guard);
            outcome
        });
        task.await.map_err(|cause| ApiError::new(Cause::Unusable, cause))?
    }

    /// Waits for the writes whose callers were interrupted, so that none lands after the undo.
    pub async fn settle(&self) -> Result<()> {
        match timeout(IN_FLIGHT_PATIENCE, self.in_flight.write()).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Problem::new("a request is still unanswered, and may yet have its effect").into()),
        }
    }

    /// Puts back those of the replaced and deleted objects that are chosen. Gives what could not be done.
    pub async fn restore(&self, is_chosen: impl Fn(&Key) -> bool) -> Vec<String> {
        let mut old_objects = BTreeMap::new();
        for change in self.changes() {
            if let Change::Replaced(old) = change {
                self.accept(&old.key());
                old_objects.insert(old.key(), old);
            }
        }
        let mut failures = Vec::new();
        for (key, old) in old_objects.iter().filter(|(key, _)| is_chosen(key)) {
            if let Err(failure) = self.put_back(key, old).await {
                failures.push(failure.problem.message);
            }
        }
        failures
    }

    async fn put_back(&self, key: &Key, old: &Object) -> Result<()> {
        let mut tries = 0;
        loop {
            self.lock.confirm().await?;
            let outcome = match self.read(key).await? {
                Some(live) if !self.seed.owns(&live.metadata) => return Err(self.seed.name_clash(key).into()),
                Some(live) => self.api.replace(&old.restoring(Some(&live))).await,
                None => self.api.create(&old.restoring(None)).await,
            };
            tries += 1;
            if !is_conflict(&outcome) || tries == CONFLICT_RETRIES {
                outcome.doing(format!("restore {key}"))?;
                return Ok(());
            }
        }
    }

    /// Deletes every object of the seed that is not kept, whichever run made it. Gives what could not be done.
    pub async fn sweep(&self, is_kept: impl Fn(&Key) -> bool) -> Vec<String> {
        // Volumes are not swept: their folders must be emptied first.
        let goes = |key: &Key| key.kind != Kind::PersistentVolume && !is_kept(key);
        let known: Vec<Key> = self.state().existing.iter().filter(|key| goes(key)).cloned().collect();
        let may_be_more = self.state().uncertain.iter().any(goes);

        let mut to_delete: Vec<(Key, Option<String>)> = Vec::new();
        // The API server reads every chunk in order to list them, so spare it that where only our own Lease is to go.
        if !may_be_more && known.iter().all(|key| key.kind == Kind::Lease && self.is_checked(key)) {
            to_delete.extend(known.into_iter().map(|key| (key, None)));
        } else {
            let inventory = match survey::inventory(&self.api, &self.seed).await {
                Ok(inventory) => inventory,
                Err(failure) => {
                    let mut failures = vec![failure.problem.message];
                    failures.extend(known.iter().map(|key| format!("{key} was not deleted")));
                    return failures;
                }
            };
            let objects = inventory.objects.into_iter().filter(|(key, _)| goes(key));
            to_delete.extend(objects.map(|(key, object)| (key, object.metadata.uid)));
        }
        let deletions = to_delete.iter().map(|(key, uid)| self.discard(key, uid.as_deref()));
        let outcomes: Vec<Result<()>> = stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE).collect().await;
        outcomes.into_iter().filter_map(Result::err).map(|failure| failure.problem.message).collect()
    }
}

fn is_conflict<T>(outcome: &Result<T, ApiError>) -> bool {
    outcome.as_ref().is_err_and(|error| error.cause == Cause::Conflict)
}
