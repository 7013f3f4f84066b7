//! Finds the stretches of a segment: long parts of its text that are old text with a few bytes changed.
//!
//! Dates in a tar and addresses in a program change without moving what is around them. So a stretch goes on over such bytes, and
//! ends only where other old text fits clearly better.

use super::Stretch;
use super::anchors::{Anchor, Anchors, HASHED_BYTES, LEAST_RARITY};
use crate::base::Base;
use crate::compare::common_start;
use crate::deflate::window::Window;

/// Other old text is taken only if it has so many more of the bytes.
const LEAST_GAIN: usize = 8;
/// A shorter stretch costs more than zstd takes for its text.
pub const SHORTEST_STRETCH: usize = 32;
/// A stretch is no longer extended once its score has fallen this far below its best.
const HOPELESS: isize = 256;

pub fn stretches(window: &Window, bases: &[&Base]) -> Vec<Stretch> {
    let rarity = bases.iter().map(|base| base.index().rarity).min().unwrap_or(LEAST_RARITY);
    let mut aligner = Aligner { text: &window.text, bases, start: window.start, open: None, closed: Vec::new() };
    let mut anchors = Anchors::new(&window.text, window.start, rarity);
    while let Some(anchor) = anchors.next() {
        if let Some(reached) = aligner.follow(anchor) {
            anchors = Anchors::new(&window.text, reached, rarity);
        }
    }
    aligner.close(None);
    aligner.closed
}

struct Aligner<'a> {
    text: &'a [u8],
    bases: &'a [&'a Base],
    start: usize,
    /// It ends with bytes that are known to be the same, and may yet grow.
    open: Option<Stretch>,
    closed: Vec<Stretch>,
}

impl Aligner<'_> {
    /// If old text has the anchor, gives how far the text is now accounted for.
    fn follow(&mut self, anchor: Anchor) -> Option<usize> {
        let found = self.longest_run(anchor)?;
        if let Some(mut open) = self.open
            && self.differences(&open, &found) <= LEAST_GAIN
        {
            let gap = found.start - open.end();
            if gap <= self.reach_forward(&open, found.end()) + HOPELESS as usize {
                let old = self.old_from(&open, found.end());
                open.length = found.end() + common_start(old, &self.text[found.end()..]) - open.start;
                self.open = Some(open);
                return Some(open.end());
            }
        }
        self.close(Some(found));
        Some(found.end())
    }

    /// Where the text that no stretch has yet starts.
    fn floor(&self) -> usize {
        self.open.as_ref().or(self.closed.last()).map_or(self.start, Stretch::end)
    }

    /// The old text that goes with the new text from `at`, if `stretch` went on to there.
    fn old_from(&self, stretch: &Stretch, at: usize) -> &[u8] {
        self.bases[stretch.base].text().get(stretch.old_place(at)..).unwrap_or_default()
    }

    /// Of the bases that have the anchor, the one that has most of the same bytes around it.
    fn longest_run(&self, anchor: Anchor) -> Option<Stretch> {
        let mut longest: Option<Stretch> = None;
        for (number, base) in self.bases.iter().enumerate() {
            let Some(old_end) = base.index().find(anchor.hash) else { continue };
            let (old_before, old_after) = base.text().split_at(old_end);
            let new_before = &self.text[self.floor()..anchor.end];
            let before =
                old_before.iter().rev().zip(new_before.iter().rev()).take_while(|(old, new)| old == new).count();
            if before < HASHED_BYTES {
                continue;
            }
            let length = before + common_start(old_after, &self.text[anchor.end..]);
            if longest.is_none_or(|longest| length > longest.length) {
                longest =
                    Some(Stretch { start: anchor.end - before, length, base: number, old_start: old_end - before });
            }
        }
        longest
    }

    /// How many bytes of `run` would be wrong in `stretch`. It stops counting when they are too many.
    fn differences(&self, stretch: &Stretch, run: &Stretch) -> usize {
        let Some(old) = self.old_from(stretch, run.start).get(..run.length) else { return usize::MAX };
        let new = &self.text[run.start..run.end()];
        let mut at = common_start(old, new);
        let mut count = 0;
        while at < new.len() && count <= LEAST_GAIN {
            count += 1;
            at += 1 + common_start(&old[at + 1..], &new[at + 1..]);
        }
        count
    }

    fn reach_forward(&self, stretch: &Stretch, limit: usize) -> usize {
        let new = &self.text[stretch.end()..limit];
        reach(self.old_from(stretch, stretch.end()).iter().zip(new))
    }

    fn reach_back(&self, stretch: &Stretch, limit: usize) -> usize {
        let old = &self.bases[stretch.base].text()[..stretch.old_start];
        reach(old.iter().rev().zip(self.text[limit..stretch.start].iter().rev()))
    }

    /// Ends the open stretch, and opens the next. Each takes as much of the text between them as fits it.
    fn close(&mut self, next: Option<Stretch>) {
        let floor = self.floor();
        let mut next_start = next.map_or(self.text.len(), |next| next.start - self.reach_back(&next, floor));
        if let Some(mut open) = self.open {
            let mut end = open.end() + self.reach_forward(&open, next.map_or(self.text.len(), |next| next.start));
            if let Some(next) = &next
                && next_start < end
            {
                end = self.best_border(&open, next, next_start, end);
                next_start = end;
            }
            open.length = end - open.start;
            if open.length >= SHORTEST_STRETCH {
                self.closed.push(open);
            }
        }
        self.open = next.map(|next| Stretch {
            start: next_start,
            length: next.end() - next_start,
            base: next.base,
            old_start: next.old_place(next_start),
        });
    }

    /// Where one stretch best gives way to the next, if both reach over the text from `start` to `end`.
    fn best_border(&self, one: &Stretch, next: &Stretch, start: usize, end: usize) -> usize {
        let pairs = self.old_from(one, start).iter().zip(self.old_from(next, start));
        let mut lead = 0;
        let mut best_lead = 0;
        let mut border = start;
        for (at, (in_one, in_next)) in (start..end).zip(pairs) {
            lead += isize::from(*in_one == self.text[at]) - isize::from(*in_next == self.text[at]);
            if lead > best_lead {
                best_lead = lead;
                border = at + 1;
            }
        }
        border
    }
}

/// How many of the pairs to take, so that the equal ones outnumber the others by most.
fn reach<'a>(pairs: impl Iterator<Item = (&'a u8, &'a u8)>) -> usize {
    let mut score = 0;
    let mut best_score = 0;
    let mut best_count = 0;
    for (number, (old, new)) in pairs.enumerate() {
        score += if old == new { 1 } else { -1 };
        if score > best_score {
            best_score = score;
            best_count = number + 1;
        } else if score < best_score - HOPELESS {
            break;
        }
    }
    best_count
}
