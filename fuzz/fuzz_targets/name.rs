#![no_main]

#[path = "../../registry/tests/properties/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|text: &str| invariants::name(text));
