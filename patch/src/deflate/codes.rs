//! The Huffman codes of a deflate block: how its header gives them, and how they spell tokens.

use super::bits::{BitWriter, Bits, bits_at, lowest};
use super::{LONGEST, SHORTEST, Token};
use crate::{invalid, require};
use std::io;
use std::iter::repeat_n;

pub const END_OF_BLOCK: usize = 256;
pub const FIRST_LENGTH_SYMBOL: usize = 257;
pub const LONGEST_SYMBOL: usize = 285;
/// A length's symbol tells so many bits below the highest one. The others follow it as they are.
pub const LENGTH_PRECISION: u32 = 2;
pub const DISTANCE_PRECISION: u32 = 1;
pub const UNKNOWN_CODE: &str = "its gzip has an invalid code";
const WIDTH_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
/// The fixed codes, as runs of one width: first those for literals and lengths, then the one for distances.
const FIXED_WIDTHS: [(u8, usize); 5] = [(8, 144), (9, 112), (7, 24), (8, 8), (5, 32)];
const FIXED_LITERALS: usize = 288;

/// Bits in the order in which they are written. A symbol that has no code has the width zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word {
    pub bits: u32,
    pub width: u32,
}

/// The word for each symbol.
#[derive(Clone, Default)]
pub struct Code(pub Vec<Word>);

impl Code {
    /// Words may be left unused, as in the trees with one word that Go writes.
    fn new(widths: &[u8]) -> io::Result<Self> {
        let mut next_of_width = [0u32; 17];
        for &width in widths {
            if width > 0 {
                next_of_width[usize::from(width) + 1] += 2;
            }
        }
        for width in 2..17 {
            next_of_width[width] += next_of_width[width - 1] * 2;
        }
        require(next_of_width[16] <= 1 << 16, UNKNOWN_CODE)?;

        let mut words = Vec::with_capacity(widths.len());
        for &width in widths {
            let value = next_of_width[usize::from(width)];
            next_of_width[usize::from(width)] += 1;
            let width = u32::from(width);
            words.push(Word { bits: value.reverse_bits().unbounded_shr(32 - width), width });
        }
        Ok(Self(words))
    }

    #[inline]
    fn word(&self, symbol: usize) -> Option<Word> {
        self.0.get(symbol).copied().filter(|word| word.width > 0)
    }

    /// The word for the symbol of a length or a distance, and then its extra bits.
    #[inline]
    fn spell(&self, first_symbol: usize, value: u32, precision: u32) -> Option<Word> {
        let extra_width = (value | 1).ilog2().saturating_sub(precision);
        let symbol = (extra_width << precision) + (value >> extra_width);
        let word = self.word(first_symbol + symbol as usize)?;
        let extra = lowest(value.into(), extra_width);
        Some(Word { bits: word.bits | extra << word.width, width: word.width + extra_width })
    }

    /// Bit by bit, for the few symbols of a header.
    fn read(&self, take: &mut Take<'_>) -> io::Result<usize> {
        let mut bits = 0;
        for width in 1..=7 {
            bits |= take(1)? << (width - 1);
            if let Some(symbol) = self.0.iter().position(|word| *word == Word { bits, width }) {
                return Ok(symbol);
            }
        }
        Err(invalid(UNKNOWN_CODE))
    }
}

/// Gives so many bits.
pub type Take<'a> = dyn FnMut(u32) -> io::Result<u32> + 'a;

pub struct BlockHeader {
    pub is_last: bool,
    /// A stored block has none.
    pub codes: Option<Codes>,
}

impl BlockHeader {
    pub fn read(take: &mut Take<'_>) -> io::Result<Self> {
        let is_last = take(1)? == 1;
        let codes = match take(2)? {
            0 => None,
            1 => Some(Codes::fixed()?),
            2 => Some(Codes::read_dynamic(take)?),
            _ => return Err(invalid("its gzip has an invalid block")),
        };
        Ok(Self { is_last, codes })
    }
}

#[derive(Clone, Default)]
pub struct Codes {
    /// Also for lengths, and for the end of the block.
    pub literals: Code,
    pub distances: Code,
}

impl Codes {
    /// From a header that a patch has kept.
    pub fn of(header: &Bits) -> io::Result<Self> {
        let mut position = 0;
        let mut take = |width: u32| {
            let value = lowest(bits_at(&header.bytes, position), width);
            position += width as usize;
            require(position <= 8 * header.bytes.len(), "a block's header is cut short")?;
            Ok(value)
        };
        BlockHeader::read(&mut take)?.codes.ok_or_else(|| invalid("a block has no codes"))
    }

    /// Where no block is open, the header has no bits, and nothing can be spelled.
    pub fn of_open_block(header: &Bits) -> io::Result<Self> {
        if header.count == 0 { Ok(Self::default()) } else { Self::of(header) }
    }

    fn of_widths(widths: &[u8], literal_count: usize) -> io::Result<Self> {
        let (literals, distances) = widths.split_at(literal_count);
        Ok(Self { literals: Code::new(literals)?, distances: Code::new(distances)? })
    }

    fn fixed() -> io::Result<Self> {
        let mut widths = Vec::new();
        for (width, count) in FIXED_WIDTHS {
            widths.extend(repeat_n(width, count));
        }
        Self::of_widths(&widths, FIXED_LITERALS)
    }

    fn read_dynamic(take: &mut Take<'_>) -> io::Result<Self> {
        let literal_count = take(5)? as usize + 257;
        let distance_count = take(5)? as usize + 1;
        let header_symbol_count = take(4)? as usize + 4;
        let mut header_widths = [0; WIDTH_ORDER.len()];
        for symbol in &WIDTH_ORDER[..header_symbol_count] {
            header_widths[*symbol] = take(3)? as u8;
        }
        let header_code = Code::new(&header_widths)?;

        let mut widths = Vec::new();
        while widths.len() < literal_count + distance_count {
            let (width, count) = match header_code.read(take)? {
                16 => (*widths.last().ok_or_else(|| invalid(UNKNOWN_CODE))?, take(2)? + 3),
                17 => (0, take(3)? + 3),
                18 => (0, take(7)? + 11),
                width => (width as u8, 1),
            };
            widths.extend(repeat_n(width, count as usize));
        }
        require(widths.len() == literal_count + distance_count, UNKNOWN_CODE)?;
        Self::of_widths(&widths, literal_count)
    }

    /// The words for the length and the distance of a match, if the block has both.
    #[inline]
    fn spell(&self, token: Token) -> Option<[Word; 2]> {
        let length = match token.length() {
            LONGEST => self.literals.word(LONGEST_SYMBOL)?,
            length @ SHORTEST..LONGEST => {
                self.literals.spell(FIRST_LENGTH_SYMBOL, (length - SHORTEST) as u32, LENGTH_PRECISION)?
            }
            _ => return None,
        };
        let distance = self.distances.spell(0, u32::from(token.distance).checked_sub(1)?, DISTANCE_PRECISION)?;
        Some([length, distance])
    }

    /// A block without the codes for a match cannot have it, and Go writes blocks that have only literals.
    #[inline]
    pub fn or_literal(&self, token: Token) -> Token {
        if token.is_match() && self.spell(token).is_some() { token } else { Token::LITERAL }
    }

    /// `byte` is the first of the text that the token stands for.
    #[inline]
    pub fn write_token(&self, token: Token, byte: u8, to: &mut BitWriter) -> io::Result<()> {
        if token == Token::LITERAL {
            return self.write_symbol(byte.into(), to);
        }
        let [length, distance] = self.spell(token).ok_or_else(|| invalid("a match is invalid"))?;
        to.put(length.bits, length.width);
        to.put(distance.bits, distance.width);
        Ok(())
    }

    #[inline]
    pub fn write_symbol(&self, symbol: usize, to: &mut BitWriter) -> io::Result<()> {
        let word = self.literals.word(symbol).ok_or_else(|| invalid("a symbol has no code"))?;
        to.put(word.bits, word.width);
        Ok(())
    }
}
