//! Seeded property tests of our own parsers.
#![cfg(test)]

mod invariants;

use ociseed_registry::http::range::{Selection, select};
use ociseed_registry::name::ImageName;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const TARGET: &str = r#"(/v2)?(/(ociseed\.invalid/probe|blobs|manifests|tags|list|referrers|uploads|_catalog|\.\.|1|sha256:[0-9a-f]{64}|[%2Fa"\\é]{0,4})){0,5}(\?((n|last|ns|artifactType)=[%02a"\\:.-]{0,5}&){0,3})?"#;
const VALID_NAME: &str = r"(([a-z]{1,5}\.io|localhost|\[fd00::[0-9]\])(:[0-9]{1,5})?/)?[a-z0-9]{1,4}((\.|_|__|-{1,3}|/)[a-z0-9]{1,4}){0,1}(:[a-zA-Z0-9_][a-zA-Z0-9._-]{0,9}|@sha256:[0-9a-f]{64})?";

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_target_gets_a_well_formed_answer(target in TARGET) {
        invariants::route(&target);
    }

    #[test]
    fn a_range_never_leaves_the_content(header in "bytes=[0-9]{0,22}[-,]{0,2}[0-9]{0,22}|\\PC{0,12}", size in 0..100usize) {
        invariants::range(&header, size);
    }

    #[test]
    fn a_closed_range_selects_exactly_its_bytes(first in 0..50usize, length in 1..50usize, size in 50..100usize) {
        prop_assert_eq!(select(&format!("bytes={first}-{}", first + length - 1), size), Selection::Part(first..size.min(first + length)));
    }

    #[test]
    fn any_name_that_parses_is_served(text in r"[aA0._:/@\[\]-]{0,12}|\PC{0,12}") {
        invariants::name(&text);
    }

    #[test]
    fn every_valid_name_parses(text in VALID_NAME) {
        prop_assert!(ImageName::full(&text).is_ok());
        invariants::name(&text);
    }

    #[test]
    fn a_damaged_payload_does_no_harm(sample in 0..2usize, changes in prop::collection::vec(any::<(Index, u8)>(), 0..3), end in any::<Option<Index>>()) {
        let mut bytes = invariants::payload_samples()[sample].clone();
        for (position, byte) in changes {
            *position.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(end.map_or(usize::MAX, |end| end.index(bytes.len())));
        invariants::payload(&bytes);
    }
}
