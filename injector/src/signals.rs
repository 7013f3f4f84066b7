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
    set_mask(libc::SIG_UNBLOCK);
}

/// For the moment between two programs, when there is no handler. A signal then waits until the next one calls [`install`].
pub fn hold_back() {
    set_mask(libc::SIG_BLOCK);
}

fn set_mask(change: libc::c_int) {
    let mut signals = std::mem::MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: the first call fills the set, and the others get a pointer to it.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGTERM);
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGINT);
        libc::pthread_sigmask(change, signals.as_ptr(), std::ptr::null_mut());
    }
}

pub fn is_stopping() -> bool {
    STOPPER.is_stopping()
}

/// From now on, a signal lets the downloads in flight finish.
pub fn stop_gracefully() -> &'static Stopper {
    IS_SERVING.store(true, Relaxed);
    &STOPPER
}
