//! One file for each place that images live. Each is recognised by its content alone.

mod docker_archive;
mod docker_v1;
pub mod oci_layout;
pub mod packed;
mod skopeo_dir;

use super::listing::Listing;
use super::tree::Tree;
use crate::spool::Spool;
use anyhow::Result;
use ociseed_registry::index::{self, Dialect};

/// The images at the top of `tree`, or `None` if it has no format that we know. A payload is not looked for here, since it may lie
/// in several folders.
pub fn read(tree: &Tree, spool: &Spool) -> Result<Option<Listing>> {
    let zarf_images = tree.folder("images");
    let listing = if oci_layout::is_in(tree) {
        oci_layout::read(tree, Dialect::Ociseed, spool)
    } else if zarf_images.has(index::FILE) && (tree.has("zarf.yaml") || tree.archive().is_some()) {
        oci_layout::read(&zarf_images, Dialect::Zarf, spool)
    } else if docker_archive::is_in(tree) {
        docker_archive::read(tree, spool)
    } else if skopeo_dir::is_in(tree) {
        skopeo_dir::read(tree)
    } else if docker_v1::is_in(tree) {
        docker_v1::read(tree)
    } else {
        return Ok(None);
    };
    listing.map(Some)
}

/// The first byte of a JSON file that is not white space.
fn json_opening(tree: &Tree, name: &str) -> Option<u8> {
    tree.file(name).ok()??.head(256).ok()?.trim_ascii_start().first().copied()
}
