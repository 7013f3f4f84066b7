//! What holds for any input. The fuzz targets call these too.
#![allow(dead_code, clippy::unwrap_used)]

use ociseed_patch::{Base, apply, make, unpack};
use std::io;

pub fn base_of(layer: &[u8]) -> io::Result<Base> {
    let (mut text, mut matches) = (Vec::new(), Vec::new());
    unpack(&mut &layer[..], &mut text, &mut matches)?;
    Ok(Base::new(text.into(), matches.into()))
}

pub fn patch_of(layer: &[u8], old: &Base) -> io::Result<Vec<u8>> {
    let mut patch = Vec::new();
    make(&mut &layer[..], &[old], &mut patch).map(|()| patch)
}

pub fn rebuilt(patch: &[u8], old: &Base, size: u64) -> io::Result<Vec<u8>> {
    let mut layer = Vec::new();
    let outcome = apply(&mut &patch[..], &[old], size, &mut layer);
    assert!(layer.len() as u64 <= size && (outcome.is_err() || layer.len() as u64 == size));
    outcome.map(|()| layer)
}

/// Whatever gets a patch is rebuilt from it.
pub fn layer(layer: &[u8], old: &[u8]) {
    if let Ok(old) = base_of(old)
        && let Ok(patch) = patch_of(layer, &old)
    {
        assert!(rebuilt(&patch, &old, layer.len() as u64).unwrap() == layer);
    }
}

pub fn number(number: usize) -> Vec<u8> {
    let mut bytes = [0, 7, 14, 21, 28].map(|shift| (number >> shift) as u8 | 0x80).to_vec();
    bytes.push((number >> 35) as u8);
    bytes
}

pub fn frame(content: &[u8]) -> Vec<u8> {
    let frame = zstd::bulk::compress(content, 1).unwrap();
    [number(frame.len()), frame].concat()
}

/// A patch of format 1 with this script and text stays within the size. Changes to a whole patch would rarely get past zstd.
pub fn script(script: &[u8], text: &[u8], size: u64) {
    let patch = [b"ociseed patch 1\n".to_vec(), frame(script), frame(text)].concat();
    let _ = rebuilt(&patch, &Base::new(text.to_vec().into(), Vec::new().into()), size);
}

/// A segment of format 2, out of its frames: outline, places, runs, differences, fresh text, the predictor's number, and tokens.
pub type Parts = [Vec<u8>; 7];

pub fn segment_of(parts: &Parts) -> Vec<u8> {
    let mut segment: Vec<u8> = parts[..5].iter().flat_map(|part| frame(part)).collect();
    segment.extend([&parts[5][..], &number(parts[6].len()), &parts[6]].concat());
    segment
}

pub fn patch_from(parts: &Parts) -> Vec<u8> {
    [b"ociseed patch 2\n".to_vec(), segment_of(parts)].concat()
}

/// Those of a patch's first segment. `None` if its fresh text draws on old pages.
pub fn parts_of(patch: &[u8]) -> Option<Parts> {
    let mut rest = &patch[16..];
    let mut parts = Parts::default();
    for (place, part) in parts.iter_mut().enumerate() {
        let width = rest.iter().position(|byte| *byte < 0x80).unwrap() + 1;
        let size =
            rest.split_off(..width).unwrap().iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
        *part = match place {
            5 => vec![size as u8],
            6 => rest[..size].to_vec(),
            _ => zstd::decode_all(rest.split_off(..size).unwrap()).ok()?,
        };
    }
    Some(parts)
}

/// A good patch with some bytes changed stays within the size. Each change names a part, a place in it, and the new byte.
pub fn changed_patch(layer: &[u8], old: &Base, changes: &[(u8, u16, u8)]) {
    let Some(mut parts) = parts_of(&patch_of(layer, old).unwrap()) else { return };
    for &(part, place, byte) in changes {
        let part = &mut parts[usize::from(part) % 7];
        let place = usize::from(place) % (part.len() + 1);
        match part.get_mut(place) {
            Some(old_byte) => *old_byte = byte,
            None => part.push(byte),
        }
    }
    let _ = rebuilt(&patch_from(&parts), old, layer.len() as u64);
}
