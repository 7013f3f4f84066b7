//! How fast one host is asked: a bound on requests at once, its `Retry-After`, and when to try again.

use super::failure::{Failure, Refusal};
use backon::{BackoffBuilder, ExponentialBuilder};
use http::{HeaderMap, header};
use ociseed_base::Events;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until};

pub const REQUESTS_AT_ONCE: usize = 16;
/// A registry that asks for more has a quota that is used up, and the user should hear of that.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MOST_WAITS: usize = 10;
const RETRIES: usize = 5;

pub struct Pace {
    host: String,
    places: Semaphore,
    closed_until: watch::Sender<Instant>,
    /// A request has failed for good since the last download. A long list must not wait that out for each image.
    is_failing: AtomicBool,
    events: Events,
}

impl Pace {
    pub fn new(host: &str, events: &Events) -> Self {
        let (places, closed_until) = (Semaphore::new(REQUESTS_AT_ONCE), watch::Sender::new(Instant::now()));
        Self { host: host.into(), places, closed_until, is_failing: false.into(), events: events.clone() }
    }

    /// Waits until a request may go out.
    pub async fn admit(&self) -> Option<SemaphorePermit<'_>> {
        let place = self.places.acquire().await.ok();
        while self.opens_at() > Instant::now() {
            sleep_until(self.opens_at()).await;
        }
        place
    }

    /// A copy, since `borrow` takes a lock that must not be held during a sleep.
    fn opens_at(&self) -> Instant {
        *self.closed_until.borrow()
    }

    /// Holds back every request to this host.
    pub fn close_for(&self, wait: Duration) {
        if wait <= LONGEST_WAIT {
            let now = Instant::now();
            if self.opens_at() <= now && wait >= Duration::from_secs(1) {
                self.events.note(format!("{} asks for a pause of {} s", self.host, wait.as_secs()));
            }
            self.closed_until.send_modify(|until| *until = (now + wait).max(*until));
        }
    }

    pub fn note_success(&self) {
        self.is_failing.store(false, Relaxed);
    }

    pub async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(RETRIES);
        let (mut delays, mut waits) = (backoff.with_jitter().build(), 0..MOST_WAITS);
        loop {
            let failure = match attempt().await {
                Err(failure) if failure.is_passing() => failure,
                outcome => return outcome,
            };
            let delay = match &failure {
                // `admit` does that waiting.
                Failure::Refused(Refusal { retry_after: Some(wait), .. }) => {
                    waits.next().filter(|_| *wait <= LONGEST_WAIT).map(|_| Duration::from_millis(100))
                }
                _ => delays.next(),
            };
            let Some(delay) = delay.filter(|_| !self.is_failing.load(Relaxed)) else {
                self.is_failing.store(true, Relaxed);
                return Err(failure);
            };
            self.events.detail(format!("{}; trying again", failure.explained(&self.host).message));
            sleep(delay).await;
        }
    }
}

/// In seconds, or as a date. A date is held against the server's own clock.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Ok(seconds) = text(header::RETRY_AFTER)?.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    Some(
        date(header::RETRY_AFTER)?
            .duration_since(date(header::DATE).unwrap_or_else(SystemTime::now))
            .unwrap_or_default(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date() {
        let wait = |text: &str| {
            let now = (header::DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap());
            retry_after(&HeaderMap::from_iter([now, (header::RETRY_AFTER, text.parse().unwrap())]))
                .map(|own| own.as_secs())
        };
        let texts = ["3", "Sun, 06 Nov 1994 08:49:44 GMT", "Sun, 06 Nov 1994 08:00:00 GMT", "soon", "-1"];
        assert_eq!(texts.map(wait), [Some(3), Some(7), Some(0), None, None]);
    }
}
