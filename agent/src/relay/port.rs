//! Takes the loopback port, from the relay that this one replaces if there is one.
//!
//! A new relay starts beside the old, which is stopped only then. Earlier releases do not share their port, so the new one
//! tries again and again, and has it a moment after the old one has let go.

use ociseed_registry::{http, log};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

const TRY_EVERY: Duration = Duration::from_micros(500);
const PATIENCE: Duration = Duration::from_secs(120);
const LISTENING: &str = "0A";

pub fn take(address: SocketAddr) -> io::Result<TcpListener> {
    let is_taken = |outcome: &io::Result<_>| outcome.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::AddrInUse);
    let first_try = http::listen(address, false);
    if !is_taken(&first_try) {
        return first_try;
    }
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap_or_default();
    if owner_of(address.port(), &sockets) != Some(rustix::process::geteuid().as_raw()) {
        // Its holder may have gone just now.
        return http::listen(address, false);
    }
    log::line(&format!("waiting for the last relay to give up {address}"));
    let started = Instant::now();
    loop {
        let outcome = http::listen(address, false);
        if !is_taken(&outcome) || started.elapsed() > PATIENCE {
            return outcome;
        }
        std::thread::sleep(TRY_EVERY);
    }
}

/// The user who listens on this port of 127.0.0.1. `sockets` is the text of `/proc/net/tcp`.
fn owner_of(port: u16, sockets: &str) -> Option<u32> {
    let address = format!("0100007F:{port:04X}");
    for line in sockets.lines() {
        let columns: Vec<&str> = line.split_ascii_whitespace().collect();
        if let [_, local, _, LISTENING, _, _, _, user, ..] = columns[..]
            && local == address
        {
            return user.parse().ok();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listener_on_loopback_owns_the_port() {
        let sockets = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid\n\
             0: 0100007F:7562 0100007F:9000 01 00000000:00000000 00:00000000 00000000     7 0 1\n\
             1: 0100007F:7562 00000000:0000 0A 00000000:00000000 00:00000000 00000000 65532 0 2\n\
             2: 00000000:13BB 00000000:0000 0A 00000000:00000000 00:00000000 00000000 65532 0 3\n";
        assert_eq!(owner_of(30050, sockets), Some(65532));
        assert_eq!(owner_of(5051, sockets), None);
    }
}
