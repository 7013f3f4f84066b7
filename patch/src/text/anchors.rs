//! Finds old text that new text has too, however far it has moved.
//!
//! A rolling hash marks some places as anchors. Text that two layers share has the same anchors in both.

use rayon::prelude::*;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The hash at a place is that of so many bytes before it.
pub const HASHED_BYTES: usize = 16;
/// One place in 2⁵ at most is an anchor.
pub const LEAST_RARITY: u32 = 5;
/// The more text there is, the rarer the anchors, so that memory does not grow with it.
const MOST_ANCHORS: usize = 1 << 20;
const INDEXED_AT_ONCE: usize = 1 << 20;
/// An entry has the anchor's place, and below that so many bits that tell it from others in its slot.
const CHECK_BITS: u32 = 24;
const EMPTY: u64 = u64::MAX;

/// Arbitrary numbers, one for each byte.
const SCATTER: [u64; 256] = {
    let mut numbers = [0; 256];
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut byte = 0;
    while byte < numbers.len() {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        numbers[byte] = state;
        byte += 1;
    }
    numbers
};

#[derive(Clone, Copy)]
pub struct Anchor {
    /// Where its bytes end.
    pub end: usize,
    pub hash: u64,
}

/// Whether an anchor is still one where only one place in 2 to the power of `rarity` is.
#[inline]
pub fn is_rare(hash: u64, rarity: u32) -> bool {
    hash <= u64::MAX >> rarity
}

/// The anchors of a text, from some place on.
pub struct Anchors<'a> {
    text: &'a [u8],
    rarity: u32,
    start: usize,
    at: usize,
    hash: u64,
}

impl<'a> Anchors<'a> {
    pub fn new(text: &'a [u8], start: usize, rarity: u32) -> Self {
        Self { text, rarity, start, at: start, hash: 0 }
    }
}

impl Iterator for Anchors<'_> {
    type Item = Anchor;

    #[inline]
    fn next(&mut self) -> Option<Anchor> {
        let mut hash = self.hash;
        for (offset, byte) in self.text[self.at..].iter().enumerate() {
            let previous = hash;
            hash = (hash << (64 / HASHED_BYTES)).wrapping_add(SCATTER[usize::from(*byte)]);
            let end = self.at + offset + 1;
            // A long run of one byte has the same hash all along.
            if is_rare(hash, self.rarity) && hash != previous && end >= self.start + HASHED_BYTES {
                self.at = end;
                self.hash = hash;
                return Some(Anchor { end, hash });
            }
        }
        self.at = self.text.len();
        None
    }
}

/// Where a text has its anchors. Of those that share a slot, it knows the first, in whatever order the cores get to them.
pub struct Index {
    pub rarity: u32,
    slots: Vec<AtomicU64>,
}

impl Index {
    pub fn of(text: &[u8]) -> Self {
        let rarity = text.len().div_ceil(MOST_ANCHORS).next_power_of_two().ilog2().max(LEAST_RARITY);
        let slot_count = 2 * (text.len() >> rarity) + 1024;
        let index = Self { rarity, slots: (0..slot_count).map(|_| AtomicU64::new(EMPTY)).collect() };
        (0..text.len()).into_par_iter().step_by(INDEXED_AT_ONCE).for_each(|start| {
            let end = text.len().min(start + INDEXED_AT_ONCE + HASHED_BYTES);
            // Apart from the hashing, the reads of many slots wait for memory together.
            let anchors: Vec<Anchor> = Anchors::new(&text[..end], start, rarity).collect();
            for anchor in anchors {
                let (slot, check) = index.slot(anchor.hash);
                let entry = (anchor.end as u64) << CHECK_BITS | check;
                if entry < slot.load(Relaxed) {
                    slot.fetch_min(entry, Relaxed);
                }
            }
        });
        index
    }

    /// Where an anchor with that hash probably ends.
    #[inline]
    pub fn find(&self, hash: u64) -> Option<usize> {
        if !is_rare(hash, self.rarity) {
            return None;
        }
        let (slot, check) = self.slot(hash);
        let entry = slot.load(Relaxed);
        if entry == EMPTY || entry % (1 << CHECK_BITS) != check {
            return None;
        }
        Some((entry >> CHECK_BITS) as usize)
    }

    #[inline]
    fn slot(&self, hash: u64) -> (&AtomicU64, u64) {
        // The low bits of the rolling hash come from the last bytes alone, and its high bits are zero.
        let mixed = (hash ^ hash >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = ((mixed >> 32) * self.slots.len() as u64) >> 32;
        (&self.slots[slot as usize], (mixed >> 8) % (1 << CHECK_BITS))
    }
}
