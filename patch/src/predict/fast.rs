//! Level 1 of Go before 1.27, which crane writes: one guess for each place, and longer strides through text that has no matches.

use super::GO_MULTIPLIER;
use crate::compare::{repeated, word};
use crate::deflate::window::{FAST_BLOCK, Window};
use crate::deflate::{FARTHEST, LONGEST, Token};

const HASH_BITS: u32 = 14;
/// No match starts this close to the end of a block.
const MARGIN: usize = 15;
/// The stride is the patience divided by this.
const FIRST_PATIENCE: usize = 32;

pub struct Fast<'a> {
    text: &'a [u8],
    member: usize,
    /// By hash, one more than the last place that was looked at.
    seen: Vec<u32>,
    /// The next place to look at.
    cursor: usize,
    block_end: usize,
    patience: usize,
    /// The last match, and where it starts.
    last: Option<(usize, Token)>,
    follows_match: bool,
}

impl<'a> Fast<'a> {
    pub fn new(window: &'a Window) -> Self {
        let mut fast = Self {
            text: &window.text,
            member: 0,
            seen: vec![0; 1 << HASH_BITS],
            cursor: 0,
            block_end: 0,
            patience: 0,
            last: None,
            follows_match: false,
        };
        let first_whole_block = window.dropped.next_multiple_of(FAST_BLOCK as u64) - window.dropped;
        fast.start_block(first_whole_block as usize);
        fast
    }

    pub fn start_member(&mut self, at: usize) {
        self.member = at;
        self.last = None;
        self.start_block(at);
    }

    fn start_block(&mut self, at: usize) {
        self.cursor = at;
        self.block_end = self.text.len().min(at + FAST_BLOCK);
        self.patience = FIRST_PATIENCE;
        self.follows_match = false;
    }

    #[inline]
    pub fn predict(&mut self, at: usize) -> Token {
        while self.cursor <= at {
            self.step();
        }
        match self.last {
            Some((start, token)) if start == at => token,
            _ => Token::LITERAL,
        }
    }

    #[inline]
    fn step(&mut self) {
        let at = self.cursor;
        let stride = self.patience / FIRST_PATIENCE;
        if at + stride + MARGIN > self.block_end {
            self.start_block(self.block_end);
            return;
        }
        let follows_match = std::mem::take(&mut self.follows_match);
        if follows_match {
            self.remember(at - 1);
        }
        let earlier = self.earlier_with_same_word(at);
        self.remember(at);
        if let Some(earlier) = earlier {
            let length = repeated(self.text, earlier, at, LONGEST.min(self.block_end - at));
            self.last = Some((at, Token::repeat(length, at - earlier)));
            self.cursor = at + length;
            self.patience = FIRST_PATIENCE;
            self.follows_match = true;
        } else if follows_match {
            self.cursor += 1;
        } else {
            self.cursor += stride;
            self.patience += stride;
        }
    }

    #[inline]
    fn earlier_with_same_word(&self, at: usize) -> Option<usize> {
        let earlier = self.seen[self.slot(at)].checked_sub(1)? as usize;
        let in_reach = self.member.max(at.saturating_sub(FARTHEST))..at;
        if in_reach.contains(&earlier) && word(self.text, earlier) == word(self.text, at) {
            Some(earlier)
        } else {
            None
        }
    }

    #[inline]
    fn slot(&self, at: usize) -> usize {
        (word(self.text, at).wrapping_mul(GO_MULTIPLIER) >> (32 - HASH_BITS)) as usize
    }

    #[inline]
    fn remember(&mut self, at: usize) {
        let slot = self.slot(at);
        self.seen[slot] = at as u32 + 1;
    }
}
