//! Codes the tokens of a segment, as answers to questions: is it the hint, is it the predictor's guess, and if neither, what is it?
//!
//! Each question has its own odds for each situation, so the patch learns whom to believe. Every number here is part of the format.

mod coder;
mod hints;
mod misses;

use crate::base::Base;
use crate::deflate::codes::Codes;
use crate::deflate::{LONGEST, SHORTEST, Token};
use crate::predict::Predictor;
use crate::text::Stretch;
use coder::{Coder, Odds};
pub use coder::{Decoder, Encoder};
use hints::{Hint, Hints, KINDS, Kind};
use misses::{Miss, Misses};
use std::io;

/// The coded tokens of a segment never take more.
pub const TOKEN_BYTES: usize = 16 << 20;
/// After a hint has been wrong, the predictor is asked beside it for so many tokens. Asking it always would take most of the time.
const DOUBT: u32 = 16;
/// Runs of right answers are told apart by the logarithm of their length.
const STREAKS: usize = 16;
/// A literal, and matches by their length.
const SHAPES: usize = 6;
/// The predictor was not asked, it agrees with the hint, or it has a literal, a shorter match, one as long, or a longer one.
const OPINIONS: usize = 6;
/// Whether each of the last two guesses that decided anything was right.
const RECORDS: usize = 4;

pub struct Model<'a, C> {
    coder: C,
    hints: Hints<'a>,
    predictor: Predictor<'a>,
    misses: Misses,
    /// How many hints in a row have been right.
    streak: u32,
    /// A bit for each of the predictor's guesses, the last one lowest. One means that it was right.
    guesses: usize,
    is_hint: [[[[Odds; STREAKS]; 2]; OPINIONS]; KINDS],
    is_guess: [[[[Odds; RECORDS]; 2]; SHAPES]; KINDS],
}

impl<'a, C: Coder> Model<'a, C> {
    pub fn new(coder: C, predictor: Predictor<'a>, stretches: &'a [Stretch], bases: &'a [&'a Base]) -> Self {
        Self {
            coder,
            hints: Hints::new(predictor.chains.text, stretches, bases),
            predictor,
            misses: Misses::new(),
            streak: 0,
            guesses: 0,
            is_hint: [[[[Odds::EVEN; _]; _]; _]; _],
            is_guess: [[[[Odds::EVEN; _]; _]; _]; _],
        }
    }

    pub fn into_coder(self) -> C {
        self.coder
    }

    pub fn start_member(&mut self, at: usize) {
        self.predictor.start_member(at);
    }

    /// Codes the token at `at`, of a block that has `codes` and ends at `end`. A decoder ignores `actual`, and gives the token.
    #[inline]
    pub fn code(&mut self, at: usize, end: usize, codes: &Codes, actual: Token) -> io::Result<Token> {
        let limit = LONGEST.min(end - at);
        let hint = self.hints.at(at, limit);
        let mut guess = None;
        if self.is_in_doubt(hint) {
            guess = Some(self.guess(at, limit, codes));
        }
        let token = if hint.kind != Kind::None && self.code_is_hint(hint, guess, actual) {
            hint.token
        } else {
            let guess = guess.unwrap_or_else(|| self.guess(at, limit, codes));
            self.code_other(&Miss { at, limit, hint, guess }, actual)?
        };
        self.misses.note(at, token);
        Ok(token)
    }

    #[inline]
    fn is_in_doubt(&self, hint: Hint) -> bool {
        let is_intact = matches!(hint.kind, Kind::Literal | Kind::Same);
        self.streak < DOUBT || hint.is_near_change || !is_intact || self.predictor.reads_all_text()
    }

    #[inline]
    fn guess(&mut self, at: usize, limit: usize, codes: &Codes) -> Token {
        let guess = self.predictor.predict(at);
        if limit < SHORTEST {
            return Token::LITERAL;
        }
        codes.or_literal(Token::repeat(guess.length().min(limit), guess.distance()))
    }

    #[inline]
    fn code_is_hint(&mut self, hint: Hint, guess: Option<Token>, actual: Token) -> bool {
        let streak = (self.streak + 1).ilog2() as usize;
        let odds = &mut self.is_hint[hint.kind as usize][opinion(hint.token, guess)];
        let odds = &mut odds[usize::from(hint.is_near_change)][streak % STREAKS];
        let is_right = self.coder.ask(odds, actual == hint.token);
        self.streak = if is_right { (self.streak + 1).min(1 << (STREAKS - 1)) } else { 0 };
        is_right
    }

    fn code_other(&mut self, miss: &Miss, actual: Token) -> io::Result<Token> {
        if !miss.rules_out_as_hint(miss.guess) {
            let odds = &mut self.is_guess[miss.hint.kind as usize][shape(miss.guess)];
            let odds = &mut odds[usize::from(self.misses.follows_match())][self.guesses % RECORDS];
            let is_right = self.coder.ask(odds, actual == miss.guess);
            self.guesses = self.guesses << 1 | usize::from(is_right);
            if is_right {
                return Ok(miss.guess);
            }
        }
        self.misses.code(&mut self.coder, &mut self.predictor.chains, miss, actual)
    }
}

#[inline]
fn opinion(hint: Token, guess: Option<Token>) -> usize {
    match guess {
        None => 0,
        Some(guess) if guess == hint => 1,
        Some(Token::LITERAL) => 2,
        Some(guess) if guess.length < hint.length => 3,
        Some(guess) if guess.length == hint.length => 4,
        Some(_) => 5,
    }
}

#[inline]
fn shape(token: Token) -> usize {
    match token.length {
        0..=2 => 0,
        3..=4 => 1,
        5..=6 => 2,
        7..=11 => 3,
        12..=31 => 4,
        _ => 5,
    }
}
