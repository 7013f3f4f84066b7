//! The lines of a list, as any editor or shell may have saved it.

/// It goes by a byte-order mark. The lists are ASCII, so bytes that cannot be decoded can only matter in a comment.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n")
}

/// Those that say something, each with its number, and without comments or padding.
pub fn of(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Joined files have a byte-order mark at each seam, and web pages leave zero-width spaces.
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}');
    let bare =
        text.split(['\n', '\r']).map(move |line| line.split('#').next().unwrap_or_default().trim_matches(is_padding));
    (1..).zip(bare).filter(|(_, line)| !line.is_empty())
}
