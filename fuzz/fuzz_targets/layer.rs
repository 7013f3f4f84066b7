#![no_main]

#[path = "../../patch/tests/properties/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|deflate: &[u8]| {
    let layer = [b"\x1f\x8b\x08", deflate].concat();
    invariants::layer(&layer, deflate);
    invariants::layer(&layer, &layer);
});
