//! How a running seed is doing, and what it holds. Start with [`inspect()`].

pub mod advice;
pub mod drift;
mod inspect;
mod listing;
pub mod missing;
pub mod reach;
mod replicas;
mod troubles;

pub use inspect::{Status, free_disk, inspect, read_images};
pub use listing::{Listing, listing};
pub use replicas::State;
pub use troubles::{NodeCheck, Remedy, Trouble, of_nodes};
