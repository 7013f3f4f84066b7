//! Lets short-lived pods take turns where a quota has no room for them all.

use crate::model::{Fault, Result};
use ociseed_kube::Refusal;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// A quota counts a deleted pod until its controller has noticed.
const RECOUNT_PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Turns {
    /// Only the first in line asks again, so that hundreds of nodes do not flood the API server.
    line: Mutex<()>,
    usage: std::sync::Mutex<Usage>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    running: usize,
    last_ended: Option<Instant>,
}

/// Hold it until the pod is deleted.
#[must_use]
pub struct Turn<'a>(&'a Turns);

impl Turns {
    /// Repeats `create` for as long as a quota refuses it, and one of our own pods may yet make room.
    pub async fn wait_for_one(&self, create: impl AsyncFn() -> Result<bool>) -> Result<Turn<'_>> {
        let started = Instant::now();
        let mut outcome = create().await;
        if is_over_quota(&outcome) {
            let _first_in_line = self.line.lock().await;
            while is_over_quota(&outcome) && self.may_make_room(started) {
                sleep(PAUSE).await;
                outcome = create().await;
            }
        }
        outcome?;
        Ok(self.begin())
    }

    /// For a pod that has been created.
    pub fn begin(&self) -> Turn<'_> {
        self.usage().running += 1;
        Turn(self)
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn may_make_room(&self, started: Instant) -> bool {
        let Usage { running, last_ended } = *self.usage();
        running > 0 || last_ended.map_or(started, |ended| ended.max(started)).elapsed() < RECOUNT_PATIENCE
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut usage = self.0.usage();
        *usage = Usage { running: usage.running - 1, last_ended: Some(Instant::now()) };
    }
}

fn is_over_quota<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|failure| failure.fault == Fault::Refused(Refusal::OverQuota))
}
