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

    /// Waits until `bytes` may be sent. Gives whether the limit is lifted.
    pub async fn spend(&self, bytes: u64) -> bool {
        match self.left.get().checked_sub(bytes) {
            Some(left) => self.left.set(left),
            None => drop(self.is_lifted.subscribe().wait_for(|is_lifted| *is_lifted).await),
        }
        *self.is_lifted.borrow()
    }
}
