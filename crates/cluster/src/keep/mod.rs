//! Holds images on the nodes against the kubelet's garbage collection, for `load --keep`. Start with `hooks`.

mod hold;
mod hooks;
mod objects;
mod plan;

pub use hooks::Keeping;
pub use plan::{lack_of_room, plan};

#[cfg(test)]
pub use {
    objects::{Priority, keepers},
    plan::stale,
};
