//! An old layer, unpacked: its text, and the matches that its compressor chose.

use crate::deflate::SHORTEST;
use crate::deflate::Token;
use crate::deflate::parse::{Parser, Segment};
use crate::invalid;
use crate::text::anchors::Index;
use bytes::Bytes;
use std::io::{self, Read, Write};
use std::sync::OnceLock;

/// Writes the two parts of a [`Base`]. They are several times the size of the layer, so the caller decides where they are kept.
pub fn unpack(layer: &mut dyn Read, text: &mut (dyn Write + Send), matches: &mut (dyn Write + Send)) -> io::Result<()> {
    let mut parser = Parser::new(layer)?;
    let mut next = parser.segment()?;
    let mut text_size = 0;
    while let Some(segment) = next {
        let mut written = Ok(());
        next = rayon::in_place_scope(|scope| {
            scope.spawn(|_| written = write(&segment, text_size, text, matches));
            parser.segment()
        })?;
        written?;
        text_size += segment.window.segment().len();
    }
    Ok(())
}

fn write(segment: &Segment, text_before: usize, text: &mut dyn Write, matches: &mut dyn Write) -> io::Result<()> {
    text.write_all(segment.window.segment())?;
    let mut records = Vec::with_capacity(segment.matches.len());
    for placed in &segment.matches {
        let start = text_before + placed.start as usize - segment.window.start;
        records.push(OldMatch::new(start, placed.token).0);
    }
    matches.write_all(records.as_flattened())
}

/// From the highest bits down: where it starts in the text, its length, and its distance.
#[derive(Clone, Copy)]
pub struct OldMatch(pub [u8; 8]);

impl OldMatch {
    fn new(start: usize, token: Token) -> Self {
        Self(((start << 24 | (token.length() - SHORTEST) << 16 | token.distance()) as u64).to_le_bytes())
    }

    #[inline]
    pub fn start(self) -> usize {
        (u64::from_le_bytes(self.0) >> 24) as usize
    }

    #[inline]
    pub fn end(self) -> usize {
        self.start() + usize::from(self.0[2]) + SHORTEST
    }

    #[inline]
    pub fn distance(self) -> usize {
        usize::from(u16::from_le_bytes([self.0[0], self.0[1]]))
    }
}

/// An old layer that patches are made against, and applied to.
pub struct Base {
    text: Bytes,
    matches: Bytes,
    /// Only the maker of a patch needs it.
    index: OnceLock<Index>,
}

impl Base {
    /// From what [`unpack`] has written.
    pub fn new(text: Bytes, matches: Bytes) -> Self {
        Self { text, matches, index: OnceLock::new() }
    }

    pub(crate) fn text(&self) -> &[u8] {
        &self.text
    }

    /// In order, those that end after `place`.
    pub(crate) fn matches_from(&self, place: usize) -> &[[u8; 8]] {
        let records = self.matches.as_chunks().0;
        &records[records.partition_point(|record| OldMatch(*record).end() <= place)..]
    }

    /// The first call builds it in rayon's pool, and so must come from outside the pool.
    pub(crate) fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(&self.text))
    }
}

pub fn numbered<'a>(bases: &[&'a Base], number: usize) -> io::Result<&'a Base> {
    bases.get(number).copied().ok_or_else(|| invalid("it refers to an old layer that it does not name"))
}
