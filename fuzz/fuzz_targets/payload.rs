#![no_main]

#[path = "../../registry/tests/properties/invariants.rs"]
mod invariants;

// Random bytes never pass a tar checksum, so the input is laid over a valid sample and the checksums are mended.
libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u16, u8)>, &[u8])| {
    let (is_stream, changes, raw) = input;
    let mut bytes = invariants::payload_samples()[usize::from(is_stream)].clone();
    let length = bytes.len();
    changes.iter().for_each(|(position, byte)| bytes[usize::from(*position) % length] = *byte);
    for block in bytes.chunks_exact_mut(512).step_by(2).take(3).filter(|_| !is_stream) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    invariants::payload(if changes.is_empty() { raw } else { &bytes });
});
