//! What holds for any input. The fuzz targets call these too.
#![allow(dead_code, clippy::unwrap_used)]

use ociseed_patch::{apply, make};
use std::io::{self, Cursor, Write};

pub fn patch_of(layer: &[u8], old: &[u8]) -> io::Result<Vec<u8>> {
    let mut patch = Vec::new();
    make(&mut &layer[..], &mut [&mut Cursor::new(old)], &mut patch).map(|()| patch)
}

pub fn rebuilt(patch: &[u8], old: &[u8], size: u64) -> io::Result<Vec<u8>> {
    let mut layer = Vec::new();
    let outcome = apply(&mut &patch[..], &mut [&mut Cursor::new(old)], size, &mut layer);
    assert!(layer.len() as u64 <= size && (outcome.is_err() || layer.len() as u64 == size));
    outcome.map(|()| layer)
}

/// Whatever gets a patch is rebuilt from it.
pub fn layer(layer: &[u8], old: &[u8]) {
    if let Ok(patch) = patch_of(layer, old) {
        assert!(rebuilt(&patch, old, layer.len() as u64).unwrap() == layer);
    }
}

/// A patch with this script and text. Changes to a whole patch would rarely get past zstd's checksums.
pub fn script(script: &[u8], text: &[u8], size: u64) {
    let mut patch = b"ociseed patch 1\n".to_vec();
    for part in [script, text] {
        let frame = zstd::bulk::compress(part, 1).unwrap();
        let size = [0, 7, 14, 21].map(|shift| (frame.len() >> shift) as u8 | 0x80);
        patch.write_all(&[&size[..], &[0], &frame].concat()).unwrap();
    }
    let _ = rebuilt(&patch, text, size);
}
