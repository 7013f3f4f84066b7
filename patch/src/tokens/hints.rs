//! Hints: the token that the old layer has at the same place of the same text.

use crate::base::{Base, OldMatch};
use crate::compare::{common_start, repeated};
use crate::deflate::{FARTHEST, LONGEST, SHORTEST, Token};
use crate::text::Stretch;

/// The text that a match repeats is looked for in so many stretches before its own.
const STRETCHES_BACK: usize = 16;
/// A change that follows a token this closely may have changed the token too.
const LOOKAHEAD: usize = 8;

/// How well the old token fits the new text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Literal,
    /// A match that repeats as much as it did.
    Same,
    /// A match that now repeats more, or less.
    Resized,
    /// The rest of a match that started earlier.
    Rest,
    /// A match that no longer repeats anything. The hint is a literal.
    Broken,
    /// The text is fresh. The hint is a literal.
    None,
}

pub const KINDS: usize = 6;

#[derive(Clone, Copy)]
pub struct Hint {
    pub token: Token,
    pub kind: Kind,
    /// Whether the old and the new text differ in the token, or just after it.
    pub is_near_change: bool,
}

pub struct Hints<'a> {
    text: &'a [u8],
    stretches: &'a [Stretch],
    bases: &'a [&'a Base],
    /// How many stretches have been entered. `stretch` is the last of them.
    entered: usize,
    stretch: Stretch,
    old_text: &'a [u8],
    /// The old matches that are not passed yet.
    old_matches: &'a [[u8; 8]],
    /// The next place at which the texts differ, or the end of the stretch.
    next_change: usize,
}

impl<'a> Hints<'a> {
    /// Each stretch lies within its base.
    pub fn new(text: &'a [u8], stretches: &'a [Stretch], bases: &'a [&'a Base]) -> Self {
        let stretch = Stretch { start: 0, length: 0, base: 0, old_start: 0 };
        Self { text, stretches, bases, entered: 0, stretch, old_text: &[], old_matches: &[], next_change: 0 }
    }

    /// For the token at `at`, which has `limit` bytes at most. It is asked for places in order.
    #[inline]
    pub fn at(&mut self, at: usize, limit: usize) -> Hint {
        if at >= self.next_change && !self.find_next_change(at) {
            return Hint { token: Token::LITERAL, kind: Kind::None, is_near_change: true };
        }
        let (token, kind) = match self.old_match_over(self.stretch.old_place(at)) {
            Some(old) => self.carry_over(old, at, limit),
            None => (Token::LITERAL, Kind::Literal),
        };
        Hint { token, kind, is_near_change: at + token.length() + LOOKAHEAD > self.next_change }
    }

    /// Gives whether `at` is in a stretch.
    fn find_next_change(&mut self, at: usize) -> bool {
        while at >= self.stretch.end() {
            match self.stretches.get(self.entered) {
                Some(next) if next.start <= at => self.enter(*next),
                _ => return false,
            }
        }
        let old = &self.old_text[self.stretch.old_place(at)..];
        self.next_change = at + common_start(old, &self.text[at..self.stretch.end()]);
        true
    }

    fn enter(&mut self, stretch: Stretch) {
        let base = self.bases[stretch.base];
        self.entered += 1;
        self.stretch = stretch;
        self.old_text = base.text();
        self.old_matches = base.matches_from(stretch.old_start);
    }

    #[inline]
    fn old_match_over(&mut self, old_place: usize) -> Option<OldMatch> {
        while let Some((record, rest)) = self.old_matches.split_first() {
            let old = OldMatch(*record);
            if old.start() > old_place {
                return None;
            }
            if old.end() > old_place {
                return Some(old);
            }
            self.old_matches = rest;
        }
        None
    }

    #[inline]
    fn carry_over(&self, old: OldMatch, at: usize, limit: usize) -> (Token, Kind) {
        let old_place = self.stretch.old_place(at);
        let old_length = old.end() - old_place;
        let distance = self.new_distance(at, old.distance());
        if distance > at {
            return (Token::LITERAL, Kind::Broken);
        }
        let mut length = repeated(self.text, at - distance, at, limit);
        if length > old_length && self.was_cut(old) {
            length = old_length;
        }
        if length < SHORTEST {
            return (Token::LITERAL, Kind::Broken);
        }
        let kind = if old.start() < old_place {
            Kind::Rest
        } else if length == old_length {
            Kind::Same
        } else {
            Kind::Resized
        };
        (Token::repeat(length, distance), kind)
    }

    /// Whether the compressor ended the match before the old text did.
    fn was_cut(&self, old: OldMatch) -> bool {
        old.end() - old.start() < LONGEST
            && self.old_text.get(old.end()) == self.old_text.get(old.end() - old.distance())
    }

    /// How far back the new text has what the old match has repeated. Text in between may have grown or shrunk.
    #[inline]
    fn new_distance(&self, at: usize, old_distance: usize) -> usize {
        if old_distance <= at - self.stretch.start {
            return old_distance;
        }
        let old_source = self.stretch.old_place(at).wrapping_sub(old_distance);
        for earlier in self.stretches[..self.entered - 1].iter().rev().take(STRETCHES_BACK) {
            if earlier.base == self.stretch.base && (earlier.old_start..earlier.old_end()).contains(&old_source) {
                let distance = at - (earlier.start + old_source - earlier.old_start);
                if distance <= FARTHEST {
                    return distance;
                }
            }
        }
        old_distance
    }
}
