#![no_main]

#[path = "../../patch/tests/properties/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|input: (u16, &[u8], &[u8])| invariants::script(input.1, input.2, input.0.into()));
