//! Holds images on the nodes against the kubelet's garbage collection, for `load --keep`.

mod health;
mod hold;
mod objects;

pub use health::{lack_of_room, stale};
pub use hold::start;
pub use objects::{keys, shares};

#[cfg(test)]
pub use objects::keepers;
