//! Takes a layer apart into its text and the items that spell it.

use crate::bits::{BitReader, Bits};
use crate::codes::{Codes, Decoder, Match, Token};
use crate::window::{SEGMENT_BYTES, Window};
use crate::{GZIP_MAGIC, require};
use std::io::{self, BufRead};

/// Bounds the memory for a segment. An item counts once, and so does each byte that it keeps.
const SEGMENT_WEIGHT: usize = 2 << 20;
const GZIP_HEADER_BYTES: usize = 256 << 10;

pub enum Item {
    Literals(usize),
    Match(Match),
    EndOfBlock,
    /// That of a block with Huffman codes.
    Header(Box<Bits>),
    /// Any other header, a trailer, or padding.
    Bits(Box<Bits>),
    /// So much of the text, as it is.
    Stored(usize),
    /// A gzip member starts, and no match reaches before it.
    Member,
}

enum Next {
    Member,
    Block,
    Tokens(Decoder),
    Stored(usize),
    Trailer,
    Raw,
    Nothing,
}

#[derive(Default)]
pub struct Segment {
    pub items: Vec<Item>,
    /// Where in the window its last member starts.
    pub member: Option<usize>,
    kept_bytes: usize,
}

impl Segment {
    fn keep(&mut self, item: fn(Box<Bits>) -> Item, bits: Bits) {
        self.kept_bytes += size_of::<Bits>() + bits.bytes.len();
        self.items.push(item(bits.into()));
    }

    fn has_room(&self, window: &Window) -> bool {
        window.segment().len() < SEGMENT_BYTES && self.items.len() + self.kept_bytes < SEGMENT_WEIGHT
    }
}

pub struct Parser<'a> {
    layer: BitReader<'a>,
    next: Next,
    is_last_block: bool,
}

impl<'a> Parser<'a> {
    pub fn new(layer: &'a mut dyn BufRead) -> io::Result<Self> {
        let mut layer = BitReader::new(layer);
        let next = if starts_member(&mut layer)? { Next::Member } else { Next::Raw };
        Ok(Self { layer, next, is_last_block: false })
    }

    /// Appends its text to `window`. At the end of the layer it has no items.
    pub fn segment(&mut self, window: &mut Window) -> io::Result<Segment> {
        let mut segment = Segment::default();
        while segment.has_room(window) {
            let room = SEGMENT_BYTES - window.segment().len();
            self.next = match std::mem::replace(&mut self.next, Next::Nothing) {
                Next::Member => {
                    segment.keep(Item::Bits, self.gzip_header()?);
                    segment.items.push(Item::Member);
                    segment.member = Some(window.text.len());
                    Next::Block
                }
                Next::Block => self.block_header(&mut segment)?,
                Next::Tokens(decoder) => self.tokens(decoder, &mut segment, window)?,
                Next::Stored(0) => self.after_block(),
                Next::Stored(left) => {
                    let count = self.layer.read_bytes(left.min(room), &mut window.text)?;
                    require(count > 0, "its gzip is cut short")?;
                    segment.items.push(Item::Stored(count));
                    Next::Stored(left - count)
                }
                Next::Trailer => {
                    let mut bits = Bits::default();
                    for width in [self.layer.bits_to_next_byte(), 32, 32] {
                        self.copy(width, &mut bits)?;
                    }
                    segment.keep(Item::Bits, bits);
                    if self.layer.is_at_end()? { Next::Nothing } else { Next::Member }
                }
                Next::Raw if !self.layer.is_at_end()? => {
                    segment.items.push(Item::Stored(self.layer.read_bytes(room, &mut window.text)?));
                    Next::Raw
                }
                Next::Raw | Next::Nothing => break,
            };
        }
        Ok(segment)
    }

    fn copy(&mut self, width: u32, to: &mut Bits) -> io::Result<u32> {
        self.layer.take(width).inspect(|value| to.push(*value, width))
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
        for _ in 0..if flags & EXTRA == 0 { 0 } else { self.copy(16, &mut bits)? } {
            self.copy(8, &mut bits)?;
        }
        for field in [NAME, COMMENT] {
            while flags & field != 0 && self.copy(8, &mut bits)? != 0 {
                require(bits.bytes.len() <= GZIP_HEADER_BYTES, "its gzip has an overlong header")?;
            }
        }
        self.copy(if flags & CHECKSUM == 0 { 0 } else { 16 }, &mut bits)?;
        Ok(bits)
    }

    fn block_header(&mut self, segment: &mut Segment) -> io::Result<Next> {
        let mut bits = Bits::default();
        let (is_last, codes) = Codes::read_header(&mut |width| self.copy(width, &mut bits))?;
        self.is_last_block = is_last;
        if let Some(codes) = codes {
            segment.keep(Item::Header, bits);
            return Ok(Next::Tokens(Decoder::new(&codes)));
        }
        self.copy(self.layer.bits_to_next_byte(), &mut bits)?;
        let size = self.copy(32, &mut bits)? & 0xffff;
        segment.keep(Item::Bits, bits);
        Ok(Next::Stored(size as usize))
    }

    fn tokens(&mut self, decoder: Decoder, segment: &mut Segment, window: &mut Window) -> io::Result<Next> {
        while segment.has_room(window) {
            match decoder.read(&mut self.layer)? {
                Token::Literal(byte) => {
                    window.text.push(byte);
                    match segment.items.last_mut() {
                        Some(Item::Literals(count)) => *count += 1,
                        _ => segment.items.push(Item::Literals(1)),
                    }
                }
                Token::Match(found) => {
                    let (text, distance) = (&mut window.text, usize::from(found.distance));
                    require(distance <= text.len() - segment.member.unwrap_or(0), "its gzip has an invalid distance")?;
                    let (from, end) = (text.len() - distance, text.len() + usize::from(found.length));
                    // A match may overlap the text that it makes.
                    while text.len() < end {
                        text.extend_from_within(from..text.len().min(from + end - text.len()));
                    }
                    segment.items.push(Item::Match(found));
                }
                Token::EndOfBlock => {
                    segment.items.push(Item::EndOfBlock);
                    return Ok(self.after_block());
                }
            }
        }
        Ok(Next::Tokens(decoder))
    }

    fn after_block(&self) -> Next {
        if self.is_last_block { Next::Trailer } else { Next::Block }
    }
}

fn starts_member(layer: &mut BitReader<'_>) -> io::Result<bool> {
    Ok(layer.peek(24)?.to_le_bytes()[..3] == GZIP_MAGIC)
}
