//! The framing of a patch, and its limits.

use crate::window::SEGMENT_BYTES;
use crate::{Text, codes, invalid, require};
use std::io::{self, Read, SeekFrom, Write};

pub const MAGIC: &[u8] = b"ociseed patch 1\n";
/// Old text is referred to in pages.
pub const PAGE_BYTES: usize = 64 << 10;
pub const PREFIX_PAGES: usize = 384;
pub const TEXT_BYTES: usize = SEGMENT_BYTES + codes::LONGEST;
pub const SCRIPT_BYTES: usize = 64 << 20;
/// Enough for zstd to reach from the end of a segment to the start of its prefix.
pub const WINDOW_LOG: u32 = 26;
pub const CUT_SHORT: &str = "it is cut short";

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
    for shift in (0..35).step_by(7) {
        let mut byte = [0];
        require(from.read(&mut byte)? == 1, CUT_SHORT)?;
        number |= usize::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(number);
        }
    }
    Err(invalid("a number is too large"))
}

pub fn put_frame(frame: &[u8], to: &mut dyn Write) -> io::Result<()> {
    let mut size = Vec::new();
    put_number(frame.len(), &mut size);
    to.write_all(&size).and_then(|()| to.write_all(frame))
}

/// Appends to `to` what the next zstd frame holds, which may be `limit` bytes at most.
pub fn take_frame(from: &mut impl io::BufRead, prefix: &[u8], limit: usize, to: &mut Vec<u8>) -> io::Result<()> {
    let size = take_number(from)?;
    let mut frame = from.take(size as u64);
    let mut decoder = zstd::Decoder::with_ref_prefix(&mut frame, prefix)?.single_frame();
    decoder.window_log_max(WINDOW_LOG)?;
    require(decoder.take(limit as u64 + 1).read_to_end(to)? <= limit, "a segment is over the limit")?;
    require(frame.limit() == 0, "a frame has another size than it states")
}

/// Some pages in a row, of one old text.
pub struct Pages {
    pub base: usize,
    pub first: usize,
    pub count: usize,
}

pub fn put_pages(all: &[Pages], to: &mut Vec<u8>) {
    put_number(all.len(), to);
    all.iter().flat_map(|own| [own.base, own.first, own.count]).for_each(|number| put_number(number, to));
}

pub fn take_pages(from: &mut &[u8]) -> io::Result<Vec<Pages>> {
    const TOO_MANY: &str = "a segment refers to too much old text";
    let runs = take_number(from)?;
    require(runs <= PREFIX_PAGES, TOO_MANY)?;
    let run = |_| Ok(Pages { base: take_number(from)?, first: take_number(from)?, count: take_number(from)? });
    let all: Vec<Pages> = (0..runs).map(run).collect::<io::Result<_>>()?;
    require(all.iter().map(|own| own.count).sum::<usize>() <= PREFIX_PAGES, TOO_MANY).map(|()| all)
}

/// Those pages, joined. The last page of a text may be short.
pub fn prefix(all: &[Pages], bases: &mut [&mut dyn Text]) -> io::Result<Vec<u8>> {
    let mut prefix = Vec::with_capacity(all.iter().map(|own| own.count * PAGE_BYTES).sum());
    for Pages { base, first, count } in all {
        let base = bases.get_mut(*base).ok_or_else(|| invalid("it refers to an old layer that it does not name"))?;
        base.seek(SeekFrom::Start((first * PAGE_BYTES) as u64))?;
        base.take((count * PAGE_BYTES) as u64).read_to_end(&mut prefix)?;
    }
    Ok(prefix)
}
