//! A layer's text, one segment at a time.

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

    /// The window of the next segment, with only its history so far. `member` is where the last member to start in this one did so.
    pub fn next(&self, member: Option<usize>) -> Self {
        let kept_from = self.text.len().saturating_sub(HISTORY_BYTES).max(member.unwrap_or(0));
        let dropped = match member {
            Some(member) => (kept_from - member) as u64,
            None => self.dropped + kept_from as u64,
        };
        let history = self.text[kept_from..].to_vec();
        Self { start: history.len(), text: history, dropped }
    }
}
