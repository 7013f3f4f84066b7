//! Bounds on sources, beside those of `ociseed_registry::limits`. `docs/sources.md` lists them all.

/// Indexes within indexes.
pub const INDEX_DEPTH: usize = 16;

/// Archives within each other.
pub const NESTING: usize = 6;

/// Folders within each other, inside archives too.
pub const FOLDER_DEPTH: usize = 64;

/// Links followed for one path of an archive.
pub const LINK_HOPS: usize = 16;

/// An image's config, and the `manifest.json` of `docker save`.
pub const CONFIG_BYTES: u64 = 16 << 20;

pub const INVENTORY_BYTES: u64 = 64 << 20;

/// Far above any real blob. It keeps a sum of sizes that are only stated from overflowing.
pub const BLOB_BYTES: u64 = 1 << 44;

const EXPANSION_GIB: u64 = 8;
const EXPANSION_RATIO: u64 = 200;

pub fn max_expansion(compressed: u64) -> u64 {
    compressed.saturating_mul(EXPANSION_RATIO).saturating_add(EXPANSION_GIB << 30)
}

/// Refuses a decompression bomb.
pub fn check_expansion(compressed: u64, expanded: u64) -> std::io::Result<()> {
    if expanded <= max_expansion(compressed) {
        return Ok(());
    }
    Err(std::io::Error::other(format!(
        "it expands past the limit of {EXPANSION_GIB} GiB plus {EXPANSION_RATIO} times its size; \
         if that is intended, unpack it first"
    )))
}
