//! Finds the symbol that the next bits of a block start with.

use super::bits::lowest;
use super::codes::{Code, Codes, DISTANCE_PRECISION, FIRST_LENGTH_SYMBOL, LENGTH_PRECISION, LONGEST_SYMBOL, Word};
use super::{LONGEST, SHORTEST};

/// Longer words are rare. A table for them too would take longer to fill than a block takes to read.
const TABLE_BITS: u32 = 11;
const DISTANCE_SYMBOLS: usize = 30;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Meaning {
    #[default]
    Invalid,
    Literal,
    EndOfBlock,
    /// A length or a distance.
    Number,
}

#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub struct Symbol {
    pub meaning: Meaning,
    word_width: u8,
    /// Of its word and its extra bits together.
    width: u8,
    /// A literal's byte, or the number to which the extra bits are added.
    pub least: u16,
}

impl Symbol {
    fn plain(meaning: Meaning, least: usize) -> Self {
        Self { meaning, word_width: 0, width: 0, least: least as u16 }
    }

    /// `rank` counts from the first symbol for such numbers, which stands for `smallest`.
    fn number(rank: usize, precision: u32, smallest: usize) -> Self {
        let extra_width = (rank >> precision).saturating_sub(1);
        let least = smallest + ((rank - (extra_width << precision)) << extra_width);
        Self { width: extra_width as u8, ..Self::plain(Meaning::Number, least) }
    }

    #[inline]
    pub fn width(self) -> u32 {
        self.width.into()
    }

    /// `bits` start with its word.
    #[inline]
    pub fn value(self, bits: u64) -> usize {
        usize::from(self.least) + (lowest(bits, self.width()) >> self.word_width) as usize
    }
}

pub struct Table {
    short: Box<[Symbol; 1 << TABLE_BITS]>,
    /// The shortest words first.
    long: Vec<(Word, Symbol)>,
}

impl Table {
    fn new(code: &Code, symbol_of: fn(usize) -> Symbol) -> Self {
        let mut table = Self { short: Box::new([Symbol::default(); _]), long: Vec::new() };
        for (number, word) in code.0.iter().enumerate() {
            let mut symbol = symbol_of(number);
            symbol.word_width = word.width as u8;
            symbol.width += symbol.word_width;
            if word.width > TABLE_BITS {
                table.long.push((*word, symbol));
            } else if word.width > 0 {
                for entry in table.short[word.bits as usize..].iter_mut().step_by(1 << word.width) {
                    *entry = symbol;
                }
            }
        }
        table.long.sort_by_key(|(word, _)| word.width);
        table
    }

    #[inline]
    pub fn find(&self, bits: u64) -> Symbol {
        let symbol = self.short[lowest(bits, TABLE_BITS) as usize];
        if symbol.meaning == Meaning::Invalid { self.find_long(bits) } else { symbol }
    }

    #[cold]
    fn find_long(&self, bits: u64) -> Symbol {
        for (word, symbol) in &self.long {
            if lowest(bits, word.width) == word.bits {
                return *symbol;
            }
        }
        Symbol::default()
    }
}

pub struct Tables {
    pub literals: Table,
    pub distances: Table,
}

impl Tables {
    pub fn new(codes: &Codes) -> Self {
        Self {
            literals: Table::new(&codes.literals, literal_or_length),
            distances: Table::new(&codes.distances, distance),
        }
    }
}

fn literal_or_length(number: usize) -> Symbol {
    match number {
        0..=255 => Symbol::plain(Meaning::Literal, number),
        256 => Symbol::plain(Meaning::EndOfBlock, 0),
        FIRST_LENGTH_SYMBOL..LONGEST_SYMBOL => Symbol::number(number - FIRST_LENGTH_SYMBOL, LENGTH_PRECISION, SHORTEST),
        LONGEST_SYMBOL => Symbol::plain(Meaning::Number, LONGEST),
        _ => Symbol::default(),
    }
}

fn distance(number: usize) -> Symbol {
    if number < DISTANCE_SYMBOLS { Symbol::number(number, DISTANCE_PRECISION, 1) } else { Symbol::default() }
}
