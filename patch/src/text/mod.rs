//! The text of a segment, written as stretches of old text, the bytes that differ in them, and the fresh text between them.

pub mod align;
pub mod anchors;
pub mod pages;
pub mod sketch;

use crate::base::{self, Base};
use crate::compare::common_start;
use crate::deflate::window::Window;
use crate::frames::{put_frame, put_number, take_at_most, take_bytes, take_frame, take_number};
use crate::{invalid, require};
use align::SHORTEST_STRETCH;
use std::io::{self, BufRead};

const PREFIX_PAGES: usize = 64;
/// A list of stretches or of runs is never longer than so many times the text, and a little more.
const LIST_BYTES_FOR_A_BYTE: usize = 2;
const LIST_SLACK_BYTES: usize = 4096;

/// New text that is old text, but for some bytes.
#[derive(Clone, Copy)]
pub struct Stretch {
    /// In the window.
    pub start: usize,
    pub length: usize,
    pub base: usize,
    pub old_start: usize,
}

impl Stretch {
    pub fn end(&self) -> usize {
        self.start + self.length
    }

    pub fn old_end(&self) -> usize {
        self.old_start + self.length
    }

    /// The place in the old text that goes with `at` in the new one.
    #[inline]
    pub fn old_place(&self, at: usize) -> usize {
        self.old_start + at - self.start
    }

    pub fn old_text<'a>(&self, bases: &[&'a Base]) -> io::Result<&'a [u8]> {
        let text = base::numbered(bases, self.base)?.text();
        text.get(self.old_start..self.old_end()).ok_or_else(|| invalid("it goes beyond the end of an old layer"))
    }
}

/// Writes the four frames of a segment's text.
pub fn put(window: &Window, stretches: &[Stretch], bases: &[&Base], to: &mut Vec<u8>) -> io::Result<()> {
    let pages = pages::replaced(stretches, window.start..window.text.len(), PREFIX_PAGES);
    let mut places = Vec::new();
    pages::put(&pages, &mut places);
    put_stretches(stretches, window.start, &mut places);

    let mut runs = Vec::new();
    let mut differences = Vec::new();
    let mut fresh = Vec::new();
    let mut at = window.start;
    for stretch in stretches {
        fresh.extend_from_slice(&window.text[at..stretch.start]);
        at = stretch.end();
        put_changes(stretch.old_text(bases)?, &window.text[stretch.start..at], &mut runs, &mut differences);
    }
    fresh.extend_from_slice(&window.text[at..]);

    for list in [places, runs, differences] {
        put_frame(&list, &[], to)?;
    }
    put_frame(&fresh, &pages::join(&pages, bases)?, to)
}

/// Appends the `size` bytes of a segment's text to `window`, and gives its stretches.
pub fn take(from: &mut impl BufRead, size: usize, bases: &[&Base], window: &mut Window) -> io::Result<Vec<Stretch>> {
    let list_limit = LIST_BYTES_FOR_A_BYTE * size + LIST_SLACK_BYTES;
    let places = take_frame(from, &[], list_limit)?;
    let mut places = &places[..];
    let pages = pages::take(&mut places, PREFIX_PAGES)?;
    let stretches = take_stretches(&mut places, window.start, size)?;
    let runs = take_frame(from, &[], list_limit)?;
    let differences = take_frame(from, &[], size)?;
    let fresh = take_frame(from, &pages::join(&pages, bases)?, size)?;

    let mut runs = &runs[..];
    let mut differences = &differences[..];
    let mut fresh = &fresh[..];
    let text = &mut window.text;
    text.reserve_exact(size);
    for stretch in &stretches {
        text.extend_from_slice(take_bytes(&mut fresh, stretch.start - text.len())?);
        text.extend_from_slice(stretch.old_text(bases)?);
        take_changes(&mut runs, &mut differences, &mut text[stretch.start..])?;
    }
    text.extend_from_slice(take_bytes(&mut fresh, window.start + size - text.len())?);
    let is_used_up = [places, runs, differences, fresh].iter().all(|rest| rest.is_empty());
    require(is_used_up, "a segment has more than its text needs")?;
    Ok(stretches)
}

fn put_stretches(stretches: &[Stretch], start: usize, to: &mut Vec<u8>) {
    put_number(stretches.len(), to);
    let mut end = start;
    let mut old_end = 0;
    for stretch in stretches {
        put_number(stretch.start - end, to);
        put_number(stretch.length - SHORTEST_STRETCH, to);
        put_number(stretch.base, to);
        let goes_back = stretch.old_start < old_end;
        put_number(stretch.old_start.abs_diff(old_end) << 1 | usize::from(goes_back), to);
        end = stretch.end();
        old_end = stretch.old_end();
    }
}

fn take_stretches(from: &mut &[u8], start: usize, size: usize) -> io::Result<Vec<Stretch>> {
    let mut stretches = Vec::new();
    let mut end = start;
    let mut old_end: usize = 0;
    for _ in 0..take_number(from)? {
        let gap = take_number(from)?;
        let length = take_number(from)? + SHORTEST_STRETCH;
        require(end + gap + length <= start + size, "a stretch goes beyond its segment")?;
        let base = take_number(from)?;
        let jump = take_number(from)?;
        let old_start = if jump & 1 == 1 { old_end.checked_sub(jump >> 1) } else { old_end.checked_add(jump >> 1) };
        let old_start = old_start.ok_or_else(|| invalid("a stretch starts outside its old layer"))?;
        let stretch = Stretch { start: end + gap, length, base, old_start };
        end = stretch.end();
        old_end = stretch.old_end();
        stretches.push(stretch);
    }
    Ok(stretches)
}

/// The runs of equal and of differing bytes take turns. When code moves, many addresses differ by the same amount.
fn put_changes(old: &[u8], new: &[u8], runs: &mut Vec<u8>, differences: &mut Vec<u8>) {
    let mut at = 0;
    while at < new.len() {
        let equal = common_start(&old[at..], &new[at..]);
        put_number(equal, runs);
        at += equal;
        let start = at;
        while at < new.len() && old[at] != new[at] {
            differences.push(new[at].wrapping_sub(old[at]));
            at += 1;
        }
        put_number(at - start, runs);
    }
}

fn take_changes(runs: &mut &[u8], differences: &mut &[u8], text: &mut [u8]) -> io::Result<()> {
    let mut at = 0;
    while at < text.len() {
        at += take_at_most(runs, text.len() - at)?;
        let count = take_at_most(runs, text.len() - at)?;
        for (byte, difference) in text[at..].iter_mut().zip(take_bytes(differences, count)?) {
            *byte = byte.wrapping_add(*difference);
        }
        at += count;
    }
    Ok(())
}
