//! Bounds on untrusted input. Each lies well above what real images need.

/// One manifest or nested index. Registries commonly stop at the same size.
pub const MANIFEST_BYTES: u64 = 4 << 20;

/// A layout's `index.json`, and a payload's `seed.json`.
pub const INDEX_BYTES: u64 = 16 << 20;

/// Blobs in a payload. Each takes one memory map, and Linux allows 65,530 of those by default.
pub const BLOBS: usize = 50_000;

/// The blobs of a streamed replica's old and new images together.
pub const BLOBS_DURING_A_CHANGE: usize = 60_000;

/// A replica may have this many more maps for the gzip forms of layers, and as many for files that it maps anew.
pub const SPARE_MAPS: usize = 2_000;

/// Entries in one archive.
pub const TAR_ENTRIES: usize = 200_000;

/// The headers of one archive entry, long names and pax records included.
pub const TAR_HEADER_BYTES: u64 = 64 << 10;

/// What a payload may hold beside its layout.
pub const FOREIGN_BYTES: u64 = 64 << 20;

/// One chunk: exactly what a ConfigMap or a Secret holds.
pub const CHUNK_BYTES: usize = 1 << 20;

/// The agent, once it is unpacked.
pub const PROGRAM_BYTES: u64 = 16 << 20;
