//! One run's hold on one seed: the lock, the undo log, and the single point of no return.

use super::lock::Lock;
use super::namespace;
use super::turns::{Turn, Turns};
use super::undo_log::UndoLog;
use crate::model::{Component, Fault, Node, Options, Policy, Result, Seed};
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
pub enum Phase {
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
    pub seed: Seed,
    pub events: Events,
    /// For each wait.
    pub timeout: Duration,
    pub log: UndoLog,

    interrupt: Interrupt,
    lock: Arc<Lock>,
    phase: watch::Sender<Phase>,
    turns: Turns,
    /// Those that the API calls down, and those whose kubelet has not answered this run.
    dead_nodes: Mutex<BTreeSet<String>>,
    /// Those whose kubelet pulls several images at once.
    parallel_pullers: OnceLock<BTreeSet<String>>,
    /// Set before the request is sent, since an interrupt may come between the request and its answer.
    makes_namespace: AtomicBool,
    /// The UID of the namespace, once this run has deleted it.
    deleted_namespace: OnceLock<String>,
}

impl Session {
    pub fn new(api: &Api, options: &Options, events: &Events, interrupt: &Interrupt) -> Self {
        let (seed, policy) = (options.seed.clone(), options.settings.policy.clone());
        let api = &api.with_patience(options.timeout);
        let lock = Arc::new(Lock::new(
            api,
            &seed,
            ObjectSettings::without_pods(&seed, &policy).lease(Component::Lock),
            options.timeout,
        ));
        Self {
            api: api.clone(),
            log: UndoLog::new(api, &seed, lock.clone()),
            events: events.with_each_warning_once(),
            timeout: options.timeout,
            interrupt: interrupt.clone(),
            phase: watch::Sender::new(Phase::Reversible),
            turns: Turns::default(),
            dead_nodes: Mutex::default(),
            parallel_pullers: OnceLock::new(),
            makes_namespace: AtomicBool::new(false),
            deleted_namespace: OnceLock::new(),
            seed,
            lock,
        }
    }

    /// Takes the lock, and leaves the namespace as it is.
    pub async fn lock(&self) -> Result<()> {
        self.lock.acquire(&self.events).await
    }

    /// Takes the lock. A namespace that is absent is made, and one that is being deleted is made anew once it has gone.
    pub async fn open(&self, mut lacks_namespace: bool, policy: &Policy) -> Result<()> {
        let mut tries = 0..3;
        loop {
            if lacks_namespace {
                self.makes_namespace.store(true, Relaxed);
                let namespace = ObjectSettings::without_pods(&self.seed, policy).namespace();
                namespace::create(&self.api, &namespace, self.timeout, &self.events).await?;
            }
            match self.lock().await {
                // The run that we waited for may have been a `down`.
                Err(failure)
                    if matches!(failure.fault, Fault::NotFound | Fault::Refused(Refusal::NamespaceIsTerminating))
                        && tries.next().is_some() =>
                {
                    lacks_namespace = true;
                }
                outcome => return outcome,
            }
        }
    }

    /// Runs `work` until an interrupt or the loss of the lock. Neither stops it from the point of no return on.
    pub async fn guard<T>(&self, work: LocalBoxFuture<'_, Result<T>>) -> Result<T> {
        let stop = async {
            let failure = tokio::select! {
                interrupted = self.interrupt.wait() => interrupted.into(),
                lost = self.lock.lost() => lost,
            };
            let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Reversible).await;
            failure
        };
        tokio::select! {
            biased;
            failure = stop => Err(failure),
            outcome = work => outcome,
        }
    }

    /// The point of no return. `act` is one request that either makes the new seed the seed, or changes nothing. If it
    /// fails, `has_happened` looks whether it had its effect all the same, and gives `None` if it cannot tell.
    pub async fn commit(
        &self,
        act: impl Future<Output = Result<()>>,
        has_happened: impl Future<Output = Option<bool>>,
    ) -> Result<()> {
        self.phase.send_replace(Phase::Committing);
        let (phase, outcome) = match act.await {
            Ok(()) => (Phase::Committed, Ok(())),
            Err(failure) => match has_happened.await {
                Some(true) => (Phase::Committed, Ok(())),
                None if failure.fault == Fault::Unanswered => (Phase::InDoubt, Err(failure)),
                _ => (Phase::Reversible, Err(failure)),
            },
        };
        self.phase.send_replace(phase);
        outcome
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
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
        let (object, may_wait) = (Object::from(pod), pod.spec.as_ref().is_some_and(|spec| spec.containers.len() == 1));
        self.turns.take(may_wait, async || self.log.apply(&object).await).await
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

    pub fn note_parallel_pullers(&self, nodes: &[Node]) {
        self.parallel_pullers
            .get_or_init(|| nodes.iter().filter(|node| node.pulls_in_parallel).map(|node| node.name.clone()).collect());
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
        if let Some(uid) = namespace::delete_if_unused(&self.api, &self.seed, &self.events).await? {
            self.deleted_namespace.get_or_init(|| uid);
            self.lock.release().await?;
        }
        Ok(())
    }

    /// Gives up the lock, and waits for a deleted namespace to go.
    pub async fn close(&self) -> Result<()> {
        self.lock.release().await?;
        if let Some(uid) = self.deleted_namespace.get() {
            self.unless_interrupted(namespace::await_deletion(&self.api, uid, &self.events)).await;
        }
        Ok(())
    }
}
