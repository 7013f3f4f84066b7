//! Go's level 1, which crane writes: one guess for each place, and longer strides through text that has no matches.

use super::text::{GO_MULTIPLIER, common, word};
use crate::codes::{FARTHEST, LONGEST, Match};
use crate::window::{FAST_BLOCK, Window};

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
    last: Option<(usize, Match)>,
    follows_match: bool,
}

impl<'a> Fast<'a> {
    pub fn new(window: &'a Window) -> Self {
        let (text, seen) = (&window.text[..], vec![0; 1 << HASH_BITS]);
        let mut own =
            Self { text, member: 0, seen, cursor: 0, block_end: 0, patience: 0, last: None, follows_match: false };
        own.start_block((window.dropped.next_multiple_of(FAST_BLOCK as u64) - window.dropped) as usize);
        own
    }

    pub fn start_member(&mut self, at: usize) {
        (self.member, self.last) = (at, None);
        self.start_block(at);
    }

    fn start_block(&mut self, at: usize) {
        (self.cursor, self.block_end) = (at, self.text.len().min(at + FAST_BLOCK));
        (self.patience, self.follows_match) = (FIRST_PATIENCE, false);
    }

    #[inline]
    pub fn predict(&mut self, at: usize) -> Option<Match> {
        while self.cursor <= at {
            self.step();
        }
        self.last.filter(|(start, _)| *start == at).map(|(_, found)| found)
    }

    #[inline]
    fn step(&mut self) {
        let (at, stride) = (self.cursor, self.patience / FIRST_PATIENCE);
        if at + stride + MARGIN > self.block_end {
            return self.start_block(self.block_end);
        }
        let follows_match = std::mem::take(&mut self.follows_match);
        if follows_match {
            self.remember(at - 1);
        }
        let fits = |earlier: &usize| {
            (self.member.max(at.saturating_sub(FARTHEST))..at).contains(earlier)
                && word(self.text, *earlier) == word(self.text, at)
        };
        let earlier = self.seen[self.slot(at)].checked_sub(1).map(|own| own as usize).filter(fits);
        self.remember(at);
        match earlier {
            Some(earlier) => {
                let length = common(self.text, earlier, at, LONGEST.min(self.block_end - at));
                self.last = Some((at, Match { length: length as u16, distance: (at - earlier) as u16 }));
                (self.cursor, self.patience, self.follows_match) = (at + length, FIRST_PATIENCE, true);
            }
            None if follows_match => self.cursor += 1,
            None => (self.cursor, self.patience) = (at + stride, self.patience + stride),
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
