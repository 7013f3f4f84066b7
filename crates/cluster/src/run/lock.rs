//! Lets one run at a time change a seed, by a Lease that lasts only as long as the run.

use super::holder::{self, has_died};
use crate::model::{Component, Failure, Fault, Policy, Result, Seed};
use crate::pods::ObjectSettings;
use crate::survey::Doing;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use k8s_openapi::jiff::Timestamp;
use ociseed_base::{Events, Problem};
use ociseed_kube::{Api, Cause, Grace, Key, Metadata, Object};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

const RENEW_EVERY: Duration = Duration::from_secs(3);
/// Measured on the waiter's own clock, since clocks behind an air gap seldom agree.
const EXPIRES_AFTER: Duration = Duration::from_secs(15);
/// How long after a renewal a write may start. The rest of the Lease's time is for that write to arrive.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// On the Lease of a run that gives way.
const YIELDS: &str = "ociseed/yields";
/// By this, a person's run asks such a one for the lock.
const WANTED: &str = "ociseed/wanted";

/// How a run behaves towards another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Waits,
    /// It neither waits for a live run, nor keeps one waiting.
    Yields,
}

#[derive(Clone)]
enum State {
    Unasked,
    /// A request for it may have had its effect.
    Asked,
    Renewed(Instant),
    /// It cannot be renewed, or another run has it.
    Lost(Failure),
}

pub struct Lock {
    api: Api,
    seed: Seed,
    key: Key,
    holder: String,
    /// How long to wait for another run, and for an API server that is away.
    patience: Duration,
    manner: Manner,
    state: watch::Sender<State>,
    is_wanted: watch::Sender<bool>,
    since: OnceLock<Option<Time>>,
    /// Keeps a renewal from overtaking the release.
    renewing: Mutex<()>,
}

impl Lock {
    pub fn new(api: &Api, seed: &Seed, patience: Duration, manner: Manner) -> Self {
        Self {
            api: api.clone(),
            seed: seed.clone(),
            key: Key::of(&ObjectSettings::without_pods(seed, &Policy::default()).lease(Component::Lock)),
            holder: holder::this_process(),
            patience,
            manner,
            state: watch::Sender::new(State::Unasked),
            is_wanted: watch::Sender::new(false),
            since: OnceLock::new(),
            renewing: Mutex::default(),
        }
    }

    pub fn since(&self) -> Option<Time> {
        self.since.get().cloned().flatten()
    }

    /// Creates `lease`, or takes over the one that is there. It is then renewed in the background, until it is released or dropped.
    pub async fn acquire(self: &Arc<Self>, lease: Lease, events: &Events) -> Result<()> {
        if matches!(*self.state.borrow(), State::Renewed(_)) {
            return Ok(());
        }
        self.state.send_replace(State::Asked);
        // Long enough for a killed run's Lease to expire.
        let patience = self.patience.max(EXPIRES_AFTER + RENEW_EVERY);
        let mut deadline = Instant::now() + patience;
        // The other run's Lease, and since when it has been like that.
        let mut last_seen: Option<(Lease, Instant)> = None;
        let mut to_write = lease.clone();
        while !self.write(to_write).await? {
            to_write = lease.clone();
            while let Some(held) = self.read().await? {
                if !self.seed.owns(&held.metadata) {
                    return Err(self.seed.name_clash(&self.key).into());
                }
                let holder = holder_of(&held);
                let unchanged_since = match &last_seen {
                    Some((seen, since)) if *seen == held => *since,
                    _ => Instant::now(),
                };
                if holder == self.holder || has_died(holder) || unchanged_since.elapsed() > EXPIRES_AFTER {
                    to_write = held;
                    to_write.metadata.annotations.get_or_insert_default().remove(WANTED);
                    break;
                }
                match self.manner {
                    Manner::Waits => self.ask_to_yield(&held).await?,
                    // A Lease that changes has a live holder.
                    Manner::Yields if last_seen.as_ref().is_some_and(|(seen, _)| *seen != held) => {
                        return Err(Failure::new(Fault::Busy, self.busy(holder)));
                    }
                    Manner::Yields => {}
                }
                match &last_seen {
                    None => events.step("Waiting for another run to finish with this seed"),
                    // Each of several runs that take turns gets the whole time.
                    Some((seen, _)) if holder_of(seen) != holder => deadline = Instant::now() + patience,
                    Some(_) => {}
                }
                if Instant::now() > deadline {
                    return Err(self.busy(holder).hint("let it finish, or raise --timeout").into());
                }
                last_seen = Some((held, unchanged_since));
                sleep(LOOK_EVERY).await;
            }
        }
        tokio::spawn(Self::keep_renewed(Arc::downgrade(self)));
        Ok(())
    }

    fn busy(&self, holder: &str) -> Problem {
        Problem::new(format!("another run is changing the seed {}: {holder}", self.seed))
    }

    async fn ask_to_yield(&self, held: &Lease) -> Result<()> {
        if held.metadata.annotation(YIELDS).is_none() || held.metadata.annotation(WANTED).is_some() {
            return Ok(());
        }
        let mut wanted = held.clone();
        wanted.metadata.annotate(WANTED, &self.holder);
        match self.api.replace(&Object::from(&wanted)).await {
            // It has been renewed or given up meanwhile, and the next look shows which.
            Err(error) if matches!(error.cause, Cause::Conflict | Cause::NotFound) => Ok(()),
            outcome => outcome.map(drop).doing(format!("write {}", self.key)),
        }
    }

    /// Returns only once a person's run has asked for it.
    pub async fn wanted(&self) -> Failure {
        let _ = self.is_wanted.subscribe().wait_for(|is_wanted| *is_wanted).await;
        Failure::new(Fault::Busy, Problem::new("a person's run has asked for the lock"))
    }

    async fn keep_renewed(lock: Weak<Self>) {
        let mut last_try = Instant::now();
        loop {
            sleep_until(last_try + RENEW_EVERY).await;
            last_try = Instant::now();
            let Some(lock) = lock.upgrade() else { return };
            let _renewing = lock.renewing.lock().await;
            let State::Renewed(renewed) = lock.state.borrow().clone() else { return };
            let Err(failure) = lock.renew().await else { continue };
            // Writes wait meanwhile. If a renewal then succeeds, no other run has come between.
            if failure.fault == Fault::Unanswered && renewed.elapsed() < lock.patience.max(TRUSTED_FOR) {
                continue;
            }
            let fault = if failure.fault == Fault::EtcdFull { Fault::EtcdFull } else { Fault::Other };
            let loss = Failure { fault, ..failure.about("this run has lost its lock") };
            lock.state.send_replace(State::Lost(loss));
        }
    }

    async fn renew(&self) -> Result<bool> {
        let renewal = async {
            let lease = self.read_own().await?;
            if self.manner == Manner::Yields && lease.metadata.annotation(WANTED).is_some() {
                self.is_wanted.send_replace(true);
            }
            self.write(lease).await
        };
        match timeout(TRUSTED_FOR, renewal).await {
            Ok(outcome) => outcome,
            Err(_) => Err(Failure::new(Fault::Unanswered, Problem::new("no answer in time"))),
        }
    }

    /// Returns only once it cannot be renewed.
    pub async fn lost(&self) -> Failure {
        let mut states = self.state.subscribe();
        loop {
            if let State::Lost(failure) = &*states.borrow_and_update() {
                return failure.clone();
            }
            let _ = states.changed().await;
        }
    }

    /// Waits while the last renewal is too old to rely on. After a loss, it passes only if the Lease still names us,
    /// which lets a run take back its changes as long as no other has begun.
    pub async fn confirm(&self) -> Result<()> {
        let is_known = |state: &State| !matches!(state, State::Renewed(at) if at.elapsed() > TRUSTED_FOR);
        let is_lost =
            self.state.subscribe().wait_for(is_known).await.is_ok_and(|state| matches!(*state, State::Lost(_)));
        if is_lost {
            self.read_own().await?;
        }
        Ok(())
    }

    /// Safe to call at any time: it deletes only a Lease that names us.
    pub async fn release(&self) -> Result<()> {
        let _renewing = self.renewing.lock().await;
        let state_before = self.state.send_replace(State::Unasked);
        if matches!(state_before, State::Unasked) {
            return Ok(());
        }
        let Some(lease) = self.read().await? else { return Ok(()) };
        if holder_of(&lease) != self.holder {
            return Ok(());
        }
        self.api.delete(&Key::of(&lease), lease.metadata.uid.as_deref(), Grace::Given).await.doing("give up the lock")
    }

    async fn read(&self) -> Result<Option<Lease>> {
        self.api.get(&self.key.name).await.doing(format!("read {}", self.key))
    }

    async fn read_own(&self) -> Result<Lease> {
        let taken =
            || Problem::new(format!("another run has taken over the seed {}, or its Lease was deleted", self.seed));
        Ok(self.read().await?.filter(|lease| holder_of(lease) == self.holder).ok_or_else(taken)?)
    }

    /// Creates the Lease, or replaces one that was read. Gives false if another run was quicker.
    async fn write(&self, mut lease: Lease) -> Result<bool> {
        if self.manner == Manner::Yields {
            lease.metadata.annotate(YIELDS, "true");
        } else if let Some(annotations) = &mut lease.metadata.annotations {
            annotations.remove(YIELDS);
        }
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: Some(EXPIRES_AFTER.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        });
        let sent_at = Instant::now();
        let is_new = lease.metadata.resource_version.is_none();
        let object = Object::from(&Lease { spec, ..lease });
        let outcome = if is_new { self.api.create(&object).await } else { self.api.replace(&object).await };
        if outcome.as_ref().is_err_and(|error| error.cause == Cause::Conflict) {
            return Ok(false);
        }
        let written = outcome.doing(format!("write {}", self.key))?;
        self.since.get_or_init(|| written.creation_timestamp);
        self.state.send_replace(State::Renewed(sent_at));
        Ok(true)
    }
}

fn holder_of(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
