//! Applies the patches of format 1, which sticks of earlier releases have. Nothing makes them any more.
//!
//! A segment has its text, and a script. Each step of the script starts with one number. Its lowest three bits are an operation,
//! and the rest count the predicted tokens before that.

use crate::apply::Output;
use crate::base::Base;
use crate::compare::repeated;
use crate::deflate::bits::BitWriter;
use crate::deflate::codes::{Codes, END_OF_BLOCK};
use crate::deflate::window::Window;
use crate::deflate::{FARTHEST, LONGEST, SHORTEST, Token};
use crate::frames::{take_bits, take_frame, take_number};
use crate::predict::Predictor;
use crate::text::pages;
use crate::{invalid, require};
use std::io::{self, BufRead};

pub const MAGIC: &[u8] = b"ociseed patch 1\n";
const SCRIPT_BYTES: usize = 64 << 20;
const TEXT_BYTES: usize = (8 << 20) + LONGEST;
const PREFIX_PAGES: usize = 384;
const RANKS: usize = 128;

const LITERAL: usize = 0;
const RANKED: usize = 1;
const MATCH: usize = 2;
const END: usize = 3;
const HEADER: usize = 4;
const BITS: usize = 5;
const STORED: usize = 6;

const TOO_FAR: &str = "its script goes beyond its text";
const INVALID_MATCH: &str = "a match is invalid";

pub fn apply(patch: &mut impl BufRead, bases: &[&Base], output: &mut Output<'_>) -> io::Result<()> {
    let mut window = Window::default();
    let mut codes = Codes::default();
    while !patch.fill_buf()?.is_empty() {
        let script = take_frame(patch, &[], SCRIPT_BYTES)?;
        let mut script = &script[..];
        let prefix = pages::join(&pages::take(&mut script, PREFIX_PAGES)?, bases)?;
        window.text.append(&mut take_frame(patch, &prefix, TEXT_BYTES)?);
        let predictor = Predictor::new(take_number(&mut script)?, &window)?;

        let first_bit = output.next_bit();
        let bits = BitWriter::from_bit(first_bit);
        let mut run = Run { text: &window.text, at: window.start, member: None, predictor, codes, bits };
        while !script.is_empty() {
            run.step(&mut script)?;
        }
        require(run.at == window.text.len(), "its script ends before its text")?;
        output.append(first_bit, run.bits)?;
        codes = run.codes;
        window = window.next(run.member);
    }
    Ok(())
}

/// A script while it runs.
struct Run<'a> {
    text: &'a [u8],
    at: usize,
    /// Where the last member to start in this segment did so.
    member: Option<usize>,
    predictor: Predictor<'a>,
    codes: Codes,
    bits: BitWriter,
}

impl Run<'_> {
    fn step(&mut self, script: &mut &[u8]) -> io::Result<()> {
        let step = take_number(script)?;
        for _ in 0..step >> 3 {
            let guess = self.predict()?;
            self.write(self.codes.or_literal(guess))?;
        }
        match step & 7 {
            LITERAL => {
                self.predict()?;
                self.write(Token::LITERAL)?;
            }
            RANKED => {
                self.predict()?;
                let token = self.ranked(take_number(script)?)?;
                self.write(token)?;
            }
            MATCH => {
                self.predict()?;
                let length = take_number(script)?;
                let distance = take_number(script)?;
                require((SHORTEST..=LONGEST).contains(&length) && distance <= FARTHEST, INVALID_MATCH)?;
                self.write(Token::repeat(length, distance))?;
            }
            END => self.codes.write_symbol(END_OF_BLOCK, &mut self.bits)?,
            HEADER => {
                let header = take_bits(script)?;
                self.bits.put_bits(&header);
                self.codes = Codes::of(&header)?;
            }
            BITS => self.bits.put_bits(&take_bits(script)?),
            STORED => {
                let end = self.at + take_number(script)?;
                self.bits.put_bytes(self.text.get(self.at..end).ok_or_else(|| invalid(TOO_FAR))?)?;
                self.at = end;
            }
            _ => {
                self.predictor.start_member(self.at);
                self.member = Some(self.at);
            }
        }
        require(self.at <= self.text.len(), TOO_FAR)
    }

    fn predict(&mut self) -> io::Result<Token> {
        require(self.at < self.text.len(), TOO_FAR)?;
        Ok(self.predictor.predict(self.at))
    }

    /// The match with that place of the hash chain, as long as it can be.
    fn ranked(&mut self, rank: usize) -> io::Result<Token> {
        let earlier = self.predictor.chains.earlier(self.at).take(RANKS).nth(rank);
        let earlier = earlier.ok_or_else(|| invalid(INVALID_MATCH))?;
        let length = repeated(self.text, earlier, self.at, LONGEST.min(self.text.len() - self.at));
        Ok(Token::repeat(length, self.at - earlier))
    }

    fn write(&mut self, token: Token) -> io::Result<()> {
        self.codes.write_token(token, self.text[self.at], &mut self.bits)?;
        self.at += token.length();
        Ok(())
    }
}
