//! The folder to publish: a payload, the injectors, and the checksums of both. Nothing in it is secret.

use anyhow::Result;
use ociseed_base::Events;
use ociseed_images::Images;
use ociseed_node::{Arch, Injectors};
use ociseed_registry::digest::Digest;
use ociseed_registry::limits::CHUNK_BYTES;
use ociseed_registry::payload::{SeedFile, chunk_name};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const SUMS: &str = "SHA256SUMS";

pub struct Published {
    pub seed_file: SeedFile,
    pub injectors: BTreeMap<Arch, Digest>,
    /// Of the list of all other checksums, so that a script's size does not grow with the payload.
    pub sums: Digest,
}

fn injector_name(arch: impl std::fmt::Display) -> String {
    format!("ociseed-injector-{arch}")
}

pub fn write(
    images: &Images,
    injectors: &Injectors,
    folder: &Path,
    events: &Events,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Published> {
    fs::create_dir(folder)?;
    let seed_file =
        ociseed_images::pack::write_files(images, &Default::default(), folder, CHUNK_BYTES, events, proceed, &drop)?;
    let mut sums: Vec<(String, Digest)> =
        seed_file.chunks.iter().enumerate().map(|(number, chunk)| (chunk_name(number), chunk.sha256.clone())).collect();
    sums.push((SeedFile::NAME.into(), Digest::of(&seed_file.to_bytes())));
    let mut injector_sums = BTreeMap::new();
    for (arch, injector) in &injectors.0 {
        fs::write(folder.join(injector_name(arch)), &injector.binary)?;
        injector_sums.insert(*arch, injector.digest().clone());
        sums.push((injector_name(arch), injector.digest().clone()));
    }
    let list: String = sums.iter().map(|(name, sum)| format!("{}  {name}\n", sum.hex())).collect();
    fs::write(folder.join(SUMS), &list)?;
    Ok(Published { seed_file, injectors: injector_sums, sums: Digest::of(list.as_bytes()) })
}

pub fn foreign_files(folder: &Path) -> std::io::Result<Vec<String>> {
    ociseed_images::pack::foreign_files(folder, &[SUMS.into(), injector_name(Arch::Amd64), injector_name(Arch::Arm64)])
}
