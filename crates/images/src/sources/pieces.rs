//! Puts a payload together whose files lie in several folders, or have the names that a disc has given them.

use super::tree::Tree;
use crate::extent::Extent;
use crate::pack::beside;
use crate::signatures::SIGNATURE_FILE;
use anyhow::{Context, Result};
use ociseed_registry::digest::{Algorithm, Digest, HashingReader};
use ociseed_registry::limits;
use ociseed_registry::payload::{ChunkFolder, ChunkRecord, SeedFile, chunk_name};
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const CHUNK_PREFIX: &str = "chunk-";

/// The files of a payload that one folder has, which may not be all.
#[derive(Clone)]
pub struct Piece {
    pub path: PathBuf,
    /// By the names that `pack` gave them.
    files: BTreeMap<String, Extent>,
}

impl Piece {
    /// `None` if the folder has no file of a payload.
    pub fn in_folder(tree: &Tree) -> Result<Option<Self>> {
        let mut files = BTreeMap::new();
        for name in tree.names().unwrap_or_default().iter().filter_map(|name| name.to_str()) {
            let Some(original) = original_name(name) else { continue };
            // Where both are there, the other one is no file of ours, and is reported if it looks like a chunk.
            if beside::NAMES.contains(&original.as_str()) && tree.path.join(name).is_dir() {
                continue;
            }
            let key = if original != name && tree.has(&original) { name.into() } else { original };
            files.extend(tree.file(name)?.map(|extent| (key, extent)));
        }
        let is_payload = files.keys().any(|name| name == SeedFile::NAME || is_chunk(name));
        if !is_payload {
            return Ok(None);
        }
        let mut piece = Self { path: tree.path.clone(), files };
        piece.find_shortened_chunks(tree)?;
        Ok(Some(piece))
    }

    /// The oldest form of ISO 9660 has eight characters for a name, so only its content tells which chunk a file is.
    fn find_shortened_chunks(&mut self, tree: &Tree) -> Result<()> {
        let names = tree.names().unwrap_or_default();
        let is_shortened =
            |name: &&str| name.to_ascii_uppercase().starts_with("CHUNK") && original_name(name).is_none();
        let mut by_content = BTreeMap::new();
        for name in names.iter().filter_map(|name| name.to_str()).filter(is_shortened) {
            by_content.extend(tree.file(name)?.and_then(|file| Some((sha256_of(&file)?, file))));
        }
        if !by_content.is_empty()
            && let Some(seed_file) = self.seed_file()
        {
            for (name, record) in self.missing_chunks(&seed_file) {
                self.files.extend(by_content.get(&record.sha256).map(|file| (name, file.clone())));
            }
        }
        Ok(())
    }

    pub fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.files.get(name) else { return Ok(None) };
        anyhow::ensure!(file.size() <= limit, "{name} has {} bytes, over the limit of {limit}", file.size());
        file.to_vec().map(Some).with_context(|| format!("cannot read {name}"))
    }

    pub fn file(&self, name: &str) -> Option<Extent> {
        self.files.get(name).cloned()
    }

    fn seed_file(&self) -> Option<SeedFile> {
        SeedFile::parse_up_to(&self.read(SeedFile::NAME, limits::INDEX_BYTES).ok()??, SeedFile::PATCH_FORMAT).ok()
    }

    /// Whether another folder could complete it.
    pub fn is_incomplete(&self) -> bool {
        match self.seed_file() {
            Some(seed_file) => !self.missing_chunks(&seed_file).is_empty(),
            None => !self.files.contains_key(SeedFile::NAME),
        }
    }

    fn missing_chunks<'a>(&self, seed_file: &'a SeedFile) -> Vec<(String, &'a ChunkRecord)> {
        let chunks = seed_file.chunks.iter().enumerate().map(|(number, record)| (chunk_name(number), record));
        chunks.filter(|(name, _)| !self.files.contains_key(name)).collect()
    }

    /// Takes in the files of `other`, if those are of the same payload.
    fn absorb(&mut self, other: &Self, seed_file: &SeedFile) -> bool {
        let belongs = match other.seed_file() {
            Some(theirs) => theirs.to_bytes() == seed_file.to_bytes(),
            // Two payloads have the same names for their chunks. One that is right tells, and damage is found later.
            None => self.missing_chunks(seed_file).iter().any(|(name, record)| {
                let chunk = other.files.get(name).filter(|chunk| chunk.size() == record.size);
                chunk.and_then(sha256_of).as_ref() == Some(&record.sha256)
            }),
        };
        if belongs {
            for (name, file) in &other.files {
                self.files.entry(name.clone()).or_insert(file.clone());
            }
        }
        belongs
    }
}

/// Joins those of the incomplete `pieces` that belong together. Each has a mark, and the one with `seed.json` keeps its own.
pub fn join<M>(mut pieces: Vec<(M, Piece)>) -> Vec<(M, Piece)> {
    let mut joined = Vec::new();
    while let Some((position, seed_file)) =
        pieces.iter().enumerate().find_map(|(position, (_, piece))| Some((position, piece.seed_file()?)))
    {
        let (mark, mut payload) = pieces.remove(position);
        pieces.retain(|(_, other)| !payload.absorb(other, &seed_file));
        joined.push((mark, payload));
    }
    joined.extend(pieces);
    joined
}

fn sha256_of(file: &Extent) -> Option<Digest> {
    HashingReader::new(file.open().ok()?, Algorithm::Sha256).drain().ok()
}

fn is_chunk(name: &str) -> bool {
    name.strip_prefix(CHUNK_PREFIX)
        .and_then(|number| number.parse().ok())
        .is_some_and(|number| chunk_name(number) == name)
}

/// ISO 9660 has only capitals, digits, `_` and one dot, and may add a version such as `;1`.
fn original_name(name: &str) -> Option<String> {
    let bare = name.split(';').next()?.trim_end_matches('.');
    let as_on_a_disc = |text: &str| text.to_ascii_uppercase().replace(['-', '.'], "_");
    let spelling = as_on_a_disc(bare);
    if let Some(known) =
        [SeedFile::NAME, SIGNATURE_FILE].into_iter().chain(beside::NAMES).find(|known| as_on_a_disc(known) == spelling)
    {
        return Some(known.into());
    }
    match spelling.as_str() {
        "SEED_JSO" => return Some(SeedFile::NAME.into()),
        "SEED_SIG_JSO" => return Some(SIGNATURE_FILE.into()),
        "INSTALL_JSO" => return Some(beside::INSTALL.into()),
        "HISTORY_JSO" => return Some(beside::HISTORY.into()),
        _ => {}
    }
    let chunk =
        spelling.strip_prefix("CHUNK_").map(|number| format!("{CHUNK_PREFIX}{number}")).filter(|name| is_chunk(name));
    // Whatever else `cat chunk-*` would join is kept, so that it is refused.
    if chunk.is_none() && name.starts_with(CHUNK_PREFIX) { Some(name.into()) } else { chunk }
}

impl ChunkFolder for Piece {
    fn path(&self) -> &Path {
        &self.path
    }

    fn names(&self) -> ociseed_registry::Result<Vec<String>> {
        Ok(self.files.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> ociseed_registry::Result<(u64, Box<dyn Read>)> {
        let open = || -> io::Result<(u64, Box<dyn Read>)> {
            let file = self.files.get(name).ok_or(io::ErrorKind::NotFound)?;
            Ok((file.size(), Box::new(file.open()?)))
        };
        open().map_err(|cause| self.unreadable(name, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_discs_names_lead_back_to_ours() {
        for (name, expected) in [
            ("CHUNK_000012", Some("chunk-000012")),
            ("chunk_000012.;1", Some("chunk-000012")),
            ("SEED.JSON;1", Some("seed.json")),
            ("SEED_SIGSTORE.JSON", Some("seed.sigstore.json")),
            ("chunk-000012 (1)", Some("chunk-000012 (1)")),
            ("CHUNK_12", None),
            ("index.json", None),
        ] {
            assert_eq!(original_name(name).as_deref(), expected, "{name}");
        }
    }
}
