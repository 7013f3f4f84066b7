//! Seeded property tests of making and applying patches.
#![cfg(test)]

mod invariants;

use flate2::{Compression, GzBuilder};
use invariants::{Parts, base_of, frame, number, patch_from, patch_of, rebuilt, segment_of};
use ociseed_patch::Sketch;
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

fn text_of(layer: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    flate2::read::MultiGzDecoder::new(layer).read_to_end(&mut text).unwrap();
    text
}

/// At each place, so many bytes are replaced by these.
type Edit = (Index, usize, Vec<u8>);

fn edited(mut text: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for (place, removed, added) in edits {
        let at = place.index(text.len() + 1);
        text.splice(at..text.len().min(at + removed), added.iter().copied());
    }
    text
}

/// An old layer, and a new one with nearly the same text.
fn any_update() -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    let edits = vec((any::<Index>(), 0..4usize, vec(any::<u8>(), 0..4)), 0..20);
    (any_text(), edits, 0..=9u32, 0..=9u32, any::<bool>()).prop_map(|(text, edits, old_level, level, is_same)| {
        let old = gzip(&text, if is_same { level } else { old_level }, false, usize::MAX);
        (old, gzip(&edited(text, &edits), level, false, 30_000))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_old_layer_has_the_text_that_zlib_finds(layer in any_gzip()) {
        let mut text = Vec::new();
        ociseed_patch::unpack(&mut &layer[..], &mut text, &mut Vec::new())?;
        prop_assert!(text == text_of(&layer));
    }

    #[test]
    fn any_gzip_or_raw_layer_is_rebuilt(layer in prop_oneof![any_gzip(), any_text()], old in prop_oneof![any_gzip(), any_text()]) {
        let old = base_of(&old)?;
        prop_assert!(rebuilt(&patch_of(&layer, &old)?, &old, layer.len() as u64)? == layer);
    }

    #[test]
    fn any_update_is_rebuilt((old, layer) in any_update()) {
        let old = base_of(&old)?;
        prop_assert!(rebuilt(&patch_of(&layer, &old)?, &old, layer.len() as u64)? == layer);
    }

    #[test]
    fn a_damaged_gzip_is_refused_or_rebuilt(layer in any_gzip(), changes in vec(any::<(Index, u8)>(), 1..4)) {
        invariants::layer(&changed(layer.clone(), &changes), &layer);
    }

    #[test]
    fn a_patch_that_is_cut_or_for_another_size_is_refused(layer in any_gzip(), cut in any::<Index>()) {
        let old = base_of(b"")?;
        let (patch, size) = (patch_of(&layer, &old)?, layer.len() as u64);
        prop_assert!(rebuilt(&patch[..cut.index(patch.len())], &old, size).is_err());
        prop_assert!([size - 1, size + 1, u64::MAX].iter().all(|size| rebuilt(&patch, &old, *size).is_err()));
    }

    #[test]
    fn a_changed_patch_stays_within_the_size((old, layer) in any_update(), changes in vec(any::<(u8, u16, u8)>(), 1..4)) {
        invariants::changed_patch(&layer, &base_of(&old)?, &changes);
    }

    #[test]
    fn any_script_of_format_1_stays_within_the_size(predictor in 0..6u8, steps in vec(0..40u8, 0..60), text in any_text()) {
        // No pages, the predictor, and the header of a block with fixed codes.
        let script = [&[0, predictor, 4, 3, 2][..], &steps].concat();
        invariants::script(&script, &text, 1000);
    }
}

#[test]
fn text_that_has_moved_across_segments_is_found() {
    let parts = [1, 3, 5].map(|seed| prose(seed, 3 << 20));
    let (old, new) = (parts.concat(), [&parts[2][..], b"new", &parts[0], &parts[1]].concat());
    // At its level 1, zlib-rs writes fixed codes and is like no predictor.
    for level in [None, Some(0), Some(1), Some(6), Some(9)] {
        let member = |text| level.map_or(Vec::from(text), |level| gzip(text, level, false, usize::MAX));
        let old = base_of(&member(&old)).unwrap();
        let layer = [member(&new[..(4 << 20) - 1000]), member(&new[(4 << 20) - 1000..])].concat();
        let patch = patch_of(&layer, &old).unwrap();
        assert!(patch.len() * 100 < layer.len(), "{level:?}: {} of {}", patch.len(), layer.len());
        assert!(rebuilt(&patch, &old, layer.len() as u64).unwrap() == layer, "{level:?}");
    }
}

#[test]
fn a_patch_is_the_same_each_time() {
    let old = prose(7, 5 << 20);
    let new = [&old[3 << 20..], &prose(9, 1000), &old[..3 << 20]].concat();
    let patches = [(); 3].map(|()| patch_of(&new, &base_of(&old).unwrap()).unwrap());
    assert!(patches[0] == patches[1] && patches[0] == patches[2]);
}

#[test]
fn only_old_layers_that_add_something_resemble_a_new_one() {
    let noise = |seed| gzip(&prose(seed, 400_000), 9, false, usize::MAX)[3..].to_vec();
    let [first, second, other] = [1, 3, 5].map(noise);
    let sketch = Sketch::of(&mut &[&first[..], &second].concat()[..]).unwrap();
    let bases = [&other, &first, &first, &second].map(|layer| base_of(layer).unwrap());
    assert_eq!(sketch.resembles(&bases.each_ref()), [false, true, false, true]);
}

/// Each would take gigabytes or hours if it were believed.
#[test]
fn a_patch_that_asks_for_too_much_is_refused() {
    let old = base_of(&[0; 1000]).unwrap();
    let refusal = |patch: &[u8]| rebuilt(patch, &old, u64::MAX).unwrap_err().to_string();
    let stored = |size: usize| Parts::default().with(0, [&[0, 0, 1, 4][..], &number(size)].concat());
    let zeros = vec![0; 64 << 20];

    assert_eq!(refusal(&patch_from(&stored(1 << 40))), "a segment has too much text");
    let many_pieces = [&[0, 0][..], &number(1 << 30), &[5; 100_000]].concat();
    let many_pages = [&[1, 0, 0][..], &number(1 << 30)].concat();
    let over_the_limit = [
        stored(10).with(0, zeros.clone()),
        stored(10).with(0, many_pieces),
        stored(10).with(1, many_pages),
        stored(10).with(1, vec![0, 0]).with(2, zeros.clone()),
        stored(10).with(1, vec![0, 0]).with(4, zeros.clone()),
    ];
    for parts in over_the_limit {
        assert_eq!(refusal(&patch_from(&parts)), "a segment is over the limit");
    }
    let beyond = [&[0, 1, 0][..], &number(2000 - 32), &[0, 0]].concat();
    assert_eq!(refusal(&patch_from(&stored(2000).with(1, beyond))), "it goes beyond the end of an old layer");

    let small = stored(10).with(1, vec![0, 0]).with(4, vec![0; 10]).with(5, vec![0]);
    let endless = [patch_from(&small), segment_of(&small).repeat(100_000)].concat();
    assert_eq!(refusal(&endless), "it gives fewer bytes than the layer has");
    assert_eq!(rebuilt(&patch_from(&small), &old, 10).unwrap(), [0; 10]);

    let format_1 = [b"ociseed patch 1\n".to_vec(), frame(&[0, 0]), frame(&zeros)].concat();
    assert_eq!(refusal(&format_1), "a segment is over the limit");
}

trait With {
    fn with(self, place: usize, part: Vec<u8>) -> Self;
}

impl With for Parts {
    fn with(mut self, place: usize, part: Vec<u8>) -> Self {
        self[place] = part;
        self
    }
}

/// The first is by the release that wrote format 1, and gives GNU gzip's layer. The second gives the next one from that.
#[test]
fn released_patches_of_several_segments_give_the_same_bits() {
    let mut old = base_of(&prose(11, 9 << 20)).unwrap();
    let released: [(&[u8], u64, u32); 2] = [
        (include_bytes!("../fixtures/format-1.patch"), 5_299_541, 0xb095_6668),
        (include_bytes!("../fixtures/format-2.patch"), 5_302_087, 0xb10c_d126),
    ];
    for (patch, size, checksum) in released {
        let layer = rebuilt(patch, &old, size).unwrap();
        let mut crc = flate2::Crc::new();
        crc.update(&layer);
        assert_eq!(crc.sum(), checksum);
        old = base_of(&layer).unwrap();
    }
}
