//! A payload that `pack` wrote.

use super::oci_layout;
use crate::images::omitted;
use crate::signatures::{Payload, SIGNATURE_FILE};
use crate::sources::archive::{self, Opened};
use crate::sources::limits::BLOB_BYTES;
use crate::sources::listing::Listing;
use crate::sources::tree::Tree;
use crate::spool::Spool;
use anyhow::{Result, bail};
use ociseed_registry::index::{self, Dialect};
use ociseed_registry::limits;
use ociseed_registry::payload::{ChunkFolder, Chunks, SeedFile, chunk_name};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

pub fn is_in(tree: &Tree) -> bool {
    tree.has(SeedFile::NAME) || tree.has(&chunk_name(0))
}

pub fn read(tree: &Tree, spool: &Spool) -> Result<Listing> {
    anyhow::ensure!(tree.has(SeedFile::NAME), "it has chunks, but seed.json is missing; copy the payload again");
    let chunks = Chunks::open_whole_or_delta(Arc::new(tree.clone()))?;
    let Opened::Archive(archive) = chunks.read(|tar| archive::open_stream(tar, None, spool))? else {
        bail!("its chunks do not hold a tar archive");
    };
    if let Some(escape) = &archive.escape {
        bail!("{escape} leaves the payload");
    }
    let layout = Tree::in_archive(&tree.path, archive);
    chunks.check_index(&layout.read(index::FILE, limits::INDEX_BYTES)?)?;
    let mut listing = oci_layout::read(&layout, Dialect::Ociseed, spool)?;
    if chunks.is_delta() {
        let (list, origin) = (layout.read(omitted::FILE, limits::INDEX_BYTES)?, tree.path.display().to_string());
        for blob in omitted::parse(&list, &origin, &|digest| listing.blobs.find(digest))? {
            anyhow::ensure!(blob.size() < BLOB_BYTES, "{} gives {} a size over the limit", omitted::FILE, blob.digest);
            listing.blobs.add("", blob);
        }
    }
    let signature = tree.has(SIGNATURE_FILE).then(|| tree.read(SIGNATURE_FILE, limits::MANIFEST_BYTES)).transpose()?;
    let payload = Payload {
        sha256: chunks.sha256().clone(),
        seed_file: tree.read(SeedFile::NAME, limits::INDEX_BYTES)?,
        signature,
    };
    Ok(Listing { payload: Some(payload), ..listing })
}

impl ChunkFolder for Tree {
    fn path(&self) -> &Path {
        &self.path
    }

    fn names(&self) -> ociseed_registry::Result<Vec<String>> {
        let names = Tree::names(self).map_err(|cause| self.unreadable("", cause))?;
        Ok(names.iter().map(|name| name.to_string_lossy().into_owned()).collect())
    }

    fn open(&self, name: &str) -> ociseed_registry::Result<(u64, Box<dyn Read>)> {
        let open = || -> io::Result<(u64, Box<dyn Read>)> {
            let file = self.file(name).map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound)?;
            Ok((file.size(), Box::new(file.open()?)))
        };
        open().map_err(|cause| self.unreadable(name, cause))
    }
}
