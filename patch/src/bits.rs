//! Streams of bits, with the lowest bit of each byte first, as deflate has them.

use crate::require;
use std::io::{self, BufRead, Read, Write};

/// A short run of bits that is kept as it is, such as a header.
#[derive(Default)]
pub struct Bits {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Bits {
    pub fn push(&mut self, value: u32, width: u32) {
        for bit in 0..width {
            self.bytes.resize(self.count / 8 + 1, 0);
            self.bytes[self.count / 8] |= ((value >> bit & 1) as u8) << (self.count % 8);
            self.count += 1;
        }
    }
}

pub struct BitReader<'a> {
    source: &'a mut dyn BufRead,
    held: u64,
    count: u32,
}

impl<'a> BitReader<'a> {
    pub fn new(source: &'a mut dyn BufRead) -> Self {
        Self { source, held: 0, count: 0 }
    }

    /// The next bits, up to 32 of them. Past the end they are zeros.
    #[inline]
    pub fn peek(&mut self, width: u32) -> io::Result<u32> {
        while self.count < width {
            let bytes = self.source.fill_buf()?;
            let taken = bytes.len().min((64 - self.count as usize) / 8);
            if taken == 0 {
                break;
            }
            for byte in &bytes[..taken] {
                self.held |= u64::from(*byte) << self.count;
                self.count += 8;
            }
            self.source.consume(taken);
        }
        Ok((self.held & ((1 << width) - 1)) as u32)
    }

    #[inline]
    pub fn take(&mut self, width: u32) -> io::Result<u32> {
        let value = self.peek(width)?;
        require(width <= self.count, "its gzip is cut short")?;
        self.held >>= width;
        self.count -= width;
        Ok(value)
    }

    pub fn bits_to_next_byte(&self) -> u32 {
        self.count % 8
    }

    pub fn is_at_end(&mut self) -> io::Result<bool> {
        self.peek(1).map(|_| self.count == 0)
    }

    /// At the start of a byte, appends up to `limit` bytes to `to`, and gives how many.
    pub fn read_bytes(&mut self, limit: usize, to: &mut Vec<u8>) -> io::Result<usize> {
        let held = limit.min(self.count as usize / 8);
        for _ in 0..held {
            to.push(self.take(8)? as u8);
        }
        Ok(held + (&mut self.source).take((limit - held) as u64).read_to_end(to)?)
    }
}

#[derive(Default)]
pub struct BitWriter {
    bytes: Vec<u8>,
    held: u64,
    count: u32,
}

impl BitWriter {
    /// `value` has no bit beyond `width`, which is 32 at most.
    #[inline]
    pub fn put(&mut self, value: u32, width: u32) {
        self.held |= u64::from(value) << self.count;
        self.count += width;
        if self.count >= 32 {
            self.bytes.extend((self.held as u32).to_le_bytes());
            self.held >>= 32;
            self.count -= 32;
        }
    }

    pub fn put_bits(&mut self, bytes: &[u8], count: usize) {
        for (start, byte) in (0..count).step_by(8).zip(bytes) {
            let width = (count - start).min(8) as u32;
            self.put(u32::from(*byte) & ((1 << width) - 1), width);
        }
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        require(self.is_aligned(), "stored text starts inside a byte")?;
        self.whole_bytes().extend_from_slice(bytes);
        Ok(())
    }

    pub fn is_aligned(&self) -> bool {
        self.count.is_multiple_of(8)
    }

    /// Moves the whole bytes to `to`, and gives how many. More than `limit` are an error, and are not moved.
    pub fn drain(&mut self, limit: u64, to: &mut dyn Write) -> io::Result<u64> {
        let count = self.whole_bytes().len() as u64;
        require(count <= limit, "it gives more bytes than the layer has")?;
        to.write_all(&self.bytes)?;
        self.bytes.clear();
        Ok(count)
    }

    fn whole_bytes(&mut self) -> &mut Vec<u8> {
        while self.count >= 8 {
            self.bytes.push(self.held as u8);
            self.held >>= 8;
            self.count -= 8;
        }
        &mut self.bytes
    }
}
