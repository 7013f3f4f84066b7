//! A log that can neither stop nor stall the registry.

use std::io::Write;

/// Writes one short line to standard error, or drops it if that is closed or nobody reads it.
pub fn line(text: &str) {
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: the pointer is to one valid `pollfd`.
    if unsafe { libc::poll(&raw mut stderr, 1, 0) } == 1 {
        let _ = std::io::stderr().write_all([text, "\n"].concat().as_bytes());
    }
}
