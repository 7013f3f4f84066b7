//! A binary arithmetic coder. An answer that was expected takes far less than a bit.
//!
//! It is written here, and not taken from a crate, because its every bit is part of the format.

/// After so many answers, a new one no longer counts for less than the one before it did.
const MEMORY: usize = 255;
const CERTAIN: i32 = 1 << 22;

/// In 65,536ths, how far an answer moves the odds, by the number of answers before it.
const WEIGHTS: [i32; MEMORY + 1] = {
    let mut weights = [0; MEMORY + 1];
    let mut seen = 0;
    while seen <= MEMORY {
        weights[seen] = (2 << 16) / (2 * seen as i32 + 3);
        seen += 1;
    }
    weights
};

/// How likely a yes is, learnt from the earlier answers to one question.
#[derive(Clone, Copy)]
pub struct Odds {
    yes: i32,
    seen: u8,
}

impl Odds {
    pub const EVEN: Self = Self { yes: CERTAIN / 2, seen: 0 };

    #[inline]
    fn learn(&mut self, answer: bool) {
        let error = if answer { CERTAIN - 1 - self.yes } else { -self.yes };
        self.yes += ((i64::from(error) * i64::from(WEIGHTS[usize::from(self.seen)])) >> 16) as i32;
        self.seen = self.seen.saturating_add(1);
    }
}

/// One model serves both directions, so that they cannot disagree.
pub trait Coder {
    /// An encoder writes `answer` and gives it back. A decoder ignores it, and gives the one that was written.
    fn ask(&mut self, odds: &mut Odds, answer: bool) -> bool;
}

/// The numbers that agree with all answers so far, without the leading bytes that they share.
struct Range {
    low: u32,
    high: u32,
}

impl Default for Range {
    fn default() -> Self {
        Self { low: 0, high: u32::MAX }
    }
}

impl Range {
    /// The highest number that means yes.
    #[inline]
    fn border(&self, odds: Odds) -> u32 {
        self.low + ((u64::from(self.high - self.low) * odds.yes as u64) >> CERTAIN.ilog2()) as u32
    }

    #[inline]
    fn narrow(&mut self, border: u32, answer: bool) {
        if answer {
            self.high = border;
        } else {
            self.low = border + 1;
        }
    }

    #[inline]
    fn take_shared_byte(&mut self) -> Option<u8> {
        if (self.low ^ self.high) >> 24 != 0 {
            return None;
        }
        let byte = (self.low >> 24) as u8;
        self.low <<= 8;
        self.high = self.high << 8 | 0xff;
        Some(byte)
    }
}

#[derive(Default)]
pub struct Encoder {
    range: Range,
    bytes: Vec<u8>,
}

impl Encoder {
    pub fn finish(mut self) -> Vec<u8> {
        // The decoder reads zeros after this byte, which gives a number in the range.
        self.bytes.push((self.range.high >> 24) as u8);
        self.bytes
    }
}

impl Coder for Encoder {
    #[inline]
    fn ask(&mut self, odds: &mut Odds, answer: bool) -> bool {
        self.range.narrow(self.range.border(*odds), answer);
        odds.learn(answer);
        while let Some(byte) = self.range.take_shared_byte() {
            self.bytes.push(byte);
        }
        answer
    }
}

pub struct Decoder<'a> {
    range: Range,
    number: u32,
    bytes: std::slice::Iter<'a, u8>,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut decoder = Self { range: Range::default(), number: 0, bytes: bytes.iter() };
        for _ in 0..size_of::<u32>() {
            decoder.read_byte();
        }
        decoder
    }

    fn read_byte(&mut self) {
        self.number = self.number << 8 | u32::from(self.bytes.next().copied().unwrap_or(0));
    }
}

impl Coder for Decoder<'_> {
    #[inline]
    fn ask(&mut self, odds: &mut Odds, _: bool) -> bool {
        let border = self.range.border(*odds);
        let answer = self.number <= border;
        self.range.narrow(border, answer);
        odds.learn(answer);
        while self.range.take_shared_byte().is_some() {
            self.read_byte();
        }
        answer
    }
}

const WIDTHS: usize = 16;

/// The odds for a number from 1 to 65,535: first for its width, and then for each bit below the highest.
pub struct NumberOdds {
    widths: [Odds; WIDTHS],
    bits: [[Odds; WIDTHS]; WIDTHS],
}

impl NumberOdds {
    pub const EVEN: Self = Self { widths: [Odds::EVEN; _], bits: [[Odds::EVEN; _]; _] };

    pub fn code(&mut self, coder: &mut impl Coder, number: usize) -> usize {
        let actual_width = (number | 1).ilog2();
        let mut node = 1;
        for place in (0..WIDTHS.ilog2()).rev() {
            node = 2 * node + usize::from(coder.ask(&mut self.widths[node], actual_width >> place & 1 == 1));
        }
        let width = node - WIDTHS;
        let mut coded = 1;
        for place in (0..width).rev() {
            coded = 2 * coded + usize::from(coder.ask(&mut self.bits[width][place], number >> place & 1 == 1));
        }
        coded
    }
}
