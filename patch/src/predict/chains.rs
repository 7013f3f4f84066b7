//! Hash chains: for a place of a text, the earlier places that may start with the same bytes.

use super::GO_MULTIPLIER;
use crate::compare::word;
use crate::deflate::FARTHEST;

const LINKED_AT_ONCE: usize = 1024;
/// Enough for the places in reach, and for those that are linked ahead.
const LINKS: usize = 2 * FARTHEST;
const HEADS: usize = 1 << 17;

pub struct Chains<'a> {
    pub text: &'a [u8],
    /// Go hashes four bytes, and zlib three.
    hashed_bytes: usize,
    farthest: usize,
    member: usize,
    /// By hash, one more than the last place that is linked.
    heads: Box<[u32; HEADS]>,
    /// For each recent place, how far back the last one with its hash is. Zero if none is in reach.
    links: Box<[u16; LINKS]>,
    /// The first place that is not linked yet.
    linked: usize,
}

impl<'a> Chains<'a> {
    pub fn new(text: &'a [u8], hashed_bytes: usize, farthest: usize) -> Self {
        let heads = Box::new([0; HEADS]);
        let links = Box::new([0; LINKS]);
        Self { text, hashed_bytes, farthest, member: 0, heads, links, linked: 0 }
    }

    pub fn start_member(&mut self, at: usize) {
        self.member = at;
    }

    /// The earlier places with the hash of `at`, the nearest first. `at` is in the text, and at most one before any that was asked for.
    #[inline]
    pub fn earlier(&mut self, at: usize) -> Chain<'_> {
        if self.linked <= at {
            self.link_around(at);
        }
        Chain { links: &self.links, place: at, first: self.member.max(at.saturating_sub(self.farthest)) }
    }

    /// Text that is out of reach is passed over, so that long unchanged files cost no time.
    fn link_around(&mut self, at: usize) {
        let start = self.linked.max(at.saturating_sub(FARTHEST + 1));
        self.linked = self.text.len().min(at + LINKED_AT_ONCE);
        if self.hashed_bytes == 4 {
            self.link_from(start, go_hash);
        } else {
            self.link_from(start, zlib_hash);
        }
    }

    fn link_from(&mut self, start: usize, hash: impl Fn(u32) -> u32) {
        for at in start..self.linked {
            let slot = hash(word(self.text, at).swap_bytes()) as usize % HEADS;
            let head = std::mem::replace(&mut self.heads[slot], at as u32 + 1) as usize;
            let distance = at + 1 - head;
            let is_in_reach = (head > 0) & (distance <= FARTHEST);
            self.links[at % LINKS] = std::hint::select_unpredictable(is_in_reach, distance as u16, 0);
        }
    }
}

fn go_hash(bytes: u32) -> u32 {
    bytes.wrapping_mul(GO_MULTIPLIER) >> 15
}

fn zlib_hash(bytes: u32) -> u32 {
    let [first, second, third, _] = bytes.to_be_bytes().map(u32::from);
    (first << 10 ^ second << 5 ^ third) & 0x7fff
}

pub struct Chain<'a> {
    links: &'a [u16; LINKS],
    place: usize,
    first: usize,
}

impl Iterator for Chain<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let link = usize::from(self.links[self.place % LINKS]);
        if link == 0 || self.place < self.first + link {
            return None;
        }
        self.place -= link;
        Some(self.place)
    }
}
