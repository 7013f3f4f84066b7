//! Pages of old text, which zstd gets as a prefix.

use super::Stretch;
use crate::base::{self, Base};
use crate::frames::{put_number, take_at_most, take_number};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

const PAGE_BYTES: usize = 64 << 10;
/// For each page of a prefix, there are so many fresh bytes. zstd takes as long for a prefix as for what it compresses.
const FRESH_BYTES_FOR_A_PAGE: usize = 16 << 10;

/// Some pages in a row, of one old text.
pub struct Pages {
    base: usize,
    first: usize,
    count: usize,
}

pub fn put(runs: &[Pages], to: &mut Vec<u8>) {
    put_number(runs.len(), to);
    for run in runs {
        for number in [run.base, run.first, run.count] {
            put_number(number, to);
        }
    }
}

/// There may be `limit` pages at most.
pub fn take(from: &mut &[u8], limit: usize) -> io::Result<Vec<Pages>> {
    let mut runs = Vec::new();
    let mut left = limit;
    for _ in 0..take_at_most(from, limit)? {
        let base = take_number(from)?;
        let first = take_number(from)?;
        let count = take_at_most(from, left)?;
        left -= count;
        runs.push(Pages { base, first, count });
    }
    Ok(runs)
}

/// The last page of a text may be short, and those after it are empty.
pub fn join(runs: &[Pages], bases: &[&Base]) -> io::Result<Vec<u8>> {
    let mut prefix = Vec::with_capacity(runs.iter().map(|run| run.count * PAGE_BYTES).sum());
    for run in runs {
        let text = base::numbered(bases, run.base)?.text();
        let rest = text.get(run.first * PAGE_BYTES..).unwrap_or_default();
        prefix.extend_from_slice(&rest[..rest.len().min(run.count * PAGE_BYTES)]);
    }
    Ok(prefix)
}

/// Up to `limit` pages with what the fresh text of `segment` has replaced: the old text beside the stretches around each gap.
pub fn replaced(stretches: &[Stretch], segment: Range<usize>, limit: usize) -> Vec<Pages> {
    let mut votes = BTreeMap::<(usize, usize), usize>::new();
    let mut vote = |base: usize, old: Range<usize>| {
        for page in old.start / PAGE_BYTES..old.end.div_ceil(PAGE_BYTES) {
            let overlap = old.end.min((page + 1) * PAGE_BYTES) - old.start.max(page * PAGE_BYTES);
            *votes.entry((base, page)).or_default() += overlap;
        }
    };
    let mut fresh_bytes = segment.len();
    let mut previous_end = segment.start;
    for (number, stretch) in stretches.iter().enumerate() {
        let next_start = stretches.get(number + 1).map_or(segment.end, |next| next.start);
        let gap_before = stretch.start - previous_end;
        let gap_after = next_start - stretch.end();
        vote(stretch.base, stretch.old_start.saturating_sub(gap_before)..stretch.old_start);
        vote(stretch.base, stretch.old_end()..stretch.old_end() + gap_after);
        fresh_bytes -= stretch.length;
        previous_end = stretch.end();
    }

    let mut chosen: Vec<(usize, usize)> = votes.keys().copied().collect();
    chosen.sort_by_key(|page| Reverse(votes[page]));
    chosen.truncate(limit.min(fresh_bytes.div_ceil(FRESH_BYTES_FOR_A_PAGE)));
    chosen.sort_unstable();
    let mut runs = Vec::new();
    for run in chosen.chunk_by(|&(base, page), next| (base, page + 1) == *next) {
        let (base, first) = run[0];
        runs.push(Pages { base, first, count: run.len() });
    }
    runs
}
