//! How a running seed is doing, and what it holds. Start with [`inspect`].

pub mod advice;
pub mod drift;
mod findings;
mod inspect;
mod listing;
pub mod missing;
pub mod reach;

pub use findings::{NodeCheck, State, Trouble, of_nodes};
pub use inspect::{Status, inspect, read_images};
pub use listing::{Listing, listing};
