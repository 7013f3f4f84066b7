//! The folder to publish: a payload, the two programs, and the checksums of all. Nothing in it is secret.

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
    pub agents: BTreeMap<Arch, Digest>,
    /// Of the list of all other checksums, so that a script's size does not grow with the payload.
    pub sums: Digest,
}

fn injector_name(arch: Arch) -> String {
    format!("ociseed-injector-{arch}")
}

/// A host fetches it only to edit its registry files.
fn agent_name(arch: Arch) -> String {
    format!("ociseed-agent-{arch}")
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
    let mut agents = BTreeMap::new();
    for (arch, injector) in &injectors.0 {
        fs::write(folder.join(injector_name(*arch)), &injector.binary)?;
        injector_sums.insert(*arch, injector.digest().clone());
        sums.push((injector_name(*arch), injector.digest().clone()));
        fs::write(folder.join(agent_name(*arch)), injector.agent.program()?)?;
        agents.insert(*arch, injector.agent.sha256.clone());
        sums.push((agent_name(*arch), injector.agent.sha256.clone()));
    }
    let list: String = sums.iter().map(|(name, sum)| format!("{}  {name}\n", sum.hex())).collect();
    fs::write(folder.join(SUMS), &list)?;
    Ok(Published { seed_file, injectors: injector_sums, agents, sums: Digest::of(list.as_bytes()) })
}

pub fn foreign_files(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut ours = vec![SUMS.into()];
    ours.extend(Arch::ALL.map(injector_name));
    ours.extend(Arch::ALL.map(agent_name));
    ociseed_images::pack::foreign_files(folder, &ours)
}
