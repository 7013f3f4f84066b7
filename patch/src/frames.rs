//! What both formats are written in: numbers, runs of bits, and zstd frames.

use crate::deflate::bits::Bits;
use crate::{invalid, require};
use std::io::{self, BufRead, Read, Write};

const CUT_SHORT: &str = "it is cut short";
const OVER_THE_LIMIT: &str = "a segment is over the limit";
/// Enough for zstd to reach from the end of a segment to the start of its prefix.
const WINDOW_LOG: u32 = 26;
const NUMBER_BYTES: u32 = 6;
const LEVEL: i32 = 12;

/// Seven bits in each byte, the lowest first. The eighth says that more follow.
pub fn put_number(mut number: usize, to: &mut Vec<u8>) {
    while number >= 0x80 {
        to.push(number as u8 | 0x80);
        number >>= 7;
    }
    to.push(number as u8);
}

#[inline]
pub fn take_number(from: &mut impl Read) -> io::Result<usize> {
    let mut number = 0;
    for place in 0..NUMBER_BYTES {
        let mut byte = [0];
        require(from.read(&mut byte)? == 1, CUT_SHORT)?;
        number |= usize::from(byte[0] & 0x7f) << (7 * place);
        if byte[0] < 0x80 {
            return Ok(number);
        }
    }
    Err(invalid("a number is too large"))
}

pub fn take_at_most(from: &mut impl Read, limit: usize) -> io::Result<usize> {
    let number = take_number(from)?;
    require(number <= limit, OVER_THE_LIMIT)?;
    Ok(number)
}

pub fn take_bytes<'a>(from: &mut &'a [u8], count: usize) -> io::Result<&'a [u8]> {
    from.split_off(..count).ok_or_else(|| invalid(CUT_SHORT))
}

pub fn put_bits(bits: &Bits, to: &mut Vec<u8>) {
    put_number(bits.count, to);
    to.extend_from_slice(&bits.bytes);
}

pub fn take_bits(from: &mut &[u8]) -> io::Result<Bits> {
    let count = take_number(from)?;
    Ok(Bits { bytes: take_bytes(from, count.div_ceil(8))?.to_vec(), count })
}

/// Their count, and the bytes as they are.
pub fn put_sized(bytes: &[u8], to: &mut Vec<u8>) {
    put_number(bytes.len(), to);
    to.extend_from_slice(bytes);
}

pub fn take_sized(from: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let size = take_at_most(from, limit)?;
    let mut bytes = Vec::new();
    from.take(size as u64).read_to_end(&mut bytes)?;
    require(bytes.len() == size, CUT_SHORT)?;
    Ok(bytes)
}

pub fn put_frame(bytes: &[u8], prefix: &[u8], to: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), LEVEL, prefix)?;
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    encoder.window_log(WINDOW_LOG)?;
    encoder.write_all(bytes)?;
    put_sized(&encoder.finish()?, to);
    Ok(())
}

/// What the next zstd frame holds, which may be `limit` bytes at most.
pub fn take_frame(from: &mut impl BufRead, prefix: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let size = take_number(from)?;
    let mut frame = from.take(size as u64);
    let mut decoder = zstd::Decoder::with_ref_prefix(&mut frame, prefix)?.single_frame();
    decoder.window_log_max(WINDOW_LOG)?;
    let mut bytes = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    require(bytes.len() <= limit, OVER_THE_LIMIT)?;
    require(frame.limit() == 0, "a frame has another size than it states")?;
    Ok(bytes)
}
