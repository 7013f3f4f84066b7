//! Rebuilds a layer from a patch.

use crate::bits::BitWriter;
use crate::codes::Codes;
use crate::container::{self, MAGIC, SCRIPT_BYTES, TEXT_BYTES, take_frame, take_number, take_pages};
use crate::predict::Predictor;
use crate::window::Window;
use crate::{Text, invalid, require, script};
use std::io::{self, BufRead, BufReader, Read, Write};

/// No gzip of a whole segment is this small. Without the limit, a patch could ask for any amount of work and give nothing.
const LEAST_SEGMENT_BYTES: u64 = 4096;

/// Writes `size` bytes or fails, and never writes more. The caller checks their digest.
pub fn apply(patch: &mut dyn Read, bases: &mut [&mut dyn Text], size: u64, to: &mut dyn Write) -> io::Result<()> {
    let (mut patch, mut magic) = (BufReader::new(patch), Vec::new());
    patch.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    require(magic == MAGIC, "it is not a patch that this release reads")?;
    let (mut window, mut codes, mut layer, mut left) =
        (Window::default(), Codes::default(), BitWriter::default(), size);
    while left > 0 {
        let mut script = Vec::new();
        take_frame(&mut patch, &[], SCRIPT_BYTES, &mut script)?;
        let mut script = &script[..];
        let prefix = container::prefix(&take_pages(&mut script)?, bases)?;
        take_frame(&mut patch, &prefix, TEXT_BYTES, &mut window.text)?;
        let predictor = Predictor::new(take_number(&mut script)?, &window);
        let predictor = predictor.ok_or_else(|| invalid("it names an unknown predictor"))?;
        let member = script::run(script, &window, predictor, &mut codes, &mut layer)?;
        window.slide(member);
        let written = layer.drain(left, to)?;
        left -= written;
        require(left == 0 || written >= LEAST_SEGMENT_BYTES, "it gives fewer bytes than the layer has")?;
    }
    require(layer.is_aligned() && patch.fill_buf()?.is_empty(), "it gives more bytes than the layer has")
}
