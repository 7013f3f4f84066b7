//! Streams of bits, with the lowest bit of each byte first, as deflate has them.

use crate::require;
use std::io::{self, Read};

const BUFFER_BYTES: usize = 128 << 10;
const CUT_SHORT: &str = "its gzip is cut short";

/// A short run of bits that is kept as it is, such as a header.
#[derive(Clone, Default)]
pub struct Bits {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Bits {
    pub fn push(&mut self, value: u32, width: u32) {
        for bit in 0..width {
            if self.count.is_multiple_of(8) {
                self.bytes.push(0);
            }
            self.bytes[self.count / 8] |= ((value >> bit & 1) as u8) << (self.count % 8);
            self.count += 1;
        }
    }
}

/// At least 57 bits of `bytes`, from the bit at `position`. Past the end they are zeros.
#[inline]
pub fn bits_at(bytes: &[u8], position: usize) -> u64 {
    let rest = bytes.get(position / 8..).unwrap_or_default();
    let word = match rest.first_chunk() {
        Some(word) => *word,
        None => padded(rest),
    };
    u64::from_le_bytes(word) >> (position % 8)
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 8] {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    word
}

#[inline]
pub fn lowest(bits: u64, width: u32) -> u32 {
    (bits & ((1 << width) - 1)) as u32
}

pub struct BitReader<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// Of the next bit in `buffer`.
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self { source, buffer: Vec::with_capacity(BUFFER_BYTES + 8), position: 0 }
    }

    /// At least the next 57 bits. Past the end they are zeros.
    #[inline]
    pub fn peek(&mut self) -> io::Result<u64> {
        if self.position / 8 + 8 > self.buffer.len() {
            self.refill()?;
        }
        Ok(bits_at(&self.buffer, self.position))
    }

    /// Passes bits that `peek` has shown.
    #[inline]
    pub fn skip(&mut self, width: u32) -> io::Result<()> {
        let position = self.position + width as usize;
        require(position <= 8 * self.buffer.len(), CUT_SHORT)?;
        self.position = position;
        Ok(())
    }

    /// Up to 32 bits.
    pub fn take(&mut self, width: u32) -> io::Result<u32> {
        let value = lowest(self.peek()?, width);
        self.skip(width)?;
        Ok(value)
    }

    /// How many bits of the current byte have been read.
    pub fn bits_into_byte(&self) -> u32 {
        (self.position % 8) as u32
    }

    pub fn bits_to_next_byte(&self) -> u32 {
        (8 - self.bits_into_byte()) % 8
    }

    pub fn is_at_end(&mut self) -> io::Result<bool> {
        self.peek()?;
        Ok(self.position == 8 * self.buffer.len())
    }

    /// From the start of a byte, at least one byte and at most `limit`.
    pub fn take_bytes(&mut self, limit: usize) -> io::Result<&[u8]> {
        require(!self.is_at_end()?, CUT_SHORT)?;
        let start = self.position / 8;
        let end = self.buffer.len().min(start + limit);
        self.position = 8 * end;
        Ok(&self.buffer[start..end])
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.buffer.drain(..self.position / 8);
        self.position %= 8;
        (&mut self.source).take(BUFFER_BYTES as u64).read_to_end(&mut self.buffer)?;
        Ok(())
    }
}

pub struct BitWriter {
    bytes: Vec<u8>,
    held: u64,
    count: u32,
}

impl BitWriter {
    /// It starts with so many zeros, in the place of the bits that its first byte has already.
    pub fn from_bit(first_bit: u32) -> Self {
        Self { bytes: Vec::new(), held: 0, count: first_bit }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
    }

    /// `value` has no bit beyond `width`, which is 32 at most.
    #[inline]
    pub fn put(&mut self, value: u32, width: u32) {
        self.held |= u64::from(value) << self.count;
        self.count += width;
        if self.count >= 32 {
            self.bytes.extend_from_slice(&(self.held as u32).to_le_bytes());
            self.held >>= 32;
            self.count -= 32;
        }
    }

    pub fn put_bits(&mut self, bits: &Bits) {
        for (number, byte) in bits.bytes.iter().enumerate() {
            let width = (bits.count - 8 * number).min(8) as u32;
            self.put(lowest(u64::from(*byte), width), width);
        }
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        require(self.count.is_multiple_of(8), "stored text starts inside a byte")?;
        self.flush();
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Gives the bytes, and how many bits the last one has if it is not full.
    pub fn finish(mut self) -> (Vec<u8>, u32) {
        self.flush();
        if self.count > 0 {
            self.bytes.push(self.held as u8);
        }
        (self.bytes, self.count)
    }

    fn flush(&mut self) {
        while self.count >= 8 {
            self.bytes.push(self.held as u8);
            self.held >>= 8;
            self.count -= 8;
        }
    }
}
