//! The marked block in a registry file. Its first line says whose it is, and what else was made for it. No I/O.
//!
//! Later releases must be able to take out the blocks of this one.

use ociseed_registry::digest::Digest;

pub const BEGIN: &str = "# BEGIN ociseed ";
const END: &str = "# END ociseed";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// What was not there before the block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Made {
    pub file: bool,
    pub folder: bool,
    pub root: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Taken {
    pub owner: String,
    /// A file that somebody has edited since no longer counts as made by us, nor does its folder.
    pub made: Made,
    pub rest: String,
}

/// `text` with a block of `body` at `position`, which is the start of a line or the end.
pub fn insert(text: &str, position: usize, owner: &str, made: Made, body: &str) -> String {
    let (before, after) = text.split_at(position);
    let lacks_newline = !matches!(before, "" | BYTE_ORDER_MARK) && !before.ends_with('\n');
    let mut notes = String::new();
    let made_file = made_file_note(text);
    for (note, holds) in [
        (made_file.as_str(), made.file),
        ("made-folder", made.folder),
        ("made-root", made.root),
        ("made-newline", lacks_newline),
    ] {
        notes.extend([" ", note].into_iter().filter(|_| holds));
    }
    let newline = if lacks_newline { "\n" } else { "" };
    format!("{before}{newline}{BEGIN}{owner}{notes}\n{body}{END}\n{after}")
}

/// The inverse of [`insert`].
pub fn take(text: &str) -> Result<Option<Taken>, &'static str> {
    let Some((before, opened)) = text.split_once(BEGIN) else { return Ok(None) };
    let (block, closed) =
        opened.split_once(END).ok_or("its block has lost the line '# END ociseed': fix it by hand")?;
    let after = closed.split_once('\n').map_or("", |(_, after)| after);
    let mut words = block.lines().next().unwrap_or_default().split_ascii_whitespace();
    let owner = words.next().unwrap_or_default().into();
    let notes: Vec<&str> = words.collect();

    let before =
        before.strip_suffix('\n').filter(|_| notes.contains(&"made-newline") && after.is_empty()).unwrap_or(before);
    let rest = [before, after].concat();
    let file = notes.contains(&made_file_note(&rest).as_str());
    let made = Made { file, folder: file && notes.contains(&"made-folder"), root: notes.contains(&"made-root") };
    Ok(Some(Taken { owner, made, rest }))
}

/// The hash tells later whether the text around the block is still ours.
fn made_file_note(text: &str) -> String {
    ["made-file=", &Digest::of(text.as_bytes()).hex()[..12]].concat()
}
