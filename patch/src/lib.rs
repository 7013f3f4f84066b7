//! Patches that rebuild a layer, bit for bit, from older layers. `docs/patch-format.md` gives the format. Start with [`make()`].
//!
//! A layer's *text* is what it has without its gzip. A patch has the new text as changes to the old text, and then the *tokens*
//! that the compressor made of it. Those cost little, because they can be guessed: where the text is old, a compressor nearly always
//! chooses what it chose in the old layer, and elsewhere a predictor imitates it.
//!
//! Released patches must open for ever, so nothing that [`apply()`] runs may ever give another result.

// These keep the code plain.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::from_iter_instead_of_collect,
    clippy::needless_for_each,
    clippy::struct_excessive_bools,
    clippy::too_many_lines
)]

mod apply;
mod base;
mod compare;
mod deflate;
mod format1;
mod frames;
mod make;
mod outline;
mod pipeline;
mod predict;
mod text;
mod tokens;

pub use apply::apply;
pub use base::{Base, unpack};
pub use make::make;
pub use text::sketch::Sketch;

use std::io;

/// That of the patches that [`make()`] writes.
pub const FORMAT: u32 = 2;
const MAGIC: &[u8] = b"ociseed patch 2\n";

#[cold]
fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[inline]
fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}
