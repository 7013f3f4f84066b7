//! How long the API server has been away. A run has one patience for that, and not one for each of its requests.

use super::error::{ApiError, Cause};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

/// A busy server may need this long, however short `--timeout` is.
const LEAST_SILENCE: Duration = Duration::from_secs(10);
/// Enough to see that the server is back.
const LAST_LOOK: Duration = Duration::from_secs(2);
const TOO_MANY_REQUESTS: u16 = 429;

#[derive(Clone, Default)]
pub struct Outage {
    patience: Option<Duration>,
    since: Arc<Mutex<Option<Instant>>>,
}

impl Outage {
    pub fn new(patience: Duration) -> Self {
        Self { patience: Some(patience), ..Self::default() }
    }

    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `error` is how a request has ended that was sent at `started`.
    pub fn note(&self, error: Option<&ApiError>, started: Instant) {
        let is_away = error.is_some_and(|error| {
            error.cause == Cause::Unavailable && error.code != Some(TOO_MANY_REQUESTS) && !error.is_of_a_webhook()
        });
        let mut since = self.since();
        if is_away {
            since.get_or_insert(started);
        } else {
            *since = None;
        }
    }

    pub fn is_too_long(&self) -> bool {
        self.since().zip(self.patience).is_some_and(|(since, patience)| since.elapsed() > patience)
    }

    /// How much of the `usual` wait for an answer the next request gets.
    pub fn bearable(&self, usual: Duration) -> Duration {
        match self.patience {
            _ if self.is_too_long() => LAST_LOOK,
            Some(patience) => usual.min(patience.max(LEAST_SILENCE)),
            None => usual,
        }
    }
}
