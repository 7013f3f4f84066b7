//! Copies an index, and all that it reaches, from another replica. It trusts only the index's digest.
//!
//! It uses the registry's ordinary routes, so the peer may be of any release.

use super::blob_folder::{BlobFolder, Incoming, Progress};
use super::peer::Peer;
use crate::digest::Digest;
use crate::index::{self, Dialect};
use crate::manifest::{Descriptor, Manifest};
use crate::{Error, Result, http, limits};
use hyper::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue, RANGE};
use std::collections::BTreeSet;

/// What the peer has lost is left out, and the catalog then tells of it.
pub(super) fn copy(folder: &mut BlobFolder, index: &Digest, peer: Peer, progress: Progress) -> Result<()> {
    let mut copy = Copy { folder, peer, progress, seen: BTreeSet::new(), refused: None };
    let found = copy.peer.document(&format!("{}?digest={index}", http::INDEX_PATH), limits::INDEX_BYTES)?;
    let found = found.filter(|bytes| Digest::with(index.algorithm(), bytes) == *index);
    let bytes = found.ok_or_else(|| copy.peer.error(&"it has other images, or none"))?;

    let entries = index::parse(&bytes, Dialect::Ociseed)?;
    let mut repositories =
        Vec::from_iter(entries.iter().filter_map(|entry| Some(entry.name.as_ref()?.repository.served())));
    repositories.dedup();
    for entry in &entries {
        // A referrer is in the repository of its subject, which only its manifest tells.
        let own = entry.name.as_ref().map(|name| [name.repository.served()]);
        for repository in own.as_ref().map_or(&repositories[..], |own| own) {
            if copy.image(repository, &entry.descriptor)? {
                break;
            }
        }
    }
    // The peer may mend what it has just heard of, so this copy does not count as all that it can give.
    copy.refused.take().map_or(Ok(()), Err)?;
    copy.folder.keep(index, &bytes)
}

struct Copy<'a> {
    folder: &'a mut BlobFolder,
    peer: Peer,
    progress: Progress<'a>,
    seen: BTreeSet<Digest>,
    /// About a blob of which the peer has sent other bytes.
    refused: Option<Error>,
}

enum Task {
    Fetch(Descriptor),
    /// A manifest is kept after its parts, so that one on disk is always complete.
    Keep(Digest, Vec<u8>),
}

impl Copy<'_> {
    /// Gives whether the repository has it. An index's children may be absent, which the catalog judges afterwards.
    fn image(&mut self, repository: &str, root: &Descriptor) -> Result<bool> {
        let mut tasks = vec![Task::Fetch(root.clone())];
        while let Some(task) = tasks.pop() {
            match task {
                Task::Keep(digest, bytes) => self.folder.keep(&digest, &bytes)?,
                Task::Fetch(part) if self.seen.contains(&part.digest) => {}
                Task::Fetch(part) if !part.is_manifest() => self.blob(repository, &part)?,
                Task::Fetch(part) => {
                    let Some(bytes) = self.manifest(repository, &part.digest)? else { continue };
                    let manifest = Manifest::parse(&part, &bytes)?;
                    manifest.blobs().try_for_each(|blob| self.blob(repository, blob))?;
                    self.seen.insert(part.digest.clone());
                    tasks.push(Task::Keep(part.digest, bytes));
                    tasks.extend(manifest.children().iter().cloned().map(Task::Fetch));
                }
            }
        }
        Ok(self.seen.contains(&root.digest))
    }

    fn manifest(&mut self, repository: &str, digest: &Digest) -> Result<Option<Vec<u8>>> {
        if let Some(held) = self.folder.store.get(digest) {
            return Ok(Some(held.to_vec()));
        }
        match self.peer.document(&format!("/v2/{repository}/manifests/{digest}"), limits::MANIFEST_BYTES)? {
            Some(bytes) if Digest::with(digest.algorithm(), &bytes) != *digest => self.refuse(digest).map(|()| None),
            found => Ok(found),
        }
    }

    fn blob(&mut self, repository: &str, Descriptor { digest, size, .. }: &Descriptor) -> Result<()> {
        if self.folder.store.get(digest).is_some() {
            return Ok(());
        }
        let offset = Some(self.folder.part_size(digest)).filter(|part| part < size).unwrap_or(0);
        let mut headers = HeaderMap::new();
        if offset == 0 {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        } else if let Ok(range) = HeaderValue::from_str(&format!("bytes={offset}-")) {
            headers.insert(RANGE, range);
        }
        let head = self.peer.get(&format!("/v2/{repository}/blobs/{digest}"), headers)?;
        match head.status {
            200 | 206 if head.is_gzip || head.length == size - offset => {
                let incoming =
                    Incoming { offset, size: *size, is_gzip: head.is_gzip, input: &mut self.peer.connection };
                match self.folder.take(digest, incoming, self.progress) {
                    Err(Error::CorruptBlob { .. }) => self.refuse(digest),
                    outcome => outcome,
                }
            }
            404 => Ok(()),
            status => {
                Err(self.peer.error(&format_args!("it answers for {digest} with {status} and {} bytes", head.length)))
            }
        }
    }

    /// Has the peer hash its own copy again.
    fn refuse(&mut self, digest: &Digest) -> Result<()> {
        self.refused = Some(self.peer.error(&format_args!("its blob {digest} does not match its digest")));
        self.peer.document(&format!("{}?digest={digest}", http::CHECK_PATH), limits::MANIFEST_BYTES).map(drop)
    }
}
