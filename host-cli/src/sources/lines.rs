//! The lines of a list, as any editor or shell may have saved it.

/// The lists are ASCII, so bytes that cannot be decoded can only matter in a comment.
pub fn decode(bytes: &[u8]) -> String {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).replace("\r\n", "\n"),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).replace("\r\n", "\n")
}

/// Those that say something, each with its number, and without comments or padding.
pub fn of(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Joined files have a byte-order mark at each seam, and web pages leave zero-width spaces.
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}');
    let bare =
        text.split(['\n', '\r']).map(move |line| line.split('#').next().unwrap_or_default().trim_matches(is_padding));
    (1..).zip(bare).filter(|(_, line)| !line.is_empty())
}
