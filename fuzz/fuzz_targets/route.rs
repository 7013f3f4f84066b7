#![no_main]

#[path = "../../registry/tests/properties/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|target: &str| invariants::route(target));
