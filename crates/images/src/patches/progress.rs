//! One progress bar for several layers that are worked on at once.

use ociseed_base::Events;
use std::cell::Cell;
use std::io::{self, Read, Write};

/// A layer's part of the bar. What is left of it is skipped when this is dropped.
pub struct Share {
    events: Events,
    size: u64,
    /// How often the layer may be gone through.
    passes: u64,
    shown: Cell<u64>,
}

impl Share {
    pub fn new(size: u64, passes: usize, events: &Events) -> Self {
        Self { events: events.clone(), size, passes: passes.max(1) as u64, shown: Cell::new(0) }
    }

    fn advance(&self, bytes: usize) {
        self.shown.update(|shown| shown + bytes as u64 / self.passes);
        self.events.advanced(bytes as u64 / self.passes);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.events.advanced(self.size.saturating_sub(self.shown.get()));
    }
}

/// Moves the bar by the bytes that pass through it.
pub struct Counted<'a, T>(pub T, pub &'a Share);

impl<T: Read> Read for Counted<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.advance(*count))
    }
}

impl<T: Write> Write for Counted<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| self.1.advance(*count))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
