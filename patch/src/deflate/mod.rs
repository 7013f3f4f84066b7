//! Takes gzip apart and puts it together, as RFCs 1951 and 1952 have it. No crate gives the tokens of a stream, or writes given ones.

pub mod bits;
pub mod codes;
pub mod parse;
mod tables;
pub mod window;

pub const SHORTEST: usize = 3;
pub const LONGEST: usize = 258;
pub const FARTHEST: usize = 32 << 10;

/// One step of a compressor: a literal byte, or a match, which repeats earlier text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub length: u16,
    /// Zero for a literal.
    pub distance: u16,
}

impl Token {
    pub const LITERAL: Self = Self { length: 1, distance: 0 };

    /// The caller keeps both within deflate's limits.
    #[inline]
    pub fn repeat(length: usize, distance: usize) -> Self {
        Self { length: length as u16, distance: distance as u16 }
    }

    #[inline]
    pub fn is_match(self) -> bool {
        self.distance != 0
    }

    #[inline]
    pub fn length(self) -> usize {
        usize::from(self.length)
    }

    #[inline]
    pub fn distance(self) -> usize {
        usize::from(self.distance)
    }
}
