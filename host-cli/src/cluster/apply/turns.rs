//! Lets short-lived pods take turns where a quota has no room for them all.

use crate::cluster::api::ApiError;
use anyhow::Result;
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
    /// Repeats `create` for as long as a quota refuses it and one of our own pods may yet make room.
    pub async fn take(&self, create: impl AsyncFn() -> Result<bool>) -> Result<Turn<'_>> {
        let is_over_quota = |outcome: &_| ApiError::behind(outcome).is_some_and(ApiError::is_over_quota);
        let (started, mut outcome) = (Instant::now(), create().await);
        let _first = if is_over_quota(&outcome) { Some(self.line.lock().await) } else { None };
        while is_over_quota(&outcome) && self.may_make_room(started) {
            sleep(PAUSE).await;
            outcome = create().await;
        }
        outcome.map(|_| self.begin())
    }

    /// For a pod that exists.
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
