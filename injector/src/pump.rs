//! Copies one stream to another. `io::copy` would bring splice and its fallbacks into the size budget.

use std::io::{Read, Write};

/// Returns when either side ends or fails.
pub fn pump(from: &mut dyn Read, to: &mut dyn Write, buffer_bytes: usize) {
    let mut buffer = vec![0; buffer_bytes];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..count]).and_then(|()| to.flush()).is_err() {
            return;
        }
    }
}

/// One instance of the thread machinery for all callers.
pub fn spawn(work: Box<dyn FnOnce() + Send>) -> std::io::Result<()> {
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).map(drop)
}
