//! From a place in a string's value to the place where that is written, and from there to a line.

use super::Scalar;
use granit_parser::ScalarStyle;
use std::ops::Range;

/// Quoting and folding add and remove only white space, quotes and escapes. So the visible ASCII characters of a value
/// are written in the same order, each as itself or as one escape, and a name consists of nothing else.
pub struct Positions<'a> {
    scalar: &'a Scalar<'a>,
    /// How far the value and its written form have been read.
    in_value: usize,
    in_written: usize,
    last: Range<usize>,
}

impl<'a> Positions<'a> {
    pub fn of(scalar: &'a Scalar<'a>) -> Self {
        let is_quoted = matches!(scalar.style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted);
        Self { scalar, in_value: 0, in_written: is_quoted.into(), last: 0..0 }
    }

    /// Where the visible character at `offset` of the value is written. Ask in rising order.
    pub fn find(&mut self, offset: usize) -> Range<usize> {
        let passed = self.scalar.value.as_bytes().get(self.in_value..=offset).unwrap_or_default();
        self.in_value += passed.len();
        for _ in passed.iter().filter(|byte| byte.is_ascii_graphic()) {
            while let Some((length, is_visible)) = self.next_written() {
                self.last = self.in_written..self.in_written + length;
                self.in_written += length;
                if is_visible {
                    break;
                }
            }
        }
        self.scalar.start + self.last.start..self.scalar.start + self.last.end
    }

    /// The length of the next byte or escape, and whether it stands for a visible ASCII character.
    fn next_written(&self) -> Option<(usize, bool)> {
        let rest = self.scalar.written.as_bytes().get(self.in_written..)?;
        let numbered = |digits: usize| {
            let code = u8::from_str_radix(str::from_utf8(rest.get(2..2 + digits)?).ok()?, 16);
            Some((2 + digits, code.is_ok_and(|code| code.is_ascii_graphic())))
        };
        match (self.scalar.style, rest) {
            (ScalarStyle::SingleQuoted, [b'\'', b'\'', ..]) => Some((2, true)),
            (ScalarStyle::DoubleQuoted, [b'\\', b'x', ..]) => numbered(2),
            (ScalarStyle::DoubleQuoted, [b'\\', b'u', ..]) => numbered(4),
            (ScalarStyle::DoubleQuoted, [b'\\', b'U', ..]) => numbered(8),
            (ScalarStyle::DoubleQuoted, [b'\\', escaped, ..]) => Some((2, br#""'/\"#.contains(escaped))),
            _ => Some((1, rest.first()?.is_ascii_graphic())),
        }
    }
}

/// Where each line of a text ends.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        let ends = text.match_indices(['\n', '\r']).map(|(at, _)| at);
        Self(ends.filter(|at| !text[*at..].starts_with("\r\n")).collect())
    }

    /// The first line is 1.
    pub fn number(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}
