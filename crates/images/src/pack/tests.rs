//! Packing, checked by the injector's own unpacking.

use super::*;
use crate::model::Blob;
use ociseed_registry::payload::{Chunks, unpack};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::Arc;

/// Bytes that deflate to about half. With `looks_compressed` they start like gzip, and are stored.
fn blob(seed: u64, size: usize, looks_compressed: bool) -> Vec<u8> {
    let mut state = seed | 1;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        b'a' + (state >> 60) as u8
    };
    let magic: &[u8] = if looks_compressed { &[0x1f, 0x8b, 8] } else { &[] };
    magic.iter().copied().chain(std::iter::repeat_with(&mut next)).take(size).collect()
}

fn images_of(blobs: &[Vec<u8>]) -> Images {
    let mut images = Images::default();
    images.content.blobs = blobs.iter().map(|bytes| (Digest::of(bytes), Blob::made(bytes.clone()))).collect();
    images
}

fn seed_file(blobs: &[Vec<u8>]) -> SeedFile {
    pack(&images_of(blobs), &Events::ignored(), &mut |_| Ok(())).unwrap()
}

/// Sizes around the edges of tar blocks, pieces and chunks.
fn awkward_size() -> impl Strategy<Value = usize> {
    (prop::sample::select(vec![0, 512, (512 << 10) - 512, 512 << 10, 1 << 20]), 0..5usize)
        .prop_map(|(edge, offset): (usize, usize)| (edge + offset).saturating_sub(2))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn unpacking_gives_back_what_was_packed(shapes in prop::collection::vec((any::<u64>(), awkward_size(), any::<bool>()), 0..5)) {
        let blobs: Vec<_> = shapes.iter().map(|&(seed, size, looks_compressed)| blob(seed, size, looks_compressed)).collect();
        let (images, folder) = (images_of(&blobs), tempfile::tempdir().unwrap());
        let payload = folder.path().join("payload");
        let seed_file = write_folder(&images, &Default::default(), &payload, CHUNK_BYTES, &Events::ignored(), &|| Ok(())).unwrap();
        prop_assert!(seed_file.chunks.iter().all(|chunk| (1..=CHUNK_BYTES as u64).contains(&chunk.size)));

        let store = unpack(&Chunks::open(Arc::new(payload), None).unwrap(), &folder.path().join("data")).unwrap();
        prop_assert_eq!(&store.index, &images.index());
        for bytes in &blobs {
            prop_assert!(store.get(&Digest::of(bytes)).unwrap() == bytes);
        }
    }
}

#[test]
fn an_unchanged_large_blob_keeps_its_chunks() {
    let large = [blob(1, 2_500_000, true), blob(2, 2_500_000, false)];
    let before = seed_file(&[&large[..], &[blob(3, 100, false)]].concat());
    let after = seed_file(&[&large[..], &[blob(4, 900, true), blob(5, 600_000, true)]].concat());
    let lost: Vec<_> = before.chunks.iter().filter(|chunk| !after.chunks.contains(chunk)).collect();
    assert_eq!(lost, [before.chunks.last().unwrap()]);
    assert!(lost[0].size < 2_000);
}

#[test]
fn compressed_blobs_are_stored_and_others_deflated() {
    assert!(seed_file(&[blob(1, 1_000_000, true)]).size > 1_000_000);
    assert!(seed_file(&[blob(1, 1_000_000, false)]).size < 700_000);
}

#[test]
fn a_corrupt_blob_leaves_no_folder() {
    let mut images = images_of(&[blob(1, 3_000_000, true)]);
    images.content.blobs.values_mut().for_each(|blob| blob.digest = Digest::of(b"another"));
    let folder = tempfile::tempdir().unwrap();
    let error = write_folder(
        &images,
        &Default::default(),
        &folder.path().join("a/b/payload"),
        CHUNK_BYTES,
        &Events::ignored(),
        &|| Ok(()),
    )
    .unwrap_err();
    assert!(format!("{error:#}").contains("does not match its digest"), "{error:#}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn larger_chunks_are_fewer_and_keep_the_checksum() {
    let images = images_of(&Vec::from_iter((0..5).map(|seed| blob(seed * 2, 700_000, true))));
    let pack =
        |size| pack_in(size, &images, &Default::default(), &Events::ignored(), &|| Ok(()), &mut |_| Ok(())).unwrap();
    let (usual, large) = (pack(CHUNK_BYTES), pack(2 << 20));
    assert_eq!((usual.chunks.len(), large.chunks.len(), usual.sha256), (6, 2, large.sha256));
}

#[test]
fn a_payload_that_fat32_cannot_hold_is_warned_of_before_it_is_written() {
    // A sparse file that starts like gzip.
    let (folder, mut images) = (tempfile::tempdir().unwrap(), Images::default());
    let (path, size) = (folder.path().join("layer"), 32 << 30);
    std::fs::write(&path, [0x1f, 0x8b, 8]).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(size).unwrap();
    images.content.add(Blob::local(Digest::of(b""), crate::extent::Extent::whole_file(&path, size), String::new()));
    for (chunk_bytes, warnings) in [(CHUNK_BYTES, 1), (16 << 20, 0)] {
        let (sender, heard) = std::sync::mpsc::channel();
        let events = Events::new(move |event| drop(sender.send(format!("{event:?}"))));
        write_folder(&images, &Default::default(), &folder.path().join("out"), chunk_bytes, &events, &|| {
            anyhow::bail!("enough")
        })
        .unwrap_err();
        assert_eq!(heard.try_iter().filter(|text| text.contains("--chunk-size 16Mi")).count(), warnings);
    }
}
