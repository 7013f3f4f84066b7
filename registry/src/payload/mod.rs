//! Reads a payload: a gzipped tar of an OCI layout, cut into chunks. `docs/payload.md` gives the format.

mod chunk_folder;
mod chunks;
mod data_folder;
mod joined;
mod program;
mod seed_file;
mod unpack;

pub use chunk_folder::ChunkFolder;
pub use chunks::{Chunks, chunk_name};
pub use program::read_program;
pub use seed_file::{ChunkRecord, SeedFile};
pub use unpack::unpack;
