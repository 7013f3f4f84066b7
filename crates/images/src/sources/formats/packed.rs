//! A payload that `pack` wrote.

use super::oci_layout;
use crate::model::omitted;
use crate::pack::beside::{self, Beside};
use crate::signatures::{Payload, SIGNATURE_FILE};
use crate::sources::archive::{self, Opened};
use crate::sources::limits::BLOB_BYTES;
use crate::sources::listing::Listing;
use crate::sources::pieces::Piece;
use crate::sources::tree::Tree;
use crate::spool::Spool;
use anyhow::{Result, bail};
use ociseed_base::Problem;
use ociseed_registry::index::{self, Dialect};
use ociseed_registry::limits;
use ociseed_registry::payload::{Chunks, SeedFile};
use std::sync::Arc;

const OTHER_FOLDERS: &str = "if the payload lies in several folders, give them all";

pub fn read(files: &Piece, spool: &Spool) -> Result<Listing> {
    let seed_file = files.read(SeedFile::NAME, limits::INDEX_BYTES)?;
    let no_seed_file = Problem::new("it has chunks, but seed.json is missing; copy the payload again");
    let seed_file = seed_file.ok_or(no_seed_file.hint(OTHER_FOLDERS))?;
    let chunks = match Chunks::open_whole_or_delta(Arc::new(files.clone())) {
        Err(cause) if files.is_incomplete() => bail!(Problem::new(cause.to_string()).hint(OTHER_FOLDERS)),
        outcome => outcome?,
    };
    let Opened::Archive(archive) = chunks.read(|tar| archive::open_stream(tar, None, spool))? else {
        bail!("its chunks do not hold a tar archive");
    };
    if let Some(escape) = &archive.escape {
        bail!("{escape} leaves the payload");
    }
    let layout = Tree::in_archive(&files.path, archive);
    chunks.check_index(&layout.read(index::FILE, limits::INDEX_BYTES)?)?;
    let mut listing = oci_layout::read(&layout, Dialect::Ociseed, spool)?;
    if chunks.is_delta() {
        let (list, origin) = (layout.read(omitted::FILE, limits::INDEX_BYTES)?, files.path.display().to_string());
        for blob in omitted::parse(&list, &origin, &|digest| listing.blobs.find(digest))? {
            anyhow::ensure!(blob.size() < BLOB_BYTES, "{} gives {} a size over the limit", omitted::FILE, blob.digest);
            listing.blobs.add("", blob);
        }
    }
    let signature = files.read(SIGNATURE_FILE, limits::MANIFEST_BYTES)?;
    let mut beside = Beside::default();
    if layout.has(beside::LIST) {
        beside = Beside::checked(&layout.read(beside::LIST, limits::MANIFEST_BYTES)?, |name| files.file(name))?;
    }
    Ok(Listing { payload: Some(Payload { sha256: chunks.sha256().clone(), seed_file, signature, beside }), ..listing })
}
