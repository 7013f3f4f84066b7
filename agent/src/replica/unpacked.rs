//! A replica that has the payload's chunks. If a blob is damaged, it makes all the files anew.

use super::scrub::{FILES_A_TURN, LOOK_EVERY};
use crate::threads::spawn;
use ociseed_registry::catalog::Catalog;
use ociseed_registry::digest::Digest;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::http::Replica;
use ociseed_registry::index::Dialect;
use ociseed_registry::payload::{Chunks, unpack};
use ociseed_registry::probe::Probe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

struct Unpacked {
    replica: Arc<Replica>,
    chunks: Chunks,
    data: PathBuf,
    probe: Probe,
}

pub fn start(
    replica: &Arc<Replica>,
    folder: PathBuf,
    sha256: Option<Digest>,
    data: &Path,
    probe: Probe,
) -> Result<Arc<RwLock<Catalog>>, Fatal> {
    let chunks = Chunks::open(Arc::new(folder), sha256)?;
    let unpacked = Unpacked { replica: replica.clone(), chunks, data: data.into(), probe };
    replica.integrity.watch(data);
    let (first, blobs) = unpacked.unpack()?;
    unpacked.trust(&blobs);
    let catalog = Arc::new(RwLock::new(first));
    let served = catalog.clone();
    spawn(move || {
        loop {
            std::thread::sleep(LOOK_EVERY);
            unpacked.mend(&served);
        }
    })?;
    Ok(catalog)
}

impl Unpacked {
    fn unpack(&self) -> ociseed_registry::Result<(Catalog, Vec<Digest>)> {
        let store = unpack(&self.chunks, &self.data)?;
        let blobs = store.digests().cloned().collect();
        Ok((Catalog::new(store, Dialect::Ociseed, &self.probe)?, blobs))
    }

    fn trust(&self, blobs: &[Digest]) {
        for digest in blobs {
            self.replica.integrity.trust(digest);
        }
    }

    fn mend(&self, served: &RwLock<Catalog>) {
        let integrity = &self.replica.integrity;
        integrity.sweep(FILES_A_TURN);
        for digest in integrity.suspects() {
            if integrity.verify(&digest, &mut |_| ()).unwrap_or(false) {
                integrity.trust(&digest);
            } else {
                self.replica.metrics().count_damaged_blob();
                // The kubelet starts the next try, which says what is wrong.
                let Ok((catalog, blobs)) = self.unpack() else { std::process::exit(1) };
                let mut served = served.write().unwrap_or_else(PoisonError::into_inner);
                *served = catalog;
                self.trust(&blobs);
            }
            integrity.acquit(&digest);
        }
    }
}
