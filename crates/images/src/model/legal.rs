//! The nearest legal part of an image's name, for any text.

use ociseed_registry::name::Tag;

/// One part of a repository's path. It is empty if `text` has no ASCII letter or digit.
pub fn component(text: &str) -> String {
    let mut legal = String::new();
    let mut separator = String::new();
    for c in text.to_ascii_lowercase().chars().take(200) {
        if !c.is_ascii_alphanumeric() {
            separator.push(c);
            continue;
        }
        if !legal.is_empty() {
            let is_legal = matches!(separator.as_str(), "." | "_" | "__") || separator.chars().all(|c| c == '-');
            legal.push_str(if is_legal { &separator } else { "-" });
        }
        separator.clear();
        legal.push(c);
    }
    legal
}

/// Layouts allow more in a tag than registries do, such as the `+` of a chart's version.
pub fn tag(written: &str) -> Tag {
    let is_legal = |index: usize, c: char| c.is_ascii_alphanumeric() || (index > 0 && matches!(c, '.' | '-'));
    let legal: String =
        written.chars().take(128).enumerate().map(|(index, c)| if is_legal(index, c) { c } else { '_' }).collect();
    legal.parse().unwrap_or(Tag::latest())
}
