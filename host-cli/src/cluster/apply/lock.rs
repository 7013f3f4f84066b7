//! Lets one run at a time change a seed, by a Lease that lasts only as long as the run.

use super::foreign;
use crate::cluster::api::{Api, Object};
use crate::cluster::seed::Seed;
use crate::events::Events;
use crate::problem::Problem;
use anyhow::{Context, Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use k8s_openapi::jiff::Timestamp;
use rustix::process::{Pid, test_kill_process};
use serde_json::json;
use std::sync::OnceLock;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const RENEW_EVERY: Duration = Duration::from_secs(3);
/// Measured on the waiter's own clock, since clocks behind an air gap seldom agree.
const EXPIRES_AFTER: Duration = Duration::from_secs(15);

pub struct Lock {
    api: Api,
    seed: Seed,
    lease: Object,
    holder: String,
    acquired: tokio::sync::Notify,
    since: OnceLock<Option<Time>>,
}

impl Lock {
    pub fn new(api: &Api, seed: &Seed, lease: Object) -> Self {
        let holder = format!("{} {}", machine(), std::process::id());
        Self {
            api: api.clone(),
            seed: seed.clone(),
            lease,
            holder,
            acquired: Default::default(),
            since: OnceLock::new(),
        }
    }

    pub fn is_held(&self) -> bool {
        self.since.get().is_some()
    }

    /// By the cluster's clock, a time before this run changed anything.
    pub fn since(&self) -> Option<Time> {
        self.since.get().cloned().flatten()
    }

    pub async fn acquire(&self, patience: Duration, events: &Events) -> Result<()> {
        let deadline = Instant::now() + patience.max(EXPIRES_AFTER + RENEW_EVERY);
        let mut watch = self.api.watch_named::<Lease>(&self.lease.key.name);
        let mut has_waited = false;
        let mut replaced = None;
        while !self.write(replaced.take()).await? {
            let Some(held) = self.read().await? else { continue };
            if !self.seed.owns(held.metadata.labels.as_ref()) {
                bail!(foreign(&self.lease.key, &self.seed));
            }
            let holder = holder_of(&held);
            if holder == self.holder || has_died(holder) {
                replaced = Some(held);
                continue;
            }
            if Instant::now() > deadline {
                bail!(
                    Problem::new(format!("another run is changing the seed {}: {holder}", self.seed))
                        .hint("let it finish, or raise --timeout")
                );
            }
            if !std::mem::replace(&mut has_waited, true) {
                events.step("Waiting for another run to finish with this seed");
            }
            let is_current = |lease: &Lease| lease.metadata.resource_version == held.metadata.resource_version;
            let expiry = Instant::now() + EXPIRES_AFTER;
            // The watch may lag behind what we have just read, so a change counts only after it has caught up.
            watch.until(Instant::now() + RENEW_EVERY, |watch| watch.objects().any(is_current).then_some(())).await?;
            let change = watch.until(expiry, |watch| (!watch.objects().any(is_current)).then_some(())).await?;
            replaced = change.is_none().then_some(held);
        }
        self.acquired.notify_one();
        Ok(())
    }

    /// Renews the lock from the moment that it is acquired. Returns only if another run has taken it.
    pub async fn lost(&self) -> anyhow::Error {
        self.acquired.notified().await;
        loop {
            sleep(RENEW_EVERY).await;
            match self.read().await {
                Ok(Some(lease)) if holder_of(&lease) == self.holder => drop(self.write(Some(lease)).await),
                Ok(_) => {
                    return anyhow::anyhow!(
                        "another run has taken over the seed {}, so this one leaves it as it is",
                        self.seed
                    );
                }
                Err(_) => {}
            }
        }
    }

    /// Safe to call at any time: it deletes only a Lease that names us.
    pub async fn release(&self) -> Result<()> {
        if let Some(lease) = self.read().await?.filter(|lease| holder_of(lease) == self.holder) {
            self.api.delete(&self.lease.key, lease.metadata.uid.as_deref()).await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>> {
        self.api.get(&self.lease.key).await.with_context(|| format!("cannot read {}", self.lease.key))
    }

    /// Creates the Lease, or replaces the version given. Gives false if another run was quicker.
    async fn write(&self, replaced: Option<Lease>) -> Result<bool> {
        let mut lease = self.lease.clone();
        let (seconds, now) = (EXPIRES_AFTER.as_secs(), MicroTime(Timestamp::now()));
        lease.body["spec"] = json!({"holderIdentity": self.holder, "leaseDurationSeconds": seconds, "renewTime": now});
        let outcome = match replaced {
            None => self.api.create(&lease).await,
            Some(old) => {
                lease.body["metadata"] = serde_json::to_value(old.metadata)?;
                self.api.replace(&lease.key, &lease.body).await
            }
        };
        match outcome {
            Err(error) if error.code() == Some(409) => Ok(false),
            other => {
                let written = other.with_context(|| format!("cannot write {}", lease.key))?;
                self.since.get_or_init(|| written.creation_timestamp);
                Ok(true)
            }
        }
    }
}

fn holder_of(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

/// Tells apart every place in which a process ID means something else.
fn machine() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let place = ociseed_registry::digest::Digest::of(format!("{boot}{}", namespace.display()).as_bytes());
    format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), &place.hex()[..8])
}

/// After `kill -9` on this machine, there is no need to wait for the Lease to expire.
fn has_died(holder: &str) -> bool {
    let pid =
        holder.strip_prefix(&machine()).and_then(|pid| Pid::from_raw(pid.trim().parse::<u32>().ok()?.try_into().ok()?));
    pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}
