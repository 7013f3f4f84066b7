//! Patches that rebuild a layer, bit for bit, from older layers. `docs/patch-format.md` gives the format.
//!
//! A layer's *text* is what it has without its gzip. A patch has the new text, compressed by zstd against the text of the old
//! layers, and a script that turns that text into the same gzip again. The script is short because a predictor repeats the
//! choices of the compressor, and only its mistakes are written down.
//!
//! Released patches must open for ever, so nothing that [`apply()`] runs may ever give another result. `pages`, and the
//! choices in `make`, may change freely.

mod apply;
mod bits;
mod codes;
mod container;
mod make;
mod pages;
mod parse;
mod predict;
mod script;
mod window;

pub use apply::apply;
pub use make::make;
pub use pages::resembling;

use std::io::{self, Read, Seek};

/// The text of an old layer.
pub trait Text: Read + Seek {}

impl<T: Read + Seek> Text for T {}

const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// What `layer` has without its gzip. Anything else is its own text.
pub fn text_of<'a>(mut layer: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    layer.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut head)?;
    let is_gzip = head == GZIP_MAGIC;
    let whole = io::Cursor::new(head).chain(layer);
    Ok(if is_gzip { Box::new(flate2::read::MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}

#[cold]
fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[inline]
fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}
