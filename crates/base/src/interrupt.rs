//! Ctrl-C and its kin, as a value: work that has something to take back gets the chance to.

use anyhow::Result;
use std::fmt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupted {
    ByUser,
    Terminated,
}

impl Interrupted {
    pub const EXIT_STATUS: u8 = 130;
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<Option<Interrupted>>);

impl Interrupt {
    /// Takes over the signals. A second Ctrl-C ends the process at once.
    pub fn listen() -> Result<Self> {
        let mut by_user = signal(SignalKind::interrupt())?;
        let mut terminated = signal(SignalKind::terminate())?;
        // With a handler, a limit on file sizes fails the write instead of killing us.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            let kind = tokio::select! {
                _ = by_user.recv() => Interrupted::ByUser,
                _ = terminated.recv() => Interrupted::Terminated,
            };
            sender.send_replace(Some(kind));
            // Tools such as `timeout` deliver one signal twice.
            let first = tokio::time::Instant::now();
            while by_user.recv().await.is_some() && first.elapsed().as_millis() < 200 {}
            std::process::exit(Interrupted::EXIT_STATUS.into());
        });
        Ok(Self(receiver))
    }

    /// One that the caller raises itself, as a test does.
    pub fn by_hand() -> (watch::Sender<Option<Interrupted>>, Self) {
        let (sender, receiver) = watch::channel(None);
        (sender, Self(receiver))
    }

    pub fn check(&self) -> Result<()> {
        self.0.borrow().map_or(Ok(()), |kind| Err(kind.into()))
    }

    pub async fn wait(&self) -> Interrupted {
        let kind = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|kind| *kind);
        kind.unwrap_or(Interrupted::Terminated)
    }

    /// Runs `work`, and abandons it on an interrupt.
    pub async fn unless<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            kind = self.wait() => Err(kind.into()),
            outcome = work => outcome,
        }
    }
}
