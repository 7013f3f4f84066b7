//! Finds what a delta leaves out, and the bases of its patches, among the files that the folder has from earlier sticks.

use super::Output;
use crate::extent::Extent;
use crate::model::{Blob, Content, Images};
use ociseed_registry::digest::{Digest, HashingReader};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use walkdir::WalkDir;

pub fn find(images: &Images, outputs: &BTreeMap<String, Output>, folder: &Path) -> Content {
    let mut search = Search { wanted: BTreeMap::new(), found: Content::default() };
    for blob in images.omitted() {
        let bases = blob.patches().iter().flat_map(|patch| &patch.bases);
        for wanted in bases.chain([blob]).filter(|wanted| wanted.is_omitted()) {
            search.wanted.entry(wanted.size()).or_default().push(wanted.digest.clone());
        }
    }
    for (path, output) in outputs {
        search.look_at(&folder.join(path), Some(&output.blob.digest));
    }

    // A file may have been renamed, and a chart's archive has its version in its name.
    let mut complete = images.content.clone();
    complete.borrow_from(&search.found);
    if complete.blobs.values().any(Blob::is_omitted) {
        for entry in WalkDir::new(folder).same_file_system(true).into_iter().flatten() {
            search.look_at(entry.path(), None);
        }
    }
    search.found
}

struct Search {
    /// By their sizes.
    wanted: BTreeMap<u64, Vec<Digest>>,
    found: Content,
}

impl Search {
    /// `planned` is the digest that this run wants the file to have.
    fn look_at(&mut self, path: &Path, planned: Option<&Digest>) -> Option<()> {
        let size = path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?.len();
        let candidates = self.wanted.get_mut(&size)?;
        let algorithm = candidates.first()?.algorithm();
        let file = File::open(path).ok()?;
        let digest = HashingReader::new(&file, algorithm).drain().ok()?;
        if candidates.contains(&digest) {
            candidates.retain(|candidate| *candidate != digest);
            // Any other file may be replaced before it is read, and so is kept open.
            let stays = planned == Some(&digest);
            let extent =
                if stays { Extent::whole_file(path, size) } else { Extent::in_open_file(file.into(), 0, size) };
            self.found.add(Blob::local(digest, extent, path.display().to_string()));
        }
        Some(())
    }
}
