//! Threads and runtimes, sized for a small pod.

use ociseed_registry::fatal::Fatal;
use std::io;
use tokio::runtime::{Builder, Runtime};

const STACK_BYTES: usize = 512 << 10;

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Fatal> {
    match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work) {
        Ok(_) => Ok(()),
        Err(cause) => Err(Fatal::of_io("cannot start a thread", &cause)),
    }
}

/// One that runs on the thread that calls it.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_io().enable_time().build()
}
