//! Lazy matching along hash chains, as Go's gzip, zlib and GNU gzip do it: the longest match wins, unless a longer one starts a byte later.

use super::text::{GO_MULTIPLIER, common, word};
use crate::codes::{FARTHEST, LONGEST, Match};
use std::iter::successors;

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
const RANKS: usize = 128;
const LINKED_AT_ONCE: usize = 4096;

pub struct Lazy<'a> {
    settings: Settings,
    text: &'a [u8],
    member: usize,
    /// By hash, one more than the last place that is linked.
    heads: Vec<u32>,
    /// For each place, how far back the last one with its hash is. Zero if none is in reach.
    links: Vec<u16>,
    /// The match that made the last prediction a literal, and where it starts.
    ahead: Option<(usize, Match)>,
}

impl<'a> Lazy<'a> {
    pub fn new(settings: Settings, text: &'a [u8]) -> Self {
        Self { settings, text, member: 0, heads: vec![0; 1 << 17], links: Vec::new(), ahead: None }
    }

    pub fn start_member(&mut self, at: usize) {
        (self.member, self.ahead) = (at, None);
    }

    #[inline]
    pub fn predict(&mut self, at: usize) -> Option<Match> {
        if self.links.len() < at + 2 {
            self.link_until(at + LINKED_AT_ONCE);
        }
        let Settings { shortest, good, lazy, tries, .. } = self.settings;
        let here = match self.ahead.take() {
            Some((start, found)) if start == at => found,
            _ => self.search(at, shortest - 1, tries)?,
        };
        let length = usize::from(here.length);
        if length < lazy {
            let later = self.search(at + 1, length, if length < good { tries } else { tries / 4 });
            self.ahead = later.map(|found| (at + 1, found));
        }
        self.ahead.is_none().then_some(here)
    }

    pub fn rank(&self, at: usize, found: Match) -> Option<usize> {
        let rank = self.chain(at).take(RANKS).position(|earlier| at - earlier == usize::from(found.distance))?;
        (self.ranked(at, rank) == Some(found)).then_some(rank)
    }

    /// The match with that place of the chain, as long as it can be.
    pub fn ranked(&self, at: usize, rank: usize) -> Option<Match> {
        let earlier = self.chain(at).take(RANKS).nth(rank)?;
        let length = common(self.text, earlier, at, LONGEST.min(self.text.len() - at));
        Some(Match { length: length as u16, distance: (at - earlier) as u16 })
    }

    fn link_until(&mut self, end: usize) {
        let (text, heads, hashes_four) = (self.text, &mut self.heads, self.settings.shortest == 4);
        self.links.extend((self.links.len()..end.min(text.len())).map(|at| {
            let bytes = word(text, at).swap_bytes();
            let hash = match hashes_four {
                true => bytes.wrapping_mul(GO_MULTIPLIER) >> 15,
                false => (((bytes >> 24) << 10) ^ ((bytes >> 16 & 0xff) << 5) ^ (bytes >> 8 & 0xff)) & 0x7fff,
            };
            let head = std::mem::replace(&mut heads[hash as usize], at as u32 + 1) as usize;
            if head > 0 && at + 1 - head <= FARTHEST { (at + 1 - head) as u16 } else { 0 }
        }));
    }

    /// The earlier places with the hash of `at`, the nearest first.
    #[inline]
    fn chain(&self, at: usize) -> impl Iterator<Item = usize> {
        let first = self.member.max(at.saturating_sub(self.settings.farthest));
        let before = move |place: &usize| {
            let link = usize::from(*self.links.get(*place)?);
            (link > 0 && place - link >= first).then(|| place - link)
        };
        successors(before(&at), before)
    }

    /// The longest match of more than `best` bytes, and of those the nearest.
    #[inline]
    fn search(&self, at: usize, mut best: usize, tries: usize) -> Option<Match> {
        let (text, limit, mut found) = (self.text, LONGEST.min(self.text.len() - at), None);
        if limit <= best.max(3) {
            return None;
        }
        // A longer match agrees in the bytes that end with the first beyond `best`, which rules out most places at once.
        let tail = |best: usize| if best < 3 { (0, 0xff_ffff) } else { (best - 3, u32::MAX) };
        let (mut offset, mut mask) = tail(best);
        let mut wanted = word(text, at + offset);
        for earlier in self.chain(at).take(tries) {
            if (word(text, earlier + offset) ^ wanted) & mask != 0 {
                continue;
            }
            let length = common(text, earlier, at, limit);
            if length > best && (length > self.settings.shortest || at - earlier <= NEAR) {
                (best, found) = (length, Some(Match { length: length as u16, distance: (at - earlier) as u16 }));
                if length >= self.settings.nice.min(limit) {
                    break;
                }
                (offset, mask) = tail(best);
                wanted = word(text, at + offset);
            }
        }
        found
    }
}
