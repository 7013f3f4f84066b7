//! Old layers, unpacked for as long as some patch still needs them.

use super::scratch::Filling;
use crate::model::Blob;
use crate::spool::Spool;
use anyhow::Result;
use bytes::Bytes;
use ociseed_base::Problem;
use ociseed_patch::Base;
use ociseed_registry::digest::Digest;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// The first job that needs it unpacks it. Its scratch files go when the last job lets go of it.
type OldLayer = OnceLock<Result<Base, Problem>>;

/// The old layers of one job, or of all jobs while they are handed out.
#[derive(Default)]
pub struct OldLayers(BTreeMap<Digest, Arc<OldLayer>>);

impl OldLayers {
    /// Those of `digests`, shared with each other job that names them.
    pub fn share<'a>(&mut self, digests: impl IntoIterator<Item = &'a Digest>) -> Self {
        let mut shared = Self::default();
        for digest in digests {
            shared.0.insert(digest.clone(), self.0.entry(digest.clone()).or_default().clone());
        }
        shared
    }

    /// `blob` is one of them, and is local by now.
    pub fn unpacked(&self, blob: &Blob) -> Result<&Base, Problem> {
        let layer = self.0.get(&blob.digest).ok_or_else(|| Problem::new("it was not planned as an old layer"))?;
        let outcome = layer.get_or_init(|| unpack(blob).map_err(as_problem));
        outcome.as_ref().map_err(Problem::clone)
    }
}

fn as_problem(cause: anyhow::Error) -> Problem {
    cause.downcast().unwrap_or_else(|cause| Problem::new(format!("{cause:#}")))
}

fn unpack(blob: &Blob) -> Result<Base> {
    let text_spool = Spool::default();
    let match_spool = Spool::default();
    let mut text = Filling::new(text_spool.reserve(u64::MAX)?);
    let mut matches = Filling::new(match_spool.reserve(u64::MAX)?);
    let outcome = ociseed_patch::unpack(&mut blob.open()?, &mut text, &mut matches);
    text.check_disk()?;
    matches.check_disk()?;
    outcome?;
    Ok(Base::new(map(&text_spool)?, map(&match_spool)?))
}

/// A patch reads all over an old layer, which may be larger than the memory.
fn map(spool: &Spool) -> Result<Bytes> {
    // SAFETY: the file has no name, and this process writes to it no more. So nothing changes or shortens it while it is mapped.
    let mapped = unsafe { memmap2::Mmap::map(&*spool.file()?) }?;
    Ok(Bytes::from_owner(mapped))
}
