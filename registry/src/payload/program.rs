//! A program that travels as a payload does: as gzip, cut into chunks.

use super::{ChunkFolder, chunk_name};
use crate::digest::Digest;
use crate::{Error, Result, limits};
use flate2::bufread::GzDecoder;
use std::io::Read;
use std::sync::Arc;

/// Gives it only if it has this checksum.
pub fn read_program(folder: Arc<dyn ChunkFolder>, sha256: &Digest) -> Result<Vec<u8>> {
    let present = folder.names()?;
    let names: Vec<String> = (0..present.len()).map(chunk_name).take_while(|name| present.contains(name)).collect();
    let mut program = Vec::new();
    let (inflated, _) = super::joined::read(folder, names, |gzip| {
        GzDecoder::new(gzip).take(limits::PROGRAM_BYTES).read_to_end(&mut program)
    })?;
    inflated.map_err(|cause| Error::malformed("the gzip in its chunks", &cause))?;
    let actual = Digest::of(&program);
    if actual != *sha256 {
        return Err(Error::malformed("the program", &format_args!("its checksum is {actual}, and not {sha256}")));
    }
    Ok(program)
}
