//! Rebuilds a layer from a patch.

use crate::base::Base;
use crate::deflate::Token;
use crate::deflate::bits::BitWriter;
use crate::deflate::codes::{Codes, END_OF_BLOCK};
use crate::deflate::parse::{Outline, Piece};
use crate::deflate::window::Window;
use crate::frames::{take_number, take_sized};
use crate::predict::Predictor;
use crate::text::{self, Stretch};
use crate::tokens::{Decoder, Model, TOKEN_BYTES};
use crate::{MAGIC, format1, invalid, outline, pipeline, require};
use std::io::{self, BufRead, BufReader, Read, Write};

/// No gzip of a whole segment is this small. Without the limit, a patch could ask for any amount of work and give nothing.
const LEAST_SEGMENT_BYTES: u64 = 2048;
const TOO_FEW: &str = "it gives fewer bytes than the layer has";
const TOO_MANY: &str = "it gives more bytes than the layer has";

/// Writes `size` bytes or fails, and never writes more. The caller checks their digest.
pub fn apply(patch: &mut dyn Read, bases: &[&Base], size: u64, to: &mut dyn Write) -> io::Result<()> {
    let mut patch = BufReader::new(patch);
    let mut magic = Vec::new();
    patch.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    let mut output = Output { to, left: size, last_bits: 0, next_bit: 0 };
    match &magic[..] {
        MAGIC => {
            let mut window = Window::default();
            pipeline::in_order(
                || read_segment(&mut patch, bases, &mut window),
                |segment| Ok((segment.outline.first_bit, spell(&segment, bases)?)),
                |(first_bit, bits)| output.append(first_bit, bits),
            )?;
        }
        format1::MAGIC => format1::apply(&mut patch, bases, &mut output)?,
        _ => return Err(invalid("it is not a patch that this release reads")),
    }
    require(output.left == 0, TOO_FEW)?;
    require(output.next_bit == 0, TOO_MANY)
}

/// A segment whose text is known, and whose tokens are not yet.
struct Segment {
    window: Window,
    outline: Outline,
    stretches: Vec<Stretch>,
    predictor: usize,
    tokens: Vec<u8>,
}

/// `next_window` has the history of the segment, and afterwards that of the one after it.
fn read_segment(patch: &mut impl BufRead, bases: &[&Base], next_window: &mut Window) -> io::Result<Option<Segment>> {
    if patch.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut window = std::mem::take(next_window);
    let (outline, text_size) = outline::take(patch)?;
    let stretches = text::take(patch, text_size, bases, &mut window)?;
    let predictor = take_number(patch)?;
    let tokens = take_sized(patch, TOKEN_BYTES)?;
    *next_window = window.next(outline.last_member(window.start));
    Ok(Some(Segment { window, outline, stretches, predictor, tokens }))
}

/// The segment's part of the layer.
fn spell(segment: &Segment, bases: &[&Base]) -> io::Result<BitWriter> {
    let Segment { window, outline, .. } = segment;
    let predictor = Predictor::new(segment.predictor, window)?;
    let mut model = Model::new(Decoder::new(&segment.tokens), predictor, &segment.stretches, bases);
    let mut codes = Codes::of_open_block(&outline.open_block)?;
    let mut bits = BitWriter::from_bit(outline.first_bit);
    // A segment's gzip is rarely larger than its text with the history. A buffer that grew would leave its smaller copies behind.
    bits.reserve(window.text.len());
    let mut at = window.start;
    for piece in &outline.pieces {
        match piece {
            Piece::Tokens(size) => {
                let end = at + size;
                while at < end {
                    let token = model.code(at, end, &codes, Token::LITERAL)?;
                    codes.write_token(token, window.text[at], &mut bits)?;
                    at += token.length();
                }
            }
            Piece::EndOfBlock => codes.write_symbol(END_OF_BLOCK, &mut bits)?,
            Piece::Header(header) => {
                bits.put_bits(header);
                codes = Codes::of(header)?;
            }
            Piece::Bits(kept) => bits.put_bits(kept),
            Piece::Stored(size) => {
                bits.put_bytes(&window.text[at..at + size])?;
                at += size;
            }
            Piece::Member => model.start_member(at),
        }
    }
    Ok(bits)
}

/// Joins the segments, which may meet inside a byte, and holds them to the size of the layer.
pub struct Output<'a> {
    to: &'a mut dyn Write,
    left: u64,
    /// What there is so far of the next byte.
    last_bits: u8,
    next_bit: u32,
}

impl Output<'_> {
    pub fn next_bit(&self) -> u32 {
        self.next_bit
    }

    /// `segment` has zeros for the bits before `first_bit`.
    pub fn append(&mut self, first_bit: u32, segment: BitWriter) -> io::Result<()> {
        require(first_bit == self.next_bit, "a segment does not start where the one before it ends")?;
        let (mut bytes, next_bit) = segment.finish();
        if let Some(first) = bytes.first_mut() {
            *first |= self.last_bits;
        }
        self.next_bit = next_bit;
        self.last_bits = if next_bit == 0 { 0 } else { bytes.pop().unwrap_or(0) };

        let size = bytes.len() as u64;
        require(self.left > 0 && size <= self.left, TOO_MANY)?;
        self.left -= size;
        require(self.left == 0 || size >= LEAST_SEGMENT_BYTES, TOO_FEW)?;
        self.to.write_all(&bytes)
    }
}
