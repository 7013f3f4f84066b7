//! Writes a payload's folder: whole or not at all, and never over anything but another payload.

use crate::events::Events;
use crate::images::Images;
use crate::staging::Staging;
use anyhow::{Context, Result};
use ociseed_registry::payload::{SeedFile, chunk_name};
use std::fs;
use std::path::Path;

/// Fails if [`write_folder`] would refuse `to`.
pub fn check_folder(to: &Path) -> Result<()> {
    stage(to).map(drop)
}

fn stage(to: &Path) -> Result<Staging<'static>> {
    Staging::beside(to, "a payload", &|folder| is_payload_with(folder, &[]))
}

/// `proceed` is asked before each chunk, and can stop the work.
pub fn write_folder(images: &Images, to: &Path, events: &Events, proceed: &dyn Fn() -> Result<()>) -> Result<SeedFile> {
    let staging = stage(to)?;
    let seed_file = write_files(images, staging.path(), events, proceed)
        .with_context(|| format!("cannot pack {}", to.display()))?;
    staging.commit()?;
    Ok(seed_file)
}

pub fn write_files(
    images: &Images,
    folder: &Path,
    events: &Events,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<SeedFile> {
    let write =
        |name: &str, bytes: &[u8]| fs::write(folder.join(name), bytes).with_context(|| format!("cannot write {name}"));
    let mut numbers = 0..;
    let seed_file = super::pack(images, events, &mut |chunk| {
        proceed()?;
        write(&chunk_name(numbers.next().unwrap_or_default()), chunk)
    })?;
    write(SeedFile::NAME, &seed_file.to_bytes())?;
    Ok(seed_file)
}

/// A `seed.json` of ours, chunks, and no other files than `extras`.
pub fn is_payload_with(folder: &Path, extras: &[String]) -> bool {
    let is_ours = |entry: std::io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_chunk = name
                .strip_prefix("chunk-")
                .and_then(|number| number.parse().ok())
                .is_some_and(|number| chunk_name(number) == name);
            (is_chunk || name == SeedFile::NAME || extras.contains(&name))
                && entry.file_type().is_ok_and(|kind| kind.is_file())
        })
    };
    fs::read_dir(folder).is_ok_and(|mut entries| entries.all(is_ours))
        && fs::read(folder.join(SeedFile::NAME)).is_ok_and(|bytes| SeedFile::parse(&bytes).is_ok())
}
