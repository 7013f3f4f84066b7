//! Finds the pages of old text that new text resembles, however far it has moved.
//!
//! A rolling hash over 32 bytes marks some places as anchors. Text that two layers share has the same anchors in both.

use crate::Text;
use crate::container::{PAGE_BYTES, PREFIX_PAGES, Pages};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read, SeekFrom};

/// The more old text there is, the rarer the anchors, so that memory does not grow with it.
const ANCHORS: u64 = 1 << 20;
/// One place in 2⁶ at most.
const LEAST_RARITY: u32 = 6;
/// An old layer is worth depending on if it has one in so many of the new anchors.
const LEAST_SHARE: usize = 25;

/// Arbitrary numbers, one for each byte.
const SCATTER: [u64; 256] = {
    let (mut all, mut state, mut byte) = ([0; 256], 0x9e37_79b9_7f4a_7c15_u64, 0);
    while byte < all.len() {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        all[byte] = state;
        byte += 1;
    }
    all
};

/// Which old text, and which page of it.
type Page = (u32, u32);

pub struct Index {
    rarity: u32,
    /// Of several pages with one anchor, the first.
    pages: HashMap<u64, Page>,
}

impl Index {
    pub fn of(bases: &mut [&mut dyn Text]) -> io::Result<Self> {
        let total: u64 = bases.iter_mut().map(|base| base.seek(SeekFrom::End(0))).sum::<io::Result<_>>()?;
        let rarity = (total / ANCHORS).next_power_of_two().ilog2().max(LEAST_RARITY);
        let mut pages = HashMap::new();
        for (number, base) in (0..).zip(bases) {
            base.rewind()?;
            each_page(base, |page, text| {
                // Some text has far more anchors than its share.
                for anchor in anchors(text, rarity).take(8 * (PAGE_BYTES >> rarity).max(1)) {
                    if pages.len() < 3 * ANCHORS as usize {
                        pages.entry(anchor).or_insert((number, page));
                    }
                }
            })?;
        }
        Ok(Self { rarity, pages })
    }

    /// Those with most of the anchors of `text` and, where there is room, their neighbours, which have what was changed.
    pub fn pages_for(&self, text: &[u8]) -> Vec<Pages> {
        let mut hits = BTreeMap::<Page, usize>::new();
        for page in anchors(text, self.rarity).filter_map(|anchor| self.pages.get(&anchor)) {
            *hits.entry(*page).or_default() += 1;
        }
        let mut best = Vec::from_iter(hits.keys().copied());
        best.sort_by_key(|page| Reverse(hits[page]));
        let neighbours = best.iter().flat_map(|&(base, page)| [(base, page.saturating_sub(1)), (base, page + 1)]);
        let mut chosen = BTreeSet::new();
        for page in best.iter().copied().chain(neighbours) {
            if chosen.len() < PREFIX_PAGES {
                chosen.insert(page);
            }
        }
        let chosen = Vec::from_iter(chosen);
        let runs = chosen.chunk_by(|one, next| (one.0, one.1 + 1) == *next);
        runs.map(|run| Pages { base: run[0].0 as usize, first: run[0].1 as usize, count: run.len() }).collect()
    }
}

/// For each of `bases`, whether a patch for `text` would draw on it. What several of them have counts for the first.
pub fn resembling(text: &mut dyn Read, bases: &mut [&mut dyn Text]) -> io::Result<Vec<bool>> {
    let (mut hits, mut all, index) = (vec![0; bases.len()], 0, Index::of(bases)?);
    each_page(text, |_, text| {
        for anchor in anchors(text, index.rarity) {
            all += 1;
            index.pages.get(&anchor).into_iter().for_each(|(base, _)| hits[*base as usize] += 1);
        }
    })?;
    Ok(hits.into_iter().map(|hits| hits * LEAST_SHARE > all).collect())
}

fn each_page(text: &mut dyn Read, mut each: impl FnMut(u32, &[u8])) -> io::Result<()> {
    let mut page = Vec::with_capacity(PAGE_BYTES);
    for number in 0.. {
        page.clear();
        if text.take(PAGE_BYTES as u64).read_to_end(&mut page)? == 0 {
            break;
        }
        each(number, &page);
    }
    Ok(())
}

fn anchors(text: &[u8], rarity: u32) -> impl Iterator<Item = u64> {
    let (mut hash, mut last) = (0u64, 0);
    text.iter().filter_map(move |byte| {
        hash = (hash << 2).wrapping_add(SCATTER[usize::from(*byte)]);
        // A long run of one byte has the same hash all along.
        (hash <= u64::MAX >> rarity && hash != std::mem::replace(&mut last, hash)).then_some(hash)
    })
}
