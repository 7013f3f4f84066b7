//! Guesses which token a compressor chose at each place of a text.
//!
//! A wrong guess only makes a patch larger. But a patch is written against these very guesses, so they can never change.

mod chains;
mod fast;
mod lazy;

use crate::deflate::Token;
use crate::deflate::window::Window;
use crate::invalid;
pub use chains::Chains;
use fast::Fast;
use lazy::{GO_6, GO_9, Lazy, Settings, ZLIB_6, ZLIB_9};
use std::io;

/// Go's compressors hash four bytes by multiplying with this.
const GO_MULTIPLIER: u32 = 0x1e35_a7bd;
/// In the order of their numbers in a patch, from 1. Number 0 is Go's level 1. The quicker ones come first.
const LAZY: [Settings; 4] = [GO_6, ZLIB_6, GO_9, ZLIB_9];
pub const PREDICTORS: usize = 1 + LAZY.len();

enum Method<'a> {
    Fast(Fast<'a>),
    Lazy(Lazy),
}

pub struct Predictor<'a> {
    method: Method<'a>,
    /// They also give the matches that a compressor may have chosen instead.
    pub chains: Chains<'a>,
}

impl<'a> Predictor<'a> {
    /// By its number in a patch.
    pub fn new(number: usize, window: &'a Window) -> io::Result<Self> {
        if number == 0 {
            return Ok(Self { method: Method::Fast(Fast::new(window)), chains: GO_6.chains(&window.text) });
        }
        let settings = *LAZY.get(number - 1).ok_or_else(|| invalid("it names an unknown predictor"))?;
        Ok(Self { method: Method::Lazy(Lazy::new(settings)), chains: settings.chains(&window.text) })
    }

    /// It is asked for the starts of tokens, in order, and need not be asked for each.
    #[inline]
    pub fn predict(&mut self, at: usize) -> Token {
        match &mut self.method {
            Method::Fast(fast) => fast.predict(at),
            Method::Lazy(lazy) => lazy.predict(&mut self.chains, at),
        }
    }

    pub fn start_member(&mut self, at: usize) {
        self.chains.start_member(at);
        match &mut self.method {
            Method::Fast(fast) => fast.start_member(at),
            Method::Lazy(lazy) => lazy.start_member(),
        }
    }

    /// Whether it goes through all the text, so that no time is saved by asking it less often.
    pub fn reads_all_text(&self) -> bool {
        matches!(self.method, Method::Fast(_))
    }
}
