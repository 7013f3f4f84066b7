//! Guesses which token a compressor chose at each place of a text.
//!
//! A wrong guess only makes a patch larger. But a patch is written against these very guesses, so they can never change:
//! another compressor gets a predictor of its own, in a later format.

mod fast;
mod lazy;
mod text;

use crate::codes::Match;
use crate::window::Window;
use fast::Fast;
use lazy::{GO_6, GO_9, Lazy, ZLIB_6, ZLIB_9};

pub enum Predictor<'a> {
    Fast(Fast<'a>),
    Lazy(Lazy<'a>),
}

impl<'a> Predictor<'a> {
    /// By its number in a patch. The quicker ones come first.
    pub fn new(number: usize, window: &'a Window) -> Option<Self> {
        match number.checked_sub(1) {
            None => Some(Self::Fast(Fast::new(window))),
            Some(other) => Some(Self::Lazy(Lazy::new(*[GO_6, ZLIB_6, GO_9, ZLIB_9].get(other)?, &window.text))),
        }
    }

    /// It is asked once for each token, in order. `None` is a literal.
    #[inline]
    pub fn predict(&mut self, at: usize) -> Option<Match> {
        match self {
            Self::Fast(own) => own.predict(at),
            Self::Lazy(own) => own.predict(at),
        }
    }

    pub fn start_member(&mut self, at: usize) {
        match self {
            Self::Fast(own) => own.start_member(at),
            Self::Lazy(own) => own.start_member(at),
        }
    }

    /// A small number for a match that was not predicted, from which [`Self::ranked`] finds it again.
    pub fn rank(&self, at: usize, found: Match) -> Option<usize> {
        let Self::Lazy(own) = self else { return None };
        own.rank(at, found)
    }

    pub fn ranked(&self, at: usize, rank: usize) -> Option<Match> {
        let Self::Lazy(own) = self else { return None };
        own.ranked(at, rank)
    }
}
