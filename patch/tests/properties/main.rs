//! Seeded property tests of making and applying patches.
#![cfg(test)]

mod invariants;

use flate2::{Compression, GzBuilder};
use invariants::{patch_of, rebuilt};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use std::io::{Read, Write};

/// Words from a small stock, so that it has matches of all lengths.
fn prose(seed: u64, size: usize) -> Vec<u8> {
    let (mut state, mut text) = (seed | 1, Vec::with_capacity(size + 32));
    while text.len() < size {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let word = (state >> 52).pow(2) >> 12;
        text.extend(&word.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[..2 + word as usize % 7]);
    }
    text.truncate(size);
    text
}

fn gzip(text: &[u8], level: u32, has_fields: bool, flushed_every: usize) -> Vec<u8> {
    let header = if has_fields { GzBuilder::new().filename("a").comment("b").extra([1, 2]) } else { GzBuilder::new() };
    let mut encoder = header.write(Vec::new(), Compression::new(level));
    for part in text.chunks(flushed_every) {
        encoder.write_all(part).and_then(|()| encoder.flush()).unwrap();
    }
    encoder.finish().unwrap()
}

fn any_text() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        (any::<u64>(), 0..40_000usize).prop_map(|(seed, size)| prose(seed, size)),
        vec(any::<u8>(), 0..300),
        (vec(any::<u8>(), 1..4), 0..2000usize).prop_map(|(bytes, times)| bytes.repeat(times)),
    ];
    vec(piece, 0..4).prop_map(|pieces| pieces.concat())
}

fn any_gzip() -> impl Strategy<Value = Vec<u8>> {
    let member = (any_text(), 0..=9u32, any::<bool>(), 500..200_000usize);
    vec(member.prop_map(|(text, level, has_fields, every)| gzip(&text, level, has_fields, every)), 1..3)
        .prop_map(|members| members.concat())
}

/// Changes stay near the start, where the headers are, half of the time.
fn changed(mut bytes: Vec<u8>, changes: &[(Index, u8)]) -> Vec<u8> {
    for (place, byte) in changes {
        let at = place.index(if byte % 2 == 0 { bytes.len() } else { bytes.len().min(120) });
        bytes[at] ^= byte.max(&1);
    }
    bytes
}

/// The script and the text of a patch that has one segment, and no old text.
fn parts(patch: &[u8]) -> [Vec<u8>; 2] {
    let mut rest = &patch[16..];
    [(); 2].map(|()| {
        rest = &rest[rest.iter().position(|byte| *byte < 0x80).unwrap() + 1..];
        let mut part = Vec::new();
        zstd::Decoder::with_buffer(&mut rest).unwrap().single_frame().read_to_end(&mut part).unwrap();
        part
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_gzip_or_raw_layer_is_rebuilt(layer in prop_oneof![any_gzip(), any_text()], old in any_text()) {
        let mut old = old;
        ociseed_patch::text_of(&layer[..])?.take(10_000).read_to_end(&mut old)?;
        prop_assert!(rebuilt(&patch_of(&layer, &old)?, &old, layer.len() as u64)? == layer);
    }

    #[test]
    fn a_damaged_gzip_is_refused_or_rebuilt(layer in any_gzip(), changes in vec(any::<(Index, u8)>(), 1..4)) {
        invariants::layer(&changed(layer, &changes), b"");
    }

    #[test]
    fn a_patch_that_is_cut_or_for_another_size_is_refused(layer in any_gzip(), cut in any::<Index>()) {
        let (patch, size) = (patch_of(&layer, b"")?, layer.len() as u64);
        prop_assert!(rebuilt(&patch[..cut.index(patch.len())], b"", size).is_err());
        prop_assert!([size - 1, size + 1, u64::MAX].iter().all(|size| rebuilt(&patch, b"", *size).is_err()));
    }

    #[test]
    fn a_changed_script_stays_within_the_size(layer in any_gzip(), changes in vec(any::<(Index, u8)>(), 1..4)) {
        let [script, text] = parts(&patch_of(&layer, b"")?);
        invariants::script(&changed(script, &changes), &text, layer.len() as u64);
    }
}

#[test]
fn text_that_has_moved_across_segments_is_found() {
    let parts = [1, 3, 5].map(|seed| prose(seed, 6 << 20));
    let (old, new) = (parts.concat(), [&parts[2][..], b"new", &parts[0], &parts[1]].concat());
    for (level, share) in [(None, 200), (Some(0), 200), (Some(1), 1), (Some(9), 3)] {
        let member = |text| level.map_or(Vec::from(text), |level| gzip(text, level, false, usize::MAX));
        let layer = [member(&new[..(8 << 20) - 1000]), member(&new[(8 << 20) - 1000..])].concat();
        let patch = patch_of(&layer, &old).unwrap();
        assert!(patch.len() * share < layer.len(), "{level:?}: {} of {}", patch.len(), layer.len());
        assert!(rebuilt(&patch, &old, layer.len() as u64).unwrap() == layer, "{level:?}");
    }
}
