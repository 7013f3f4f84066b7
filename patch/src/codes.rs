//! The Huffman codes of a deflate block, as RFC 1951 has them. No crate gives the tokens of a stream, or writes given ones.

use crate::bits::{BitReader, BitWriter};
use crate::{invalid, require};
use std::io;
use std::iter::repeat_n;

pub const LONGEST: usize = 258;
pub const FARTHEST: usize = 32 << 10;
pub const END_OF_BLOCK: usize = 256;
const LONGEST_SYMBOL: usize = 285;
const WIDTH_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
const UNKNOWN: &str = "its gzip has an invalid code";

/// A repeat of earlier text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub length: u16,
    pub distance: u16,
}

pub enum Token {
    Literal(u8),
    Match(Match),
    EndOfBlock,
}

/// For each symbol, its bits in the order in which they are written, and how many they are.
#[derive(Clone, Default)]
struct Code(Vec<(u16, u8)>);

impl Code {
    /// Codes may be left unused, as in the trees with one code that Go writes.
    fn new(widths: &[u8]) -> io::Result<Self> {
        let mut next = [0u32; 17];
        widths.iter().filter(|width| **width > 0).for_each(|width| next[*width as usize + 1] += 2);
        (2..17).for_each(|width| next[width] += next[width - 1] * 2);
        require(next[16] <= 1 << 16, UNKNOWN)?;
        let code = |&width: &u8| {
            let value = next[width as usize];
            next[width as usize] += 1;
            (value.reverse_bits().unbounded_shr(32 - u32::from(width)) as u16, width)
        };
        Ok(Self(widths.iter().map(code).collect()))
    }

    #[inline]
    fn get(&self, symbol: usize) -> Option<(u32, u32)> {
        self.0.get(symbol).filter(|(_, width)| *width > 0).map(|&(bits, width)| (bits.into(), width.into()))
    }

    /// Bit by bit, for the few symbols of a header.
    fn read(&self, take: &mut Take<'_>) -> io::Result<usize> {
        let mut bits = 0;
        for width in 1..=7 {
            bits |= (take(1)? as u16) << (width - 1);
            if let Some(symbol) = self.0.iter().position(|own| *own == (bits, width)) {
                return Ok(symbol);
            }
        }
        Err(invalid(UNKNOWN))
    }
}

/// Gives so many bits.
pub type Take<'a> = dyn FnMut(u32) -> io::Result<u32> + 'a;

#[derive(Clone, Default)]
pub struct Codes {
    literals: Code,
    distances: Code,
}

impl Codes {
    /// Reads a block's header. Gives whether it is the last block, and its codes unless it is stored.
    pub fn read_header(take: &mut Take<'_>) -> io::Result<(bool, Option<Self>)> {
        let is_last = take(1)? == 1;
        let (widths, literals) = match take(2)? {
            0 => return Ok((is_last, None)),
            1 => {
                let runs = [(8, 144), (9, 112), (7, 24), (8, 8), (5, 32)];
                (runs.into_iter().flat_map(|(width, count)| repeat_n(width, count)).collect(), 288)
            }
            2 => read_widths(take)?,
            _ => return Err(invalid("its gzip has an invalid block")),
        };
        let (literals, distances) = widths.split_at(literals);
        Ok((is_last, Some(Self { literals: Code::new(literals)?, distances: Code::new(distances)? })))
    }

    /// The bits of its length and of its distance, if the block has codes for both.
    #[inline]
    pub fn spell(&self, Match { length, distance }: Match) -> Option<[(u32, u32); 2]> {
        let spell = |code: &Code, first: usize, value: u32, kept: u32| {
            let extra = (value | 1).ilog2().saturating_sub(kept);
            let (bits, width) = code.get(first + ((extra << kept) + (value >> extra)) as usize)?;
            Some((bits | (value & ((1 << extra) - 1)) << width, width + extra))
        };
        let length = match usize::from(length) {
            LONGEST => self.literals.get(LONGEST_SYMBOL)?,
            3..LONGEST => spell(&self.literals, END_OF_BLOCK + 1, u32::from(length) - 3, 2)?,
            _ => return None,
        };
        Some([length, spell(&self.distances, 0, u32::from(distance).checked_sub(1)?, 1)?])
    }

    /// A literal, or the end of the block.
    #[inline]
    pub fn write(&self, symbol: usize, to: &mut BitWriter) -> io::Result<()> {
        let (bits, width) = self.literals.get(symbol).ok_or_else(|| invalid("a symbol has no code"))?;
        to.put(bits, width);
        Ok(())
    }
}

/// The widths of all codes of a dynamic block, and how many of them are for literals and lengths.
fn read_widths(take: &mut Take<'_>) -> io::Result<(Vec<u8>, usize)> {
    let (literals, distances) = (take(5)? as usize + 257, take(5)? as usize + 1);
    let mut own = [0; WIDTH_ORDER.len()];
    for symbol in &WIDTH_ORDER[..take(4)? as usize + 4] {
        own[*symbol] = take(3)? as u8;
    }
    let (code, mut widths) = (Code::new(&own)?, Vec::new());
    while widths.len() < literals + distances {
        let (width, count) = match code.read(take)? {
            16 => (*widths.last().ok_or_else(|| invalid(UNKNOWN))?, take(2)? + 3),
            17 => (0, take(3)? + 3),
            18 => (0, take(7)? + 11),
            width => (width as u8, 1),
        };
        widths.extend(repeat_n(width, count as usize));
    }
    require(widths.len() == literals + distances, UNKNOWN).map(|()| (widths, literals))
}

/// By the next bits of the stream, the symbol that they start with and its width.
struct Table(Vec<(u16, u8)>);

impl Table {
    fn new(code: &Code) -> Self {
        let mut table = vec![(0, 0); 1 << code.0.iter().map(|(_, width)| *width).max().unwrap_or(0)];
        for (symbol, &(bits, width)) in (0..).zip(&code.0).filter(|(_, (_, width))| *width > 0) {
            table[bits.into()..].iter_mut().step_by(1 << width).for_each(|entry| *entry = (symbol, width));
        }
        Self(table)
    }

    #[inline]
    fn read(&self, from: &mut BitReader<'_>) -> io::Result<usize> {
        let (symbol, width) = self.0[from.peek(self.0.len().ilog2())? as usize];
        require(width > 0, UNKNOWN)?;
        from.take(width.into()).map(|_| symbol.into())
    }
}

pub struct Decoder {
    literals: Table,
    distances: Table,
}

impl Decoder {
    pub fn new(codes: &Codes) -> Self {
        Self { literals: Table::new(&codes.literals), distances: Table::new(&codes.distances) }
    }

    #[inline]
    pub fn read(&self, from: &mut BitReader<'_>) -> io::Result<Token> {
        let value = |symbol: usize, kept: usize, from: &mut BitReader<'_>| {
            let extra = (symbol >> kept).saturating_sub(1);
            io::Result::Ok(((symbol - (extra << kept)) << extra) + from.take(extra as u32)? as usize)
        };
        let length = match self.literals.read(from)? {
            byte @ ..END_OF_BLOCK => return Ok(Token::Literal(byte as u8)),
            END_OF_BLOCK => return Ok(Token::EndOfBlock),
            LONGEST_SYMBOL => LONGEST,
            symbol => Some(value(symbol - END_OF_BLOCK - 1, 2, from)? + 3)
                .filter(|length| *length < LONGEST)
                .ok_or_else(|| invalid("its gzip spells a length in an unusual way"))?,
        };
        let distance = value(self.distances.read(from)?, 1, from)? + 1;
        require(distance <= FARTHEST, UNKNOWN)?;
        Ok(Token::Match(Match { length: length as u16, distance: distance as u16 }))
    }
}
