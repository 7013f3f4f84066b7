//! Holds images on the nodes against the kubelet's garbage collection, for `load --keep`.

mod hold;
mod objects;

pub use hold::start;
pub use objects::{keys, shares};

#[cfg(test)]
pub use objects::keepers;
