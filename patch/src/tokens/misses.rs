//! Codes a token that is neither the hint nor the guess.
//!
//! The text is known, so a match is one of the few earlier places that repeat it, and is nearly always as long as it can be.

use super::coder::{Coder, NumberOdds, Odds};
use super::hints::{Hint, KINDS, Kind};
use super::{SHAPES, shape};
use crate::compare::repeated;
use crate::deflate::{FARTHEST, SHORTEST, Token};
use crate::predict::Chains;
use crate::require;
use std::io;

/// So many places of a hash chain are offered, before the distance is written out.
const OFFERS: usize = 64;
/// Offers are told apart by the logarithm of their rank.
const RANKS: usize = 5;
/// An offer is shorter than an earlier one, as long, or longer.
const STANDINGS: usize = 3;
const MARKS: usize = 2 * FARTHEST;
const INVALID: &str = "a match is invalid";

pub struct Miss {
    pub at: usize,
    /// The token has so many bytes at most.
    pub limit: usize,
    pub hint: Hint,
    pub guess: Token,
}

impl Miss {
    pub fn rules_out_as_hint(&self, token: Token) -> bool {
        self.hint.kind != Kind::None && token == self.hint.token
    }

    fn rules_out(&self, token: Token) -> bool {
        self.rules_out_as_hint(token) || token == self.guess
    }

    /// The longest match with that distance. It may be too short to be one.
    fn longest(&self, text: &[u8], distance: usize) -> Token {
        Token::repeat(repeated(text, self.at - distance, self.at, self.limit), distance)
    }
}

pub struct Misses {
    /// For each recent place at which a token starts, the higher bits of that place. Quick compressors remember few other places.
    token_starts: Box<[u8; MARKS]>,
    previous: Token,
    previous_distance: usize,
    is_match: [[[Odds; 2]; SHAPES]; KINDS],
    is_previous_distance: [[Odds; 2]; SHAPES],
    is_offer: [[[[[Odds; 2]; 2]; SHAPES]; STANDINGS]; RANKS],
    is_ruled_out_offer: [Odds; SHAPES],
    is_longest: [Odds; SHAPES],
    distance: NumberOdds,
    shortfall: NumberOdds,
}

impl Misses {
    pub fn new() -> Self {
        Self {
            token_starts: Box::new([u8::MAX; _]),
            previous: Token::LITERAL,
            previous_distance: 0,
            is_match: [[[Odds::EVEN; _]; _]; _],
            is_previous_distance: [[Odds::EVEN; _]; _],
            is_offer: [[[[[Odds::EVEN; _]; _]; _]; _]; _],
            is_ruled_out_offer: [Odds::EVEN; _],
            is_longest: [Odds::EVEN; _],
            distance: NumberOdds::EVEN,
            shortfall: NumberOdds::EVEN,
        }
    }

    /// It is told every token.
    #[inline]
    pub fn note(&mut self, at: usize, token: Token) {
        self.token_starts[at % MARKS] = (at / MARKS) as u8;
        self.previous = token;
        if token.is_match() {
            self.previous_distance = token.distance();
        }
    }

    pub fn follows_match(&self) -> bool {
        self.previous.is_match()
    }

    pub fn code(
        &mut self,
        coder: &mut impl Coder,
        chains: &mut Chains<'_>,
        miss: &Miss,
        actual: Token,
    ) -> io::Result<Token> {
        if !miss.rules_out(Token::LITERAL) {
            let follows_match = usize::from(self.follows_match());
            let odds = &mut self.is_match[miss.hint.kind as usize][shape(miss.guess)][follows_match];
            if !coder.ask(odds, actual.is_match()) {
                return Ok(Token::LITERAL);
            }
        }
        let longest = self.code_distance(coder, chains, miss, actual.distance())?;
        if !miss.rules_out(longest) && coder.ask(&mut self.is_longest[shape(longest)], actual == longest) {
            return Ok(longest);
        }
        let shortfall = self.shortfall.code(coder, longest.length().saturating_sub(actual.length()));
        require(shortfall + SHORTEST <= longest.length(), INVALID)?;
        Ok(Token::repeat(longest.length() - shortfall, longest.distance()))
    }

    /// Gives the longest match with that distance.
    fn code_distance(
        &mut self,
        coder: &mut impl Coder,
        chains: &mut Chains<'_>,
        miss: &Miss,
        actual: usize,
    ) -> io::Result<Token> {
        let text = chains.text;
        if self.previous_distance > 0 {
            let offer = miss.longest(text, self.previous_distance);
            let odds = &mut self.is_previous_distance[shape(offer)][usize::from(miss.rules_out(offer))];
            if offer.length() >= SHORTEST && coder.ask(odds, actual == offer.distance()) {
                return Ok(offer);
            }
        }

        let mut rank: usize = 0;
        let mut best_length = 0;
        for earlier in chains.earlier(miss.at).take(OFFERS) {
            let offer = miss.longest(text, miss.at - earlier);
            if offer.length() < SHORTEST || offer.distance() == self.previous_distance {
                continue;
            }
            let odds = if miss.rules_out(offer) {
                &mut self.is_ruled_out_offer[shape(offer)]
            } else {
                let standing = usize::from(offer.length >= best_length) + usize::from(offer.length > best_length);
                let starts_token = self.token_starts[earlier % MARKS] == (earlier / MARKS) as u8;
                let odds = &mut self.is_offer[((rank + 1).ilog2() as usize).min(RANKS - 1)][standing][shape(offer)];
                &mut odds[usize::from(starts_token)][usize::from(offer.length >= miss.guess.length)]
            };
            if coder.ask(odds, actual == offer.distance()) {
                return Ok(offer);
            }
            rank += 1;
            best_length = best_length.max(offer.length);
        }

        let distance = self.distance.code(coder, actual);
        require(distance <= miss.at.min(FARTHEST), INVALID)?;
        let longest = miss.longest(text, distance);
        require(longest.length() >= SHORTEST, INVALID)?;
        Ok(longest)
    }
}
