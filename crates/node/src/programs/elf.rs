//! What makes a binary fit to be an injector. The build script applies it too, so it uses only `std`.

/// Leaves room in a ConfigMap's 1 MiB.
pub const MAX_INJECTOR_BYTES: usize = 1_000_000;

const PT_INTERP: usize = 3;

/// The error completes a sentence that starts with the binary's name.
pub fn check_injector(binary: &[u8], arch: &str) -> Result<(), String> {
    check_static(binary, arch)?;
    if binary.len() > MAX_INJECTOR_BYTES {
        return Err(format!("has {} bytes, over the budget of {MAX_INJECTOR_BYTES}", binary.len()));
    }
    Ok(())
}

/// The same for a program of any size.
pub fn check_static(binary: &[u8], arch: &str) -> Result<(), String> {
    let number = |offset: usize, width: usize| {
        let bytes = binary.get(offset..)?.get(..width)?;
        Some(bytes.iter().rev().fold(0usize, |number, byte| number << 8 | usize::from(*byte)))
    };
    if !binary.starts_with(b"\x7fELF\x02\x01") {
        return Err("is not a 64-bit Linux program".into());
    }
    match (number(18, 2), arch) {
        (Some(62), "amd64") | (Some(183), "arm64") => {}
        _ => return Err(format!("is not built for {arch}")),
    }
    let is_static = || {
        let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
        let kinds: Option<Vec<_>> =
            (0..entries).map(|entry| number(table.checked_add(entry * entry_size)?, 4)).collect();
        Some(!kinds?.contains(&PT_INTERP))
    };
    match is_static() {
        None => Err("is cut short".into()),
        Some(false) => Err("is not statically linked".into()),

        Some(true) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amd64_program(segment_kind: u8, size: usize) -> Vec<u8> {
        let mut binary = b"\x7fELF\x02\x01".to_vec();
        binary.resize(size.max(120), 0);
        (binary[18], binary[32], binary[54], binary[56], binary[64]) = (62, 64, 56, 1, segment_kind);
        binary.truncate(size);
        binary
    }

    #[test]
    fn only_a_small_static_program_for_the_architecture_passes() {
        assert_eq!(check_injector(&amd64_program(1, 1_000_000), "amd64"), Ok(()));
        for (binary, arch, cause) in [
            (amd64_program(1, 1_000_001), "amd64", "over the budget"),
            (amd64_program(3, 120), "amd64", "not statically linked"),
            (amd64_program(1, 120), "arm64", "not built for arm64"),
            (amd64_program(1, 60), "amd64", "cut short"),
            (b"#!/bin/sh".to_vec(), "amd64", "not a 64-bit Linux program"),
        ] {
            assert!(check_injector(&binary, arch).unwrap_err().contains(cause), "{cause}");
        }
    }
}
