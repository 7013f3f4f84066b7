//! Writes a patch.

use crate::codes::Codes;
use crate::container::{self, MAGIC, WINDOW_LOG, put_frame, put_number, put_pages};
use crate::pages::Index;
use crate::parse::{Item, Parser};
use crate::predict::Predictor;
use crate::window::Window;
use crate::{Text, invalid, script};
use std::io::{self, BufReader, Read, Write};

const LEVEL: i32 = 12;
/// So many items are enough to tell compressors apart.
const SAMPLE_ITEMS: usize = 16 << 10;

/// Writes a patch that gives `layer` from `bases`. A gzip that is invalid or very odd is an error.
pub fn make(layer: &mut dyn Read, bases: &mut [&mut dyn Text], to: &mut dyn Write) -> io::Result<()> {
    let (index, mut layer) = (Index::of(bases)?, BufReader::with_capacity(64 << 10, layer));
    let (mut parser, mut window, mut codes) = (Parser::new(&mut layer)?, Window::default(), Codes::default());
    to.write_all(MAGIC)?;
    loop {
        let segment = parser.segment(&mut window)?;
        if segment.items.is_empty() {
            return Ok(());
        }
        let (pages, number) = (index.pages_for(window.segment()), best_predictor(&segment.items, &window, &codes)?);
        let predictor = Predictor::new(number, &window).ok_or_else(|| invalid("there is no predictor"))?;
        let mut script = Vec::new();
        put_pages(&pages, &mut script);
        put_number(number, &mut script);
        script::write(&segment.items, &window, predictor, &mut codes, &mut script)?;
        put_frame(&compress(&script, &[])?, to)?;
        put_frame(&compress(window.segment(), &container::prefix(&pages, bases)?)?, to)?;
        window.slide(segment.member);
    }
}

/// The one with the shortest script for the start of the segment. A slower one must be clearly better.
fn best_predictor(items: &[Item], window: &Window, codes: &Codes) -> io::Result<usize> {
    let (sample, mut best) = (&items[..items.len().min(SAMPLE_ITEMS)], (usize::MAX, 0));
    for (number, predictor) in (0..).map_while(|number| Predictor::new(number, window)).enumerate() {
        let mut script = Vec::new();
        script::write(sample, window, predictor, &mut codes.clone(), &mut script)?;
        if script.len() + script.len() / 8 < best.0 {
            best = (script.len(), number);
        }
    }
    Ok(best.1)
}

fn compress(bytes: &[u8], prefix: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), LEVEL, prefix)?;
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    encoder.include_checksum(true)?;
    encoder.window_log(WINDOW_LOG)?;
    encoder.long_distance_matching(true)?;
    encoder.write_all(bytes)?;
    encoder.finish()
}
