//! Compares places of texts.

/// Four bytes, with the first in the lowest place. Zero if the text has fewer left.
#[inline]
pub fn word(text: &[u8], at: usize) -> u32 {
    match text.get(at..at + 4).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u32::from_le_bytes(*bytes),
        None => 0,
    }
}

/// How many bytes at the start of both are the same.
#[inline]
pub fn common_start(one: &[u8], other: &[u8]) -> usize {
    let mut count = 0;
    for (one, other) in one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0) {
        let difference = u64::from_le_bytes(*one) ^ u64::from_le_bytes(*other);
        if difference != 0 {
            return count + difference.trailing_zeros() as usize / 8;
        }
        count += 8;
    }
    count + one[count..].iter().zip(&other[count..]).take_while(|(one, other)| one == other).count()
}

/// How many bytes at `at`, up to `limit`, repeat those at `earlier`.
#[inline]
pub fn repeated(text: &[u8], earlier: usize, at: usize, limit: usize) -> usize {
    common_start(&text[earlier..earlier + limit], &text[at..at + limit])
}
