//! One run's hold on one seed: the lock, the undo log, and the single point of no return.

use super::lock::{Lock, Manner};
use super::namespace;
use super::turns::{Turn, Turns};
use super::undo_log::UndoLog;
use crate::model::{Component, Fault, NamespaceState, Node, Policy, Request, Result, Running, Seed};
use crate::pods::ObjectSettings;
use crate::survey::Doing;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use ociseed_base::{Events, Interrupt};
use ociseed_kube::{Api, Grace, Key, Object, PodState, Refusal};
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitState {
    /// The old seed is whole, and every change can be taken back.
    Reversible,
    Committing,
    /// The new seed is whole.
    Committed,
    /// The deciding request got no answer. The seed is whole, but we cannot tell which one it is.
    InDoubt,
}

pub struct Session {
    pub api: Api,
    pub request: Request,
    pub seed: Seed,
    pub events: Events,
    /// For each wait.
    pub timeout: Duration,
    pub log: UndoLog,

    interrupt: Interrupt,
    lock: Arc<Lock>,
    commit_state: watch::Sender<CommitState>,
    turns: Turns,
    /// Those that the API calls down, and those whose kubelet has not answered this run.
    dead_nodes: Mutex<BTreeSet<String>>,
    /// Those whose kubelet pulls several images at once.
    parallel_pullers: OnceLock<BTreeSet<String>>,
    /// Set before the request is sent, since an interrupt may come between the request and its answer.
    makes_namespace: AtomicBool,
    /// Another session gives up the lock.
    borrows_the_lock: bool,
}

impl Session {
    pub fn new(api: &Api, request: Request, events: &Events, interrupt: &Interrupt) -> Self {
        let api = &api.with_patience(request.timeout);
        let manner = if request.is_by_the_watch() { Manner::Yields } else { Manner::Waits };
        let lock = Arc::new(Lock::new(api, &request.seed, request.timeout, manner));
        Self::with_lock(api, request, events, interrupt, lock)
    }

    /// For one run of a command that goes on afterwards, as to write the history. The lock stays until `self` is closed.
    pub fn for_a_run(&self, request: Request) -> Self {
        let run = Self::with_lock(&self.api, request, &self.events, &self.interrupt, self.lock.clone());
        Self { borrows_the_lock: true, ..run }
    }

    fn with_lock(api: &Api, request: Request, events: &Events, interrupt: &Interrupt, lock: Arc<Lock>) -> Self {
        let seed = request.seed.clone();
        Self {
            borrows_the_lock: false,
            api: api.clone(),
            log: UndoLog::new(api, &seed, lock.clone()),
            events: events.with_each_warning_once(),
            timeout: request.timeout,
            interrupt: interrupt.clone(),
            commit_state: watch::Sender::new(CommitState::Reversible),
            turns: Turns::default(),
            dead_nodes: Mutex::default(),
            parallel_pullers: OnceLock::new(),
            makes_namespace: AtomicBool::new(false),
            request,
            seed,
            lock,
        }
    }

    /// Takes the lock, and leaves the namespace as it is. `policy` is what the site demands of the Lease.
    pub async fn lock(&self, policy: &Policy) -> Result<()> {
        let lease = ObjectSettings::without_pods(&self.seed, policy).lease(Component::Lock);
        self.lock.acquire(lease, &self.events).await
    }

    /// Takes the lock. A namespace that is absent is made, and one that is being deleted is made anew once it has gone.
    pub async fn open(&self, namespace: &NamespaceState, policy: &Policy) -> Result<()> {
        let mut lacks_namespace = matches!(namespace, NamespaceState::Absent);
        let mut retries_left = 3;
        loop {
            if lacks_namespace {
                self.makes_namespace.store(true, Relaxed);
                let namespace = ObjectSettings::without_pods(&self.seed, policy).namespace();
                namespace::create(&self.api, &namespace, self.timeout, &self.events).await?;
            }
            let Err(failure) = self.lock(policy).await else { return Ok(()) };
            // The run that we waited for may have been a `down`.
            lacks_namespace =
                matches!(failure.fault, Fault::NotFound | Fault::Refused(Refusal::NamespaceIsTerminating));
            if !lacks_namespace || retries_left == 0 {
                return Err(failure);
            }
            retries_left -= 1;
        }
    }

    /// Runs `work` until an interrupt, or until the lock is lost or must be yielded. Nothing stops it from the point of no return on.
    pub async fn guard<T>(&self, work: LocalBoxFuture<'_, Result<T>>) -> Result<T> {
        let stop = async {
            let failure = tokio::select! {
                interrupted = self.interrupt.wait() => interrupted.into(),
                lost = self.lock.lost() => lost,
                wanted = self.lock.wanted() => wanted,
            };
            let _ =
                self.commit_state.subscribe().wait_for(|commit_state| *commit_state == CommitState::Reversible).await;
            failure
        };
        tokio::select! {
            biased;
            failure = stop => Err(failure),
            outcome = work => outcome,
        }
    }

    /// The point of no return: writing the `record` either makes the new seed the seed, or changes nothing.
    pub async fn commit(&self, record: &Object) -> Result<()> {
        self.commit_state.send_replace(CommitState::Committing);
        let Err(failure) = self.log.apply(record).await else {
            self.commit_state.send_replace(CommitState::Committed);
            return Ok(());
        };
        // The request may have had its effect all the same.
        let state = match self.api.get_object(&record.key()).await {
            Ok(Some(live)) if record.is_met_by(&live) => CommitState::Committed,
            Err(_) if failure.fault == Fault::Unanswered => CommitState::InDoubt,
            _ => CommitState::Reversible,
        };
        self.commit_state.send_replace(state);
        if state == CommitState::Committed { Ok(()) } else { Err(failure) }
    }

    pub fn commit_state(&self) -> CommitState {
        *self.commit_state.borrow()
    }

    /// Returns once the lock is known to be ours. The undo log asks this before each write.
    pub async fn confirm_lock(&self) -> Result<()> {
        self.lock.confirm().await
    }

    /// Gives `None` on an interrupt. For a wait that nothing depends on.
    pub async fn unless_interrupted<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = wait => Some(outcome),
            _ = self.interrupt.wait() => None,
        }
    }

    /// By the cluster's clock, a time before this run changed anything.
    pub fn since(&self) -> Option<Time> {
        self.lock.since()
    }

    /// Creates a short-lived pod. One of several containers does not wait for a quota, since its caller can split it.
    pub async fn launch(&self, pod: &Pod) -> Result<Turn<'_>> {
        let object = Object::from(pod);
        let create = async || self.log.apply(&object).await;
        if pod.spec.as_ref().is_some_and(|spec| spec.containers.len() == 1) {
            return self.turns.wait_for_one(create).await;
        }
        create().await?;
        Ok(self.turns.begin())
    }

    pub async fn discard(&self, pod: &Pod) -> Result<()> {
        self.log.discard(&Key::of(pod), pod.metadata.uid.as_deref()).await
    }

    /// Has a pod stop in order, so that its pulls move to another. One on a dead node never would.
    pub async fn stop(&self, pod: &Pod) -> Result<()> {
        if self.is_stranded(pod) {
            return self.discard(pod).await;
        }
        self.confirm_lock().await?;
        self.api
            .delete(&Key::of(pod), pod.metadata.uid.as_deref(), Grace::Given)
            .await
            .doing(format!("delete {}", Key::of(pod)))
    }

    fn dead_nodes(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.dead_nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mark_dead(&self, node: &str) {
        self.dead_nodes().insert(node.into());
    }

    pub fn mark_those_down(&self, nodes: &[Node]) {
        self.dead_nodes().extend(nodes.iter().filter(|node| node.is_down()).map(|node| node.name.clone()));
    }

    /// Learns from a survey which nodes are down or have left, and which pull in parallel. `nodes` is `None` if we may not list them.
    pub fn take_note_of(&self, nodes: Option<&[Node]>, running: &Running) {
        let Some(nodes) = nodes else { return };
        self.mark_those_down(nodes);
        for name in running.pods.iter().filter_map(|pod| pod.node()) {
            if nodes.iter().all(|node| node.name != name) {
                self.mark_dead(name);
            }
        }
        let parallel = nodes.iter().filter(|node| node.kubelet.pulls_in_parallel);
        self.parallel_pullers.get_or_init(|| parallel.map(|node| node.name.clone()).collect());
    }

    pub fn pulls_in_parallel(&self, node: &str) -> bool {
        self.parallel_pullers.get().is_some_and(|all| all.contains(node))
    }

    pub fn is_dead(&self, node: &str) -> bool {
        self.dead_nodes().contains(node)
    }

    pub fn is_stranded(&self, pod: &Pod) -> bool {
        pod.has_lost_its_node() || pod.node().is_some_and(|node| self.is_dead(node))
    }

    pub fn has_made_namespace(&self) -> bool {
        self.makes_namespace.load(Relaxed)
    }

    /// Deletes the namespace if ociseed made it and it holds nothing but this seed. The lock goes with it.
    pub async fn delete_namespace(&self) -> Result<()> {
        if namespace::delete_if_unused(&self.api, &self.seed, &self.events).await? {
            self.lock.release().await?;
        }
        Ok(())
    }

    /// Gives up the lock.
    pub async fn close(&self) -> Result<()> {
        if !self.borrows_the_lock {
            self.lock.release().await?;
        }
        Ok(())
    }
}
