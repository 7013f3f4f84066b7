//! Turns chunks into a verified store, trusting nothing in them.

use super::Chunks;
use super::data_folder::DataFolder;
use crate::digest::{Digest, HashingReader};
use crate::store::Store;
use crate::tar_guard::{TarGuard, contained_path};
use crate::{Error, Result, index, limits};
use std::io::{self, Read};
use std::path::Path;

/// Writes the payload's layout into `data`. On failure, nothing that was written stays.
pub fn unpack(chunks: &Chunks, data: &Path) -> Result<Store> {
    let mut folder = DataFolder::open(data)?;
    let store = chunks.read(|tar| extract(tar, &mut folder))?;
    chunks.check_index(&store.index)?;
    folder.keep();
    Ok(store)
}

fn extract(tar: &mut dyn Read, folder: &mut DataFolder) -> Result<Store> {
    let malformed = |cause: io::Error| Error::malformed("the payload", &cause);
    let guard = TarGuard::default();
    let mut archive = tar::Archive::new(guard.reader(tar));
    let mut entries = archive.entries().map_err(malformed)?;
    let mut store = Store::default();
    let mut foreign_bytes = 0u64;

    while let Some(mut entry) = guard.next(&mut entries).map_err(malformed)? {
        let written = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (kind, size) = (entry.header().entry_type(), entry.size());
        let is_plain = kind.is_file() || kind.is_dir() || kind.is_pax_global_extensions();
        let Some(name) = contained_path(&written).filter(|_| is_plain) else {
            return Err(Error::UnsafeEntry(written));
        };

        if let Some(digest) = Digest::from_layout_path(&name).filter(|_| kind.is_file()) {
            let mut content = HashingReader::new(&mut entry, digest.algorithm());
            let bytes = folder.write(&digest.layout_path(), size, &mut content)?;
            let actual = content.finish();
            if actual != digest {
                return Err(Error::CorruptBlob { blob: digest, actual });
            }
            store.insert_verified(digest, bytes);
            within("the payload", store.blobs.len() as u64, limits::BLOBS as u64, "blobs")?;
        } else if kind.is_file() && (name == index::FILE || name == index::LAYOUT_FILE) {
            within(&name, size, limits::INDEX_BYTES, "bytes")?;
            let bytes = folder.write(&name, size, &mut entry)?;
            if name == index::FILE {
                store.index = bytes;
            }
        } else {
            // Other tools leave files of their own in a layout. They are passed over, not written.
            foreign_bytes = foreign_bytes.saturating_add(size);
            within("what the payload holds beside its layout", foreign_bytes, limits::FOREIGN_BYTES, "bytes")?;
            io::copy(&mut entry, &mut io::sink()).map_err(malformed)?;
        }
    }
    if store.index.is_empty() {
        return Err(Error::malformed("the payload", &"it has no index.json, so it is not an OCI layout"));
    }
    Ok(store)
}

fn within(what: &str, amount: u64, limit: u64, unit: &'static str) -> Result<()> {
    if amount > limit { Err(Error::TooLarge { what: what.into(), limit, unit }) } else { Ok(()) }
}
