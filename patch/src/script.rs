//! The script of a segment: all that its text and its predictor do not tell of the layer.
//!
//! Each step starts with one number. Its lowest three bits are an operation, and the rest count the predicted tokens before that.

use crate::bits::{BitReader, BitWriter, Bits};
use crate::codes::{Codes, END_OF_BLOCK, FARTHEST, Match};
use crate::container::{CUT_SHORT, put_number, take_number};
use crate::parse::Item;
use crate::predict::Predictor;
use crate::window::Window;
use crate::{invalid, require};
use std::io;

const LITERAL: usize = 0;
const RANKED: usize = 1;
const MATCH: usize = 2;
const END: usize = 3;
const HEADER: usize = 4;
const BITS: usize = 5;
const STORED: usize = 6;
const MEMBER: usize = 7;

const TOO_FAR: &str = "its script goes beyond its text";

/// Appends the script for `items` to `to`. `codes` are those of the block that is open, before and afterwards.
pub fn write(
    items: &[Item],
    window: &Window,
    mut predictor: Predictor<'_>,
    codes: &mut Codes,
    to: &mut Vec<u8>,
) -> io::Result<()> {
    let (mut at, mut steps) = (window.start, Steps { to, predicted: 0 });
    for item in items {
        match item {
            Item::Literals(count) => {
                for _ in 0..*count {
                    match predictor.predict(at).and_then(|guess| codes.spell(guess)) {
                        None => steps.predicted += 1,
                        Some(_) => steps.put(LITERAL, &[]),
                    }
                    at += 1;
                }
            }
            Item::Match(found) => {
                if predictor.predict(at) == Some(*found) {
                    steps.predicted += 1;
                } else if let Some(rank) = predictor.rank(at, *found) {
                    steps.put(RANKED, &[rank]);
                } else {
                    steps.put(MATCH, &[found.length.into(), found.distance.into()]);
                }
                at += usize::from(found.length);
            }
            Item::EndOfBlock => steps.put(END, &[]),
            Item::Header(bits) => {
                *codes = codes_of(&bits.bytes)?;
                steps.put_bits(HEADER, bits);
            }
            Item::Bits(bits) => steps.put_bits(BITS, bits),
            Item::Stored(count) => {
                steps.put(STORED, &[*count]);
                at += count;
            }
            Item::Member => {
                steps.put(MEMBER, &[]);
                predictor.start_member(at);
            }
        }
    }
    // The last predicted tokens need a step that counts them.
    steps.put_bits(BITS, &Bits::default());
    Ok(())
}

struct Steps<'a> {
    to: &'a mut Vec<u8>,
    predicted: usize,
}

impl Steps<'_> {
    fn put(&mut self, operation: usize, numbers: &[usize]) {
        put_number(std::mem::take(&mut self.predicted) << 3 | operation, self.to);
        numbers.iter().for_each(|number| put_number(*number, self.to));
    }

    fn put_bits(&mut self, operation: usize, bits: &Bits) {
        self.put(operation, &[bits.count]);
        self.to.extend(&bits.bytes);
    }
}

/// Writes the segment's part of the layer. Gives where in the window its last member starts.
pub fn run(
    mut script: &[u8],
    window: &Window,
    mut predictor: Predictor<'_>,
    codes: &mut Codes,
    to: &mut BitWriter,
) -> io::Result<Option<usize>> {
    let (text, mut at, mut member) = (&window.text[..], window.start, None);
    let literal = |at: usize, codes: &Codes, to: &mut BitWriter| codes.write(text[at].into(), to).map(|()| 1);
    while !script.is_empty() {
        let step = take_number(&mut script)?;
        for _ in 0..step >> 3 {
            require(at < text.len(), TOO_FAR)?;
            // A block without the codes for a match cannot have it, and Go writes blocks that have only literals.
            at += match predictor.predict(at).and_then(|guess| put_match(guess, codes, to)) {
                Some(length) => length,
                None => literal(at, codes, to)?,
            };
        }
        match step & 7 {
            operation @ (LITERAL | RANKED | MATCH) => {
                require(at < text.len(), TOO_FAR)?;
                predictor.predict(at);
                let put = |found: Option<Match>, to: &mut BitWriter| {
                    found.and_then(|found| put_match(found, codes, to)).ok_or_else(|| invalid("a match is invalid"))
                };
                at += match operation {
                    LITERAL => literal(at, codes, to)?,
                    RANKED => put(predictor.ranked(at, take_number(&mut script)?), to)?,
                    _ => put(match_of(take_number(&mut script)?, take_number(&mut script)?), to)?,
                };
            }
            END => codes.write(END_OF_BLOCK, to)?,
            operation @ (HEADER | BITS) => {
                let count = take_number(&mut script)?;
                let bytes = script.split_off(..count.div_ceil(8)).ok_or_else(|| invalid(CUT_SHORT))?;
                to.put_bits(bytes, count);
                if operation == HEADER {
                    *codes = codes_of(bytes)?;
                }
            }
            STORED => {
                let count = take_number(&mut script)?;
                to.put_bytes(text.get(at..at + count).ok_or_else(|| invalid(TOO_FAR))?)?;
                at += count;
            }
            _ => {
                predictor.start_member(at);
                member = Some(at);
            }
        }
        require(at <= text.len(), TOO_FAR)?;
    }
    require(at == text.len(), "its script ends before its text").map(|()| member)
}

fn match_of(length: usize, distance: usize) -> Option<Match> {
    Some(Match { length: length.try_into().ok()?, distance: (distance <= FARTHEST).then_some(distance as u16)? })
}

/// Gives its length, unless the block has no codes for it.
#[inline]
fn put_match(found: Match, codes: &Codes, to: &mut BitWriter) -> Option<usize> {
    codes.spell(found)?.into_iter().for_each(|(bits, width)| to.put(bits, width));
    Some(found.length.into())
}

fn codes_of(mut header: &[u8]) -> io::Result<Codes> {
    let mut bits = BitReader::new(&mut header);
    Codes::read_header(&mut |width| bits.take(width))?.1.ok_or_else(|| invalid("a block has no codes"))
}
