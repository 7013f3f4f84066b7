//! Compares places of a text.

/// Go's compressors hash four bytes by multiplying with this.
pub const GO_MULTIPLIER: u32 = 0x1e35_a7bd;

/// Four bytes, with the first in the lowest place. Zero if the text has fewer left.
#[inline]
pub fn word(text: &[u8], at: usize) -> u32 {
    text.get(at..at + 4).and_then(|bytes| bytes.try_into().ok()).map_or(0, u32::from_le_bytes)
}

/// How many bytes at `at`, up to `limit`, repeat those at `earlier`.
#[inline]
pub fn common(text: &[u8], earlier: usize, at: usize, limit: usize) -> usize {
    let (old, old_rest) = text[earlier..earlier + limit].as_chunks::<8>();
    let (new, new_rest) = text[at..at + limit].as_chunks::<8>();
    for (number, (old, new)) in old.iter().zip(new).enumerate() {
        let difference = u64::from_le_bytes(*old) ^ u64::from_le_bytes(*new);
        if difference != 0 {
            return number * 8 + difference.trailing_zeros() as usize / 8;
        }
    }
    old.len() * 8 + old_rest.iter().zip(new_rest).take_while(|(old, new)| old == new).count()
}
