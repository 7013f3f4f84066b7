//! The `Range` header, as RFC 9110 has it, for one range.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub enum Selection {
    Whole,
    /// Never empty, and within the content.
    Part(Range<usize>),
    Unsatisfiable,
}

/// What `header` selects of `size` bytes. Other units, several ranges and bad syntax are ignored, as the RFC allows.
pub fn select(header: &str, size: usize) -> Selection {
    let Some((unit, range)) = header.split_once('=') else { return Selection::Whole };
    let Some((first, last)) = range.trim_ascii().split_once('-') else { return Selection::Whole };
    // Some clients put a range on every request, and an empty blob must not fail them.
    if !unit.eq_ignore_ascii_case("bytes") || size == 0 {
        return Selection::Whole;
    }
    let range = match (position(first), position(last)) {
        (Some(first), Some(last)) => first..last.saturating_add(1).min(size),
        (Some(first), None) if last.is_empty() => first..size,
        (None, Some(suffix)) if first.is_empty() => size.saturating_sub(suffix)..size,
        _ => return Selection::Whole,
    };
    if range.is_empty() { Selection::Unsatisfiable } else { Selection::Part(range) }
}

/// A decimal number. One that overflows is as good as the largest.
pub(super) fn position(digits: &str) -> Option<usize> {
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| digits.parse().unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use super::Selection::*;
    use super::*;

    #[test]
    fn ranges_of_ten_bytes() {
        for (header, expected) in [
            ("bytes=0-0", Part(0..1)),
            ("bytes=2-5", Part(2..6)),
            ("BYTES= 2-", Part(2..10)),
            ("bytes=2-99999999999999999999999", Part(2..10)),
            ("bytes=-3", Part(7..10)),
            ("bytes=-30", Part(0..10)),
            ("bytes=10-", Unsatisfiable),
            ("bytes=99999999999999999999999-", Unsatisfiable),
            ("bytes=5-2", Unsatisfiable),
            ("bytes=-0", Unsatisfiable),
            ("bytes=0-1,4-5", Whole),
            ("bytes=-", Whole),
            ("bytes=+1-2", Whole),
            ("items=0-1", Whole),
            ("", Whole),
        ] {
            assert_eq!(select(header, 10), expected, "{header}");
        }
        assert_eq!(select("bytes=0-", 0), Whole);
    }
}
