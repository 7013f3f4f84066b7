//! A layer's text, one segment at a time.

/// A segment ends with the token that reaches this size.
pub const SEGMENT_BYTES: usize = 8 << 20;
/// Go's fastest level works in blocks of this size, and its predictor needs a whole one to get into step.
pub const FAST_BLOCK: usize = 65_535;
const HISTORY_BYTES: usize = 2 * FAST_BLOCK;

#[derive(Default)]
pub struct Window {
    /// The end of what the current gzip member had in earlier segments, and then the segment.
    pub text: Vec<u8>,
    /// Where the segment starts.
    pub start: usize,
    /// How much of that member lies before `text`.
    pub dropped: u64,
}

impl Window {
    pub fn segment(&self) -> &[u8] {
        &self.text[self.start..]
    }

    /// Makes room for the next segment. `member` is where the last member to start in this one did so.
    pub fn slide(&mut self, member: Option<usize>) {
        let from = self.text.len().saturating_sub(HISTORY_BYTES).max(member.unwrap_or(0));
        self.dropped = member.map_or(self.dropped + from as u64, |member| (from - member) as u64);
        self.text.drain(..from);
        self.start = self.text.len();
    }
}
