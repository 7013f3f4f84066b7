//! A streamed replica's content, which the server reads, and which a stream or a copy changes.

use ociseed_registry::catalog::Catalog;
use ociseed_registry::http::Replica;
use ociseed_registry::stream::Receiver;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock};

pub struct Content {
    pub catalog: OnceLock<Arc<RwLock<Catalog>>>,
    pub replica: Arc<Replica>,
    receiver: Mutex<Receiver>,
    waiting_streams: AtomicUsize,
}

impl Content {
    pub fn new(receiver: Receiver) -> Self {
        Self {
            catalog: OnceLock::new(),
            replica: receiver.replica(),
            receiver: receiver.into(),
            waiting_streams: 0.into(),
        }
    }

    pub fn publish(&self, catalog: Catalog) {
        match self.catalog.get().map(|current| current.write()) {
            Some(Ok(mut current)) => {
                let old = std::mem::replace(&mut *current, catalog);
                self.replica.retire(&old, &current);
            }
            _ => drop(self.catalog.set(Arc::new(RwLock::new(catalog)))),
        }
    }

    /// For a stream. The CLI knows better than a mounted file, so a copy that is under way gives way.
    pub fn take_over(&self) -> Option<MutexGuard<'_, Receiver>> {
        self.waiting_streams.fetch_add(1, Relaxed);
        let receiver = self.receiver.lock().ok();
        self.waiting_streams.fetch_sub(1, Relaxed);
        receiver
    }

    /// For a copy. `None` while a stream is open.
    pub fn take_if_free(&self) -> Option<MutexGuard<'_, Receiver>> {
        self.receiver.try_lock().ok()
    }

    pub fn has_waiting_stream(&self) -> bool {
        self.waiting_streams.load(Relaxed) > 0
    }
}
