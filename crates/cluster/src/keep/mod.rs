//! Holds images on the nodes against the kubelet's garbage collection, for `load --keep`.

mod hold;
mod objects;
mod plan;

pub use hold::start;
pub use objects::keys;
pub use plan::{lack_of_room, plan, stale};

#[cfg(test)]
pub use objects::{Priority, keepers};
