//! Lazy matching along hash chains, as zlib, GNU gzip and Go before 1.27 do it: the longest match wins, unless a longer one starts a byte later.

use super::Chains;
use crate::compare::{repeated, word};
use crate::deflate::{FARTHEST, LONGEST, Token};

#[derive(Clone, Copy)]
pub struct Settings {
    /// The shortest match, and the number of bytes that are hashed.
    shortest: usize,
    farthest: usize,
    /// After a match of this length, the search a byte later gets a quarter of the tries.
    good: usize,
    /// After one of this length, there is no such search.
    lazy: usize,
    /// One of this length ends a search.
    nice: usize,
    tries: usize,
}

pub const GO_6: Settings = Settings { shortest: 4, farthest: FARTHEST, good: LONGEST, lazy: 16, nice: 128, tries: 128 };
pub const GO_9: Settings = Settings { lazy: LONGEST, nice: LONGEST, tries: 4096, ..GO_6 };
pub const ZLIB_6: Settings = Settings { shortest: 3, farthest: FARTHEST - 262, good: 8, ..GO_6 };
pub const ZLIB_9: Settings = Settings { good: 32, lazy: LONGEST, nice: LONGEST, tries: 4096, ..ZLIB_6 };

/// The shortest match is not worth a greater distance.
const NEAR: usize = 4096;

impl Settings {
    pub fn chains(self, text: &[u8]) -> Chains<'_> {
        Chains::new(text, self.shortest, self.farthest)
    }
}

pub struct Lazy {
    settings: Settings,
    /// The match that made the last prediction a literal, and where it starts.
    ahead: Option<(usize, Token)>,
}

impl Lazy {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ahead: None }
    }

    pub fn start_member(&mut self) {
        self.ahead = None;
    }

    #[inline]
    pub fn predict(&mut self, chains: &mut Chains<'_>, at: usize) -> Token {
        let Settings { shortest, good, lazy, tries, .. } = self.settings;
        let here = match self.ahead.take() {
            Some((start, token)) if start == at => token,
            _ => self.search(chains, at, shortest - 1, tries),
        };
        if !here.is_match() || here.length() >= lazy {
            return here;
        }
        let later_tries = if here.length() < good { tries } else { tries / 4 };
        let later = self.search(chains, at + 1, here.length(), later_tries);
        if !later.is_match() {
            return here;
        }
        self.ahead = Some((at + 1, later));
        Token::LITERAL
    }

    /// The longest match of more than `best` bytes, and of those the nearest. Without one, a literal.
    #[inline]
    fn search(&self, chains: &mut Chains<'_>, at: usize, mut best: usize, tries: usize) -> Token {
        let text = chains.text;
        let limit = LONGEST.min(text.len() - at);
        let mut found = Token::LITERAL;
        if limit <= best.max(3) {
            return found;
        }
        let mut tail = Tail::new(text, at, best);
        for earlier in chains.earlier(at).take(tries) {
            if !tail.agrees(text, earlier) {
                continue;
            }
            let length = repeated(text, earlier, at, limit);
            if length > best && (length > self.settings.shortest || at - earlier <= NEAR) {
                best = length;
                found = Token::repeat(length, at - earlier);
                if length >= self.settings.nice.min(limit) {
                    break;
                }
                tail = Tail::new(text, at, best);
            }
        }
        found
    }
}

/// The bytes that end with the first one beyond the best match. A longer match agrees in them, which rules out most places at once.
struct Tail {
    offset: usize,
    mask: u32,
    bytes: u32,
}

impl Tail {
    #[inline]
    fn new(text: &[u8], at: usize, best: usize) -> Self {
        let offset = best.saturating_sub(3);
        let mask = if best < 3 { 0xff_ffff } else { u32::MAX };
        Self { offset, mask, bytes: word(text, at + offset) }
    }

    #[inline]
    fn agrees(&self, text: &[u8], earlier: usize) -> bool {
        (word(text, earlier + self.offset) ^ self.bytes) & self.mask == 0
    }
}
