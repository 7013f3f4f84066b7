//! Carries a stream from `exec` to the agent, over a socket that only the pod can reach.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const BUFFER_BYTES: usize = 256 << 10;
const TRIES: usize = 500;
const TRY_EVERY: Duration = Duration::from_millis(10);

/// Joins standard input and output to the socket.
pub fn forward(socket: &Path) -> Result<(), String> {
    let stream = Arc::new(connect(socket)?);
    let inbound = stream.clone();
    let copy_input = move || {
        pump(&mut io::stdin(), &mut &*inbound);
        let _ = inbound.shutdown(Shutdown::Write);
    };
    std::thread::Builder::new().spawn(copy_input).map_err(|cause| cause.to_string())?;
    pump(&mut &*stream, &mut io::stdout());
    Ok(())
}

/// The container counts as running while the agent is still being unpacked.
fn connect(socket: &Path) -> Result<UnixStream, String> {
    for _ in 0..TRIES {
        if let Ok(stream) = UnixStream::connect(socket) {
            return Ok(stream);
        }
        std::thread::sleep(TRY_EVERY);
    }
    Err(format!("no seed takes streams at {}", socket.display()))
}

/// Returns when either side ends or fails. `io::copy` would bring splice and its fallbacks into the size budget.
fn pump(from: &mut dyn Read, to: &mut dyn Write) {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..count]).and_then(|()| to.flush()).is_err() {
            return;
        }
    }
}
