//! SIGTERM and SIGINT. PID 1 has no default action for them, so they need a handler from the first moment.

use ociseed_registry::http::Stopper;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static STOPPER: Stopper = Stopper::new();
static IS_SERVING: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_: libc::c_int) {
    if IS_SERVING.load(Relaxed) {
        STOPPER.stop();
    } else {
        // SAFETY: `_exit` is async-signal-safe, and the next start trusts nothing that this one wrote.
        unsafe { libc::_exit(0) }
    }
}

/// From now on, a signal ends the process at once.
pub fn install() {
    let handler = on_signal as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: the handler only touches atomics and calls `_exit`.
    unsafe {
        libc::signal(libc::SIGTERM, handler);
        libc::signal(libc::SIGINT, handler);
        // A limit on file sizes should fail the write, which names the file, and not kill us.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// From now on, a signal lets the downloads in flight finish.
pub fn stop_gracefully() -> &'static Stopper {
    IS_SERVING.store(true, Relaxed);
    &STOPPER
}
