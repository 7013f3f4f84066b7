//! skopeo's `dir:` transport: `manifest.json` is the manifest itself, and blobs lie beside it under their bare digest.

use crate::model::Blob;
use crate::sources::listing::{BlobFinder, GivenName, Listing, Root};
use crate::sources::tree::Tree;
use anyhow::Result;
use ociseed_registry::digest::Digest;
use ociseed_registry::limits;

const MANIFEST: &str = "manifest.json";

pub fn is_in(tree: &Tree) -> bool {
    let is_manifest = |json: serde_json::Value| json.get("schemaVersion").is_some();
    super::json_opening(tree, MANIFEST) == Some(b'{')
        && (tree.has("version") || tree.read_json(MANIFEST).is_ok_and(is_manifest))
}

pub fn read(tree: &Tree) -> Result<Listing> {
    let mut blobs = BlobFinder { tree: Some((tree.clone(), paths)), ..Default::default() };
    let manifest = Blob { origin: tree.origin(MANIFEST), ..Blob::made(tree.read(MANIFEST, limits::MANIFEST_BYTES)?) };
    let root = Root { descriptor: blobs.add("", manifest), name: GivenName::None, has_new_digest: false };
    Ok(Listing { roots: vec![root], blobs, ..Default::default() })
}

fn paths(digest: &Digest) -> Vec<String> {
    let stems = [digest.hex().to_owned(), digest.as_str().replace(':', "-")];
    stems.iter().flat_map(|stem| ["", ".manifest.json", ".tar"].map(|suffix| format!("{stem}{suffix}"))).collect()
}
