#![no_main]

#[path = "../../registry/tests/properties/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|input: (usize, &str)| invariants::range(input.1, input.0));
