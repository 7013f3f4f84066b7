//! Holds back most of a stream until the seed is proved.

use ociseed_images::Images;
use std::cell::Cell;
use tokio::sync::watch;

/// How much may travel before the proof. A failed proof can call for another pod, and what this one has is then lost.
pub struct Allowance {
    left: Cell<u64>,
    is_lifted: watch::Sender<bool>,
}

impl Allowance {
    /// A quarter of the payload, for a whole run.
    pub fn new(images: &Images) -> Self {
        Self { left: Cell::new(images.size() / 4), is_lifted: watch::Sender::new(false) }
    }

    pub fn lift(&self) {
        self.is_lifted.send_replace(true);
    }

    pub fn is_lifted(&self) -> bool {
        *self.is_lifted.borrow()
    }

    /// Waits until `bytes` may be sent.
    pub async fn spend(&self, bytes: u64) {
        if let Some(left) = self.left.get().checked_sub(bytes) {
            self.left.set(left);
            return;
        }
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.is_lifted.subscribe().wait_for(|is_lifted| *is_lifted).await;
    }
}
