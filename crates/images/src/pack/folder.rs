//! Writes a payload's folder: whole or not at all, and never over anything but another payload.

use super::beside::{self, Beside};
use super::is_raw;
use crate::model::{Blob, Images};
use crate::signatures::SIGNATURE_FILE;
use crate::staging::{self, Staging};
use anyhow::{Context, Result};
use ociseed_base::Events;
use ociseed_registry::payload::{SeedFile, chunk_name};
use std::fs;
use std::path::Path;

/// A folder has 65,536 entries, and a name like a chunk's takes two.
const FAT32_CHUNKS: usize = 32_760;

/// Beside the chunks of a backup. The checksum does not cover it, so it is only ever shown and never applied.
const SETTINGS_FILE: &str = "settings.json";

/// Those of the seed that a payload was packed from, by the flag that sets each.
pub type Settings = std::collections::BTreeMap<String, String>;

/// In `seed.json`: the checksums of the files beside the chunks.
const BESIDE_KEY: &str = "beside";
/// The key of the seed's ID among those.
pub const SEED_ID: &str = "id";

/// Empty for anything but a backup.
pub fn settings_in(folder: &Path) -> Settings {
    let bytes = fs::read(folder.join(SETTINGS_FILE)).ok().filter(|_| folder.join(SeedFile::NAME).is_file());
    bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Fails if [`write_folder`] would refuse `to`.
pub fn check_folder(to: &Path) -> Result<()> {
    stage(to).map(drop)
}

fn stage(to: &Path) -> Result<Staging<'static>> {
    Staging::beside(to, "a payload", &|folder| {
        let ours: Vec<String> =
            [SETTINGS_FILE, SIGNATURE_FILE].into_iter().chain(listed_beside(folder)).map(String::from).collect();
        foreign_files(folder, &ours)
    })
}

/// Somebody may have put a file of their own there under one of those names.
fn listed_beside(folder: &Path) -> Vec<&'static str> {
    let seed_file = fs::read(folder.join(SeedFile::NAME)).unwrap_or_default();
    let seed_file: serde_json::Value = serde_json::from_slice(&seed_file).unwrap_or_default();
    beside::NAMES.into_iter().filter(|name| seed_file[BESIDE_KEY][name].is_string()).collect()
}

/// What a payload has beside its images.
#[derive(Default)]
pub struct Extras<'a> {
    pub settings: Settings,
    pub beside: Beside,
    /// Gets the folder when that is whole, and not yet in its place.
    pub finish: Option<Finish<'a>>,
}

type Finish<'a> = &'a dyn Fn(&Path) -> Result<()>;

/// `proceed` is asked often, and can stop the work.
pub fn write_folder(
    images: &Images,
    Extras { settings, beside, finish }: &Extras,
    to: &Path,
    chunk_bytes: usize,
    events: &Events,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<SeedFile> {
    let (staging, once) = (stage(to)?, events.with_each_warning_once());
    let check_count =
        |chunks: usize| fat32_warning(chunks, chunk_bytes).into_iter().for_each(|text| once.warning(text));
    // A full folder fails the write, so the warning must not wait for the end. Only raw layers get smaller.
    let chunks_of =
        |blobs: &mut dyn Iterator<Item = &Blob>| (blobs.map(Blob::size).sum::<u64>() / chunk_bytes as u64) as usize;
    if chunks_of(&mut images.local()) > FAT32_CHUNKS {
        check_count(chunks_of(&mut images.local().filter(|blob| is_raw(blob).is_ok_and(|is_raw| !is_raw))));
    }
    let seed_file = write_files(images, beside, staging.path(), chunk_bytes, events, proceed, &check_count)
        .with_context(|| format!("cannot pack {}", to.display()))?;
    if !settings.is_empty() {
        fs::write(staging.path().join(SETTINGS_FILE), format!("{:#}\n", serde_json::json!(settings)))
            .with_context(|| format!("cannot pack {}", to.display()))?;
    }
    finish.map_or(Ok(()), |finish| finish(staging.path()))?;
    events.step("Flushing to the disk");
    staging.commit()?;
    Ok(seed_file)
}

fn fat32_warning(chunks: usize, chunk_bytes: usize) -> Option<String> {
    (chunks > FAT32_CHUNKS).then(|| {
        let larger = (chunk_bytes >> 20).saturating_mul(16).min(super::MAX_CHUNK_MIB);
        format!(
            "this payload has more chunks than the {FAT32_CHUNKS} that one FAT32 folder holds; \
             for such a stick, pack it with --chunk-size {larger}Mi"
        )
    })
}

/// `before_chunk` gets each chunk's number, and can stop the work.
pub fn write_files(
    images: &Images,
    beside: &Beside,
    folder: &Path,
    chunk_bytes: usize,
    events: &Events,
    proceed: &dyn Fn() -> Result<()>,
    check_count: &dyn Fn(usize),
) -> Result<SeedFile> {
    let write =
        |name: &str, bytes: &[u8]| write_out(&folder.join(name), bytes).with_context(|| format!("cannot write {name}"));
    let mut numbers = 0..;
    let seed_file = super::pack_in(chunk_bytes, images, beside, events, proceed, &mut |chunk| {
        let number = numbers.next().unwrap_or_default();
        check_count(number + 1);
        write(&chunk_name(number), chunk)
    })?;
    beside.write(folder)?;
    let mut bytes = seed_file.to_bytes();
    if let Some(list) = beside.list() {
        // The injector has no use for them, so they are no field of `SeedFile`.
        let mut json = serde_json::json!(seed_file);
        json[BESIDE_KEY] = serde_json::from_slice(&list)?;
        bytes = format!("{json}\n").into();
    }
    write(SeedFile::NAME, &bytes)?;
    Ok(seed_file)
}

fn write_out(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let mut file = fs::File::create(path)?;
    std::io::Write::write_all(&mut file, bytes)?;
    staging::begin_flush(&file);
    Ok(())
}

/// What is in `folder` beside a `seed.json` of ours, its chunks and `extras`. Without such a `seed.json`, that is all.
pub fn foreign_files(folder: &Path, extras: &[String]) -> std::io::Result<Vec<String>> {
    let is_payload = fs::read(folder.join(SeedFile::NAME))
        .is_ok_and(|bytes| SeedFile::parse_up_to(&bytes, SeedFile::PATCH_FORMAT).is_ok());
    let is_ours = |name: &String| {
        let number = name.strip_prefix("chunk-").and_then(|number| number.parse().ok());
        (number.is_some_and(|number| chunk_name(number) == *name) || name == SeedFile::NAME || extras.contains(name))
            && folder.join(name).symlink_metadata().is_ok_and(|own| own.is_file())
    };
    Ok(staging::names_in(folder)?.into_iter().filter(|name| !is_payload || !is_ours(name)).collect())
}
