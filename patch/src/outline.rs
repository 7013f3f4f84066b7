//! How a patch has the outline of a segment.

use crate::deflate::LONGEST;
use crate::deflate::parse::{Outline, Piece, SEGMENT_BYTES, SEGMENT_PIECES};
use crate::frames::{put_bits, put_frame, put_number, take_at_most, take_bits, take_frame, take_number};
use crate::{invalid, require};
use std::io::{self, BufRead};

const OUTLINE_BYTES: usize = 2 << 20;

const TOKENS: usize = 0;
const END_OF_BLOCK: usize = 1;
const HEADER: usize = 2;
const BITS: usize = 3;
const STORED: usize = 4;
const MEMBER: usize = 5;

pub fn put(outline: &Outline, to: &mut Vec<u8>) -> io::Result<()> {
    let mut bytes = Vec::new();
    put_number(outline.first_bit as usize, &mut bytes);
    put_bits(&outline.open_block, &mut bytes);
    put_number(outline.pieces.len(), &mut bytes);
    for piece in &outline.pieces {
        put_number(kind_of(piece), &mut bytes);
        match piece {
            Piece::Tokens(size) | Piece::Stored(size) => put_number(*size, &mut bytes),
            Piece::Header(bits) | Piece::Bits(bits) => put_bits(bits, &mut bytes),
            Piece::EndOfBlock | Piece::Member => {}
        }
    }
    put_frame(&bytes, &[], to)
}

fn kind_of(piece: &Piece) -> usize {
    match piece {
        Piece::Tokens(_) => TOKENS,
        Piece::EndOfBlock => END_OF_BLOCK,
        Piece::Header(_) => HEADER,
        Piece::Bits(_) => BITS,
        Piece::Stored(_) => STORED,
        Piece::Member => MEMBER,
    }
}

/// Also gives the size of the segment's text.
pub fn take(from: &mut impl BufRead) -> io::Result<(Outline, usize)> {
    let bytes = take_frame(from, &[], OUTLINE_BYTES)?;
    let bytes = &mut &bytes[..];
    let first_bit = take_at_most(bytes, 7)? as u32;
    let open_block = take_bits(bytes)?;
    let mut pieces = Vec::new();
    let mut text_size = 0;
    for _ in 0..take_at_most(bytes, SEGMENT_PIECES + 1)? {
        let piece = match take_number(bytes)? {
            TOKENS => Piece::Tokens(take_number(bytes)?),
            END_OF_BLOCK => Piece::EndOfBlock,
            HEADER => Piece::Header(take_bits(bytes)?),
            BITS => Piece::Bits(take_bits(bytes)?),
            STORED => Piece::Stored(take_number(bytes)?),
            MEMBER => Piece::Member,
            _ => return Err(invalid("a segment has an unknown piece")),
        };
        if let Piece::Tokens(size) | Piece::Stored(size) = piece {
            text_size += size;
        }
        pieces.push(piece);
    }
    require(text_size < SEGMENT_BYTES + LONGEST, "a segment has too much text")?;
    require(bytes.is_empty(), "a segment has more pieces than it states")?;
    Ok((Outline { first_bit, open_block, pieces }, text_size))
}
