//! Writes a patch. Its choices may change from release to release, since any of them gives the same layer.

use crate::base::Base;
use crate::deflate::Token;
use crate::deflate::codes::Codes;
use crate::deflate::parse::{Parser, Piece, PlacedMatch, Segment};
use crate::frames::{put_number, put_sized};
use crate::predict::{PREDICTORS, Predictor};
use crate::text::{self, Stretch, align};
use crate::tokens::{Encoder, Model};
use crate::{MAGIC, outline, pipeline, require};
use std::io::{self, Read, Write};

/// So many runs of so many matches are enough to tell compressors apart. In some text they all choose alike.
const SAMPLE_RUNS: usize = 8;
const SAMPLE_RUN_MATCHES: usize = 256;
/// Go's default level before 1.27.
const USUAL_PREDICTOR: usize = 1;

/// Writes a patch that gives `layer` from `bases`. A gzip that is invalid or very odd is an error.
pub fn make(layer: &mut dyn Read, bases: &[&Base], to: &mut dyn Write) -> io::Result<()> {
    for base in bases {
        base.index();
    }
    let mut parser = Parser::new(layer)?;
    to.write_all(MAGIC)?;
    pipeline::in_order(|| parser.segment(), |segment| encode(&segment, bases), |bytes| to.write_all(&bytes))
}

fn encode(segment: &Segment, bases: &[&Base]) -> io::Result<Vec<u8>> {
    require(!segment.has_unusual_length, "its gzip spells a length in an unusual way")?;
    let stretches = align::stretches(&segment.window, bases);
    let predictor = best_predictor(segment)?;
    let mut bytes = Vec::new();
    outline::put(&segment.outline, &mut bytes)?;
    text::put(&segment.window, &stretches, bases, &mut bytes)?;
    put_number(predictor, &mut bytes);
    put_sized(&encode_tokens(segment, predictor, &stretches, bases)?, &mut bytes);
    Ok(bytes)
}

fn encode_tokens(segment: &Segment, predictor: usize, stretches: &[Stretch], bases: &[&Base]) -> io::Result<Vec<u8>> {
    let predictor = Predictor::new(predictor, &segment.window)?;
    let mut model = Model::new(Encoder::default(), predictor, stretches, bases);
    let mut codes = Codes::of_open_block(&segment.outline.open_block)?;
    let mut matches = &segment.matches[..];
    let mut at = segment.window.start;
    for piece in &segment.outline.pieces {
        match piece {
            Piece::Tokens(size) => {
                let end = at + size;
                while at < end {
                    let token = take_token(&mut matches, at);
                    model.code(at, end, &codes, token)?;
                    at += token.length();
                }
            }
            Piece::Header(header) => codes = Codes::of(header)?,
            Piece::Stored(size) => at += size,
            Piece::Member => model.start_member(at),
            Piece::EndOfBlock | Piece::Bits(_) => {}
        }
    }
    Ok(model.into_coder().finish())
}

#[inline]
fn take_token(matches: &mut &[PlacedMatch], at: usize) -> Token {
    match matches.split_first() {
        Some((placed, rest)) if placed.start as usize == at => {
            *matches = rest;
            placed.token
        }
        _ => Token::LITERAL,
    }
}

/// By their misses in a sample of the segment's matches. The usual one also serves best for compressors that none of them imitates.
fn best_predictor(segment: &Segment) -> io::Result<usize> {
    let mut sample = Vec::new();
    for part in segment.matches.chunks(segment.matches.len() / SAMPLE_RUNS + 1) {
        sample.extend(part.iter().take(SAMPLE_RUN_MATCHES));
    }
    let mut best = USUAL_PREDICTOR;
    let mut misses_to_beat = count_misses(Predictor::new(best, &segment.window)?, &sample, usize::MAX) / 2;
    for number in 0..PREDICTORS {
        if number == USUAL_PREDICTOR || misses_to_beat == 0 {
            continue;
        }
        let misses = count_misses(Predictor::new(number, &segment.window)?, &sample, misses_to_beat);
        if misses < misses_to_beat {
            best = number;
            misses_to_beat = misses / 2;
        }
    }
    Ok(best)
}

/// Up to `limit`.
fn count_misses(mut predictor: Predictor<'_>, sample: &[PlacedMatch], limit: usize) -> usize {
    sample.iter().filter(|placed| predictor.predict(placed.start as usize) != placed.token).take(limit).count()
}
