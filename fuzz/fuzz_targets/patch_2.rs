#![no_main]

#[path = "../../patch/tests/properties/invariants.rs"]
mod invariants;

use std::io::Write;

fn gzip(text: &[u8], level: u8) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(u32::from(level % 10)));
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 2], [(u8, u16, u8); 3], u8, &[u8], &[u8])| {
    let (levels, changes, change_count, shared, added) = input;
    let old = invariants::base_of(&gzip(&shared.repeat(2), levels[0])).unwrap();
    let layer = gzip(&[shared, added, shared].concat(), levels[1]);
    invariants::layer(&layer, &gzip(shared, levels[0]));
    invariants::changed_patch(&layer, &old, &changes[..=usize::from(change_count % 3)]);
});
