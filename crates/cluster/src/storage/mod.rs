//! Where a streamed seed's images lie: the choice of a medium, the volumes and their StatefulSets, and their removal.

mod bind;
mod choice;
mod claims;
mod clear;
mod folder;
mod health;
mod hosts;
mod objects;
mod ordinals;
mod restart;
mod room;
mod trial;

pub use bind::{await_growth, bind};
pub use choice::{Choice, choose};
pub use claims::{WantedClaims, class_claims};
pub use clear::{Cleaner, Erasure, await_removal, uncleared, warn_of_retained};
pub use folder::{Folder, Role};
pub use health::{absence, node_of, problems};
pub use hosts::{folders, is_available, located_on};
pub use objects::{
    DATA_FOLDER, Slot, claims, folder_path, folders_of, known_folders, mount, revision, sets, slots, stateful_set,
    volumes,
};
pub use restart::{Pace, go_back, restart};
pub use room::{Forecast, floor, shortage};
pub use trial::try_out;
