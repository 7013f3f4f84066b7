//! Sends a run's changes, and remembers enough to take them back.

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
use tokio::time::{Instant, sleep};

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
    /// The nodes whose replicas may have got images from this run.
    filled_nodes: BTreeSet<String>,
    has_rebound_claims: bool,
    has_deleted_storage: bool,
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

    pub fn note_filled(&self, node: &str) {
        self.state().filled_nodes.insert(node.into());
    }

    pub fn has_filled(&self, node: &str) -> bool {
        self.state().filled_nodes.contains(node)
    }

    /// Call it before a claim is taken from its volume. No snapshot can bring that back, so an undo binds it anew.
    pub fn note_rebound_claims(&self) {
        self.state().has_rebound_claims = true;
    }

    pub fn has_rebound_claims(&self) -> bool {
        self.state().has_rebound_claims
    }

    /// Whether this run has deleted a claim or a volume, which takes a while to go.
    pub fn has_deleted_storage(&self) -> bool {
        self.state().has_deleted_storage
    }

    /// Those that were there before, and that this run has replaced or deleted.
    pub fn changed(&self, kind: Kind) -> Vec<Key> {
        self.state().snapshots.keys().filter(|key| key.kind == kind).cloned().collect()
    }

    /// Takes the object as it is now for the one that an undo goes back to.
    pub fn accept(&self, key: &Key) {
        self.state().snapshots.remove(key);
    }

    /// Makes the cluster hold `object`. Gives false if it already did.
    pub async fn apply(&self, object: &Object) -> Result<bool> {
        // Neither can be changed, so they are created. A chunk then also travels without base64.
        let (key, is_immutable) = (object.key(), object.file.is_some() || object.kind == Kind::Pod);
        for _ in 0..CONFLICT_RETRIES {
            self.lock.confirm().await?;
            let live = if is_immutable && !self.exists(&key) { None } else { self.read_lasting(&key).await? };
            let outcome = match live {
                Some(live) if !self.seed.owns(&live.metadata) => {
                    self.state().existing.remove(&key);
                    return Err(self.seed.name_clash(&key).into());
                }
                live if is_immutable => self.create(object, live).await,
                live => self.patch(object, live).await,
            };
            // Somebody else's, a controller's update in between, or our own request whose answer was lost.
            if outcome.as_ref().is_err_and(|error| error.cause == Cause::Conflict) {
                self.state().existing.insert(key.clone());
                continue;
            }
            let is_news = outcome.doing(format!("write {key}"))?;
            let mut state = self.state();
            state.uncertain.remove(&key);
            state.existing.insert(key.clone());
            state.checked.insert(key);
            return Ok(is_news);
        }
        Err(Problem::new(format!("{key} keeps changing while we write it")).into())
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
        let (api, sent) = (self.api.clone(), object.clone());
        self.state().uncertain.insert(object.key());
        self.write(async move { api.create(&sent).await }).await.map(|_| true)
    }

    async fn patch(&self, object: &Object, live: Option<Object>) -> Result<bool, ApiError> {
        let (key, mut version) = (object.key(), live.as_ref().and_then(|live| live.metadata.resource_version.clone()));
        if let Some(patch) = live.as_ref().and_then(|live| ownership::patch_to_apply_all(&live.metadata)) {
            version = self.send_merge(&key, patch).await?.resource_version;
        }
        let is_first_change = live.is_some_and(|live| self.remember(live));
        let (api, sent) = (self.api.clone(), object.clone());
        self.state().uncertain.insert(key.clone());
        let is_news = self.write(async move { api.apply(&sent).await }).await?.resource_version != version;
        if is_first_change && !is_news {
            self.accept(&key);
        }
        Ok(is_news)
    }

    /// A merge patch, which no undo takes back. The caller knows the object to be the seed's.
    pub async fn merge(&self, key: &Key, patch: Value) -> Result<()> {
        self.lock.confirm().await?;
        self.send_merge(key, patch).await.map(drop).doing(format!("write {key}"))
    }

    async fn send_merge(&self, key: &Key, patch: Value) -> Result<ObjectMeta, ApiError> {
        let (api, key) = (self.api.clone(), key.clone());
        self.write(async move { api.merge(&key, patch).await }).await
    }

    async fn delete(&self, key: &Key, uid: Option<&str>) -> Result<(), ApiError> {
        let (api, key, uid) = (self.api.clone(), key.clone(), uid.map(String::from));
        self.write(async move { api.delete(&key, uid.as_deref(), Grace::Withheld).await }).await
    }

    /// One that is being deleted would take our change with it, so this waits until it has gone.
    async fn read_lasting(&self, key: &Key) -> Result<Option<Object>> {
        let deadline = Instant::now() + IN_FLIGHT_PATIENCE;
        loop {
            match self.read(key).await? {
                Some(live) if live.is_terminating() && Instant::now() < deadline => {
                    sleep(Duration::from_millis(250)).await
                }
                Some(live) if live.is_terminating() => {
                    return Err(Problem::new(format!("{key} is stuck in deletion"))
                        .hint("look at its finalizers")
                        .into());
                }
                live => return Ok(live),
            }
        }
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
        self.delete(key, uid).await.doing(format!("delete {key}"))?;
        let mut state = self.state();
        state.existing.remove(key);
        state.checked.remove(key);
        state.has_deleted_storage |= matches!(key.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume);
        Ok(())
    }

    async fn read(&self, key: &Key) -> Result<Option<Object>> {
        self.api.get_object(key).await.doing(format!("read {key}"))
    }

    /// Gives whether this is the state that an undo goes back to.
    fn remember(&self, live: Object) -> bool {
        let (mut state, key) = (self.state(), live.key());
        // A claim's spec cannot be put back.
        let is_first = key.kind != Kind::PersistentVolumeClaim
            && state.before.as_ref().is_some_and(|before| before.contains(&key))
            && !state.snapshots.contains_key(&key);
        state.snapshots.extend(is_first.then_some((key, live)));
        is_first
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
        // Volumes are not swept: their folders must be emptied first.
        let keep = |key: &Key| key.kind == Kind::PersistentVolume || keep(key);
        let (known, is_certain) = {
            let state = self.state();
            (Vec::from_iter(state.existing.iter().filter(|key| !keep(key)).cloned()), state.uncertain.iter().all(keep))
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
                        .map(|(key, own)| (key, own.metadata.uid))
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
