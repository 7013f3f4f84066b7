//! Where a streamed seed's images lie: the choice of a medium, the volumes and their StatefulSets, and their removal.

mod bind;
mod choice;
mod claims;
mod clear;
mod folder;
mod health;
mod hosts;
mod objects;
mod restart;
mod room;

pub use bind::{await_growth, bind};
pub use choice::{Choice, choose};
pub use claims::class_claims;
pub use clear::{Cleaner, Erasure, await_removal, uncleared, warn_of_retained};
pub use folder::{Folder, Role};
pub use health::{absence, node_of, problems};
pub use hosts::{folders, is_available, place_on};
pub use objects::{DATA_FOLDER, Set, Slot, claims, folders_of, mount, revision, sets, slots, stateful_set, volumes};
pub use restart::{go_back, restart, try_out};
pub use room::{floor, foreseen_shortage, shortage};
