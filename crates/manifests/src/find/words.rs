//! Splits free text, such as a script, a list or a settings file, into words, each with the key that it follows.

use super::key::{Hint, Key};
use std::ops::Range;

pub struct Word<'a> {
    pub range: Range<usize>,
    pub key: Option<&'a str>,
    /// The key is a flag, or the two are alone on their line.
    is_setting: bool,
}

impl Word<'_> {
    pub fn hint(&self) -> Hint {
        match self.key.map(Key::of) {
            Some(key) if self.is_setting => key.hint_as_setting(),
            Some(key) => key.hint(),
            None => Hint::None,
        }
    }
}

/// Lines that are comments are left out, and so are the keys themselves.
pub fn of(text: &str) -> impl Iterator<Item = Word<'_>> {
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(move |line| of_line(line, line.as_ptr().addr() - text.as_ptr().addr()))
}

fn of_line(line: &str, base: usize) -> impl Iterator<Item = Word<'_>> {
    let is_short = ranges(line).filter(|range| !matches!(&line[range.clone()], "-" | ":")).nth(2).is_none();
    let (mut before, mut key): (Option<Range<usize>>, _) = (None, None);
    ranges(line).filter(|range| &line[range.clone()] != ":").filter_map(move |range| {
        key = before.replace(range.clone()).and_then(|before| {
            let (word, gap) = (&line[before.clone()], &line[before.end..range.start]);
            let follows_flag = is_flag(word) && !gap.contains([';', '|', '&']);
            // All of `--images=a,b` are that flag's.
            (follows_flag || word.ends_with(':') || gap.contains(['=', ':']))
                .then_some(word)
                .or(key.filter(|_| gap == ","))
        });
        let is_key = line[range.end..].starts_with('=');
        let is_setting = is_short || key.is_some_and(is_flag);
        (!is_key).then_some(Word { range: base + range.start..base + range.end, key, is_setting })
    })
}

pub fn is_flag(text: &str) -> bool {
    let name = text.trim_start_matches('-');
    name.len() < text.len() && !name.is_empty() && !name.contains(['=', ' '])
}

/// `$` and braces stay in a word, so that half of a template never passes for a name. A URL keeps its query.
fn ranges(line: &str) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let start = position + line[position..].find(|c| !is_separator(c) && !"({".contains(c))?;
        let end_at = |ends: fn(char) -> bool| line[start..].find(ends).map_or(line.len(), |length| start + length);
        position = end_at(is_separator);
        if line[start..position].contains("://") {
            position = end_at(|c| is_separator(c) && !"=&".contains(c));
        }
        let word = &line[start..position];
        let bare =
            if word.contains(['$', '{']) || word.starts_with('}') { word } else { word.trim_end_matches([')', '}']) };
        Some(start..start + bare.len())
    })
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ",;=\"'`[]|&<>".contains(c)
}
