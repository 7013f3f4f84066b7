//! Asks a seed on this host, for a bootstrap script that has neither curl nor wget, and for a node that joins a mirror.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);

/// The body of a 200.
pub fn get(seed: SocketAddr, path: &str) -> Result<String, String> {
    let mut answer = String::new();
    let mut exchange = || {
        let mut stream = TcpStream::connect_timeout(&seed, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.take(2 * ociseed_registry::limits::INDEX_BYTES).read_to_string(&mut answer)
    };
    exchange().map_err(|cause| format!("{seed} does not answer: {cause}"))?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.into()),
        _ => Err(format!("{seed} does not have {path}")),
    }
}

/// A registry file must never point at a port that does not lead to the seed.
pub fn await_seed(seed: SocketAddr) {
    while get(seed, ociseed_registry::http::READY_PATH).is_err() {
        std::thread::sleep(Duration::from_millis(200));
    }
}
