//! Takes a layer apart into segments: their text, and the pieces and matches that spell it.

use super::bits::{BitReader, Bits, lowest};
use super::codes::{BlockHeader, UNKNOWN_CODE};
use super::tables::{Meaning, Tables};
use super::window::Window;
use super::{LONGEST, Token};
use crate::{invalid, require};
use std::io::{self, Read};

/// A segment ends with the token that reaches this size.
pub const SEGMENT_BYTES: usize = 4 << 20;
/// It also ends when it has so many pieces, or when they keep so many bytes. That bounds its memory.
pub const SEGMENT_PIECES: usize = 32 << 10;
const KEPT_BYTES: usize = 512 << 10;
const GZIP_MAGIC: u32 = 0x08_8b_1f;
const GZIP_HEADER_BYTES: usize = 256 << 10;
/// Matches are copied in steps of this size, which may go beyond their end.
const COPY_STEP: usize = 16;

pub enum Piece {
    /// So much of the text, spelled with the codes of the open block.
    Tokens(usize),
    EndOfBlock,
    /// That of a block with Huffman codes.
    Header(Bits),
    /// Any other header, a trailer, or padding.
    Bits(Bits),
    /// So much of the text, as it is.
    Stored(usize),
    /// A gzip member starts, and no match reaches before it.
    Member,
}

/// All that the text and the tokens of a segment do not tell of the layer.
#[derive(Default)]
pub struct Outline {
    /// So many bits of the segment's first byte belong to the segment before.
    pub first_bit: u32,
    /// The header of the block that the segment before has left open. Without one, it has no bits.
    pub open_block: Bits,
    pub pieces: Vec<Piece>,
}

impl Outline {
    /// Where the last member to start in the segment does so, if the segment starts at `start`.
    pub fn last_member(&self, start: usize) -> Option<usize> {
        let mut at = start;
        let mut member = None;
        for piece in &self.pieces {
            match piece {
                Piece::Tokens(size) | Piece::Stored(size) => at += size,
                Piece::Member => member = Some(at),
                _ => {}
            }
        }
        member
    }
}

#[derive(Clone, Copy)]
pub struct PlacedMatch {
    /// In the window.
    pub start: u32,
    pub token: Token,
}

pub struct Segment {
    pub window: Window,
    pub outline: Outline,
    /// The other tokens are literals.
    pub matches: Vec<PlacedMatch>,
    /// It spells the longest length with the code of the shorter ones, which no patch can repeat.
    pub has_unusual_length: bool,
}

/// A segment while it is read. Its window has room for all of its text.
struct Draft {
    segment: Segment,
    /// Where the text ends so far.
    end: usize,
    /// Where the current member starts.
    member: usize,
    kept_bytes: usize,
}

impl Draft {
    fn new(mut window: Window, outline: Outline) -> Self {
        let mut text = vec![0; window.start + SEGMENT_BYTES + LONGEST + COPY_STEP];
        text[..window.start].copy_from_slice(&window.text);
        window.text = text;
        let end = window.start;
        let segment = Segment { window, outline, matches: Vec::new(), has_unusual_length: false };
        Self { segment, end, member: 0, kept_bytes: 0 }
    }

    fn room(&self) -> usize {
        (self.segment.window.start + SEGMENT_BYTES).saturating_sub(self.end)
    }

    fn is_full(&self) -> bool {
        self.room() == 0 || self.segment.outline.pieces.len() >= SEGMENT_PIECES || self.kept_bytes >= KEPT_BYTES
    }

    fn push(&mut self, piece: Piece) {
        if let Piece::Header(bits) | Piece::Bits(bits) = &piece {
            self.kept_bytes += bits.bytes.len();
        }
        self.segment.outline.pieces.push(piece);
    }

    fn store(&mut self, bytes: &[u8]) {
        self.segment.window.text[self.end..self.end + bytes.len()].copy_from_slice(bytes);
        self.end += bytes.len();
        match self.segment.outline.pieces.last_mut() {
            Some(Piece::Stored(size)) => *size += bytes.len(),
            _ => self.push(Piece::Stored(bytes.len())),
        }
    }
}

enum Next {
    Member,
    Block,
    Tokens { header: Bits, tables: Tables },
    Stored(usize),
    Trailer,
    Raw,
    Nothing,
}

pub struct Parser<'a> {
    layer: BitReader<'a>,
    next: Next,
    is_last_block: bool,
    /// That of the next segment.
    window: Window,
}

impl<'a> Parser<'a> {
    pub fn new(layer: &'a mut dyn Read) -> io::Result<Self> {
        let mut layer = BitReader::new(layer);
        let next = if starts_member(&mut layer)? { Next::Member } else { Next::Raw };
        Ok(Self { layer, next, is_last_block: false, window: Window::default() })
    }

    /// `None` at the end of the layer.
    pub fn segment(&mut self) -> io::Result<Option<Segment>> {
        let mut outline = Outline { first_bit: self.layer.bits_into_byte(), ..Outline::default() };
        if let Next::Tokens { header, .. } = &self.next {
            outline.open_block = header.clone();
        }
        let mut draft = Draft::new(std::mem::take(&mut self.window), outline);
        while !draft.is_full() && !matches!(self.next, Next::Nothing) {
            self.next = self.step(&mut draft)?;
        }

        let mut segment = draft.segment;
        if segment.outline.pieces.is_empty() {
            return Ok(None);
        }
        segment.window.text.truncate(draft.end);
        self.window = segment.window.next(segment.outline.last_member(segment.window.start));
        Ok(Some(segment))
    }

    /// Adds two pieces at most.
    fn step(&mut self, draft: &mut Draft) -> io::Result<Next> {
        match std::mem::replace(&mut self.next, Next::Nothing) {
            Next::Member => {
                draft.push(Piece::Bits(self.gzip_header()?));
                draft.push(Piece::Member);
                draft.member = draft.end;
                Ok(Next::Block)
            }
            Next::Block => self.block_header(draft),
            Next::Tokens { header, tables } => {
                let start = draft.end;
                let block_has_ended = read_tokens(&mut self.layer, &tables, draft)?;
                draft.push(Piece::Tokens(draft.end - start));
                if !block_has_ended {
                    return Ok(Next::Tokens { header, tables });
                }
                draft.push(Piece::EndOfBlock);
                Ok(self.after_block())
            }
            Next::Stored(0) => Ok(self.after_block()),
            Next::Stored(left) => {
                let bytes = self.layer.take_bytes(left.min(draft.room()))?;
                draft.store(bytes);
                Ok(Next::Stored(left - bytes.len()))
            }
            Next::Trailer => {
                let mut bits = Bits::default();
                for width in [self.layer.bits_to_next_byte(), 32, 32] {
                    self.copy(width, &mut bits)?;
                }
                draft.push(Piece::Bits(bits));
                Ok(if self.layer.is_at_end()? { Next::Nothing } else { Next::Member })
            }
            Next::Raw if !self.layer.is_at_end()? => {
                draft.store(self.layer.take_bytes(draft.room())?);
                Ok(Next::Raw)
            }
            Next::Raw | Next::Nothing => Ok(Next::Nothing),
        }
    }

    fn copy(&mut self, width: u32, to: &mut Bits) -> io::Result<u32> {
        let value = self.layer.take(width)?;
        to.push(value, width);
        Ok(value)
    }

    /// RFC 1952 gives the fields.
    fn gzip_header(&mut self) -> io::Result<Bits> {
        const CHECKSUM: u32 = 2;
        const EXTRA: u32 = 4;
        const NAME: u32 = 8;
        const COMMENT: u32 = 16;
        require(starts_member(&mut self.layer)?, "something else follows its gzip")?;
        let mut bits = Bits::default();
        let flags = self.copy(32, &mut bits)? >> 24;
        self.copy(32, &mut bits)?;
        self.copy(16, &mut bits)?;
        if flags & EXTRA != 0 {
            for _ in 0..self.copy(16, &mut bits)? {
                self.copy(8, &mut bits)?;
            }
        }
        for field in [NAME, COMMENT] {
            while flags & field != 0 && self.copy(8, &mut bits)? != 0 {
                require(bits.bytes.len() <= GZIP_HEADER_BYTES, "its gzip has an overlong header")?;
            }
        }
        if flags & CHECKSUM != 0 {
            self.copy(16, &mut bits)?;
        }
        Ok(bits)
    }

    fn block_header(&mut self, draft: &mut Draft) -> io::Result<Next> {
        let mut bits = Bits::default();
        let header = BlockHeader::read(&mut |width| self.copy(width, &mut bits))?;
        self.is_last_block = header.is_last;
        if let Some(codes) = header.codes {
            draft.push(Piece::Header(bits.clone()));
            return Ok(Next::Tokens { header: bits, tables: Tables::new(&codes) });
        }
        self.copy(self.layer.bits_to_next_byte(), &mut bits)?;
        let size = self.copy(32, &mut bits)? & 0xffff;
        draft.push(Piece::Bits(bits));
        Ok(Next::Stored(size as usize))
    }

    fn after_block(&self) -> Next {
        if self.is_last_block { Next::Trailer } else { Next::Block }
    }
}

fn starts_member(layer: &mut BitReader<'_>) -> io::Result<bool> {
    Ok(lowest(layer.peek()?, 24) == GZIP_MAGIC)
}

/// Until the block ends or the segment is full. Gives whether the block has ended.
fn read_tokens(layer: &mut BitReader<'_>, tables: &Tables, draft: &mut Draft) -> io::Result<bool> {
    let full = draft.end + draft.room();
    let text = &mut draft.segment.window.text[..];
    let mut at = draft.end;
    while at < full {
        let bits = layer.peek()?;
        let symbol = tables.literals.find(bits);
        if symbol.meaning == Meaning::Literal {
            layer.skip(symbol.width())?;
            text[at] = symbol.least as u8;
            at += 1;
            continue;
        }
        if symbol.meaning != Meaning::Number {
            require(symbol.meaning == Meaning::EndOfBlock, UNKNOWN_CODE)?;
            layer.skip(symbol.width())?;
            draft.end = at;
            return Ok(true);
        }

        let length = symbol.value(bits);
        if length == LONGEST && usize::from(symbol.least) != LONGEST {
            draft.segment.has_unusual_length = true;
        }
        let bits = bits >> symbol.width();
        let distance_symbol = tables.distances.find(bits);
        let distance = distance_symbol.value(bits);
        layer.skip(symbol.width() + distance_symbol.width())?;
        if distance == 0 || distance > at - draft.member {
            return Err(invalid("its gzip has an invalid distance"));
        }
        repeat_text(text, at, length, distance);
        draft.segment.matches.push(PlacedMatch { start: at as u32, token: Token::repeat(length, distance) });
        at += length;
    }
    draft.end = at;
    Ok(false)
}

#[inline]
fn repeat_text(text: &mut [u8], start: usize, length: usize, distance: usize) {
    let end = start + length;
    if distance >= COPY_STEP {
        let mut at = start;
        while at < end {
            text.copy_within(at - distance..at - distance + COPY_STEP, at);
            at += COPY_STEP;
        }
    } else if distance == 1 {
        let byte = text[start - 1];
        text[start..end].fill(byte);
    } else {
        // The match overlaps the text that it makes.
        for at in start..end {
            text[at] = text[at - distance];
        }
    }
}
