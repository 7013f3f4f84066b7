//! Makes the original image names work, by a block in each node's registry files.

mod ending;
mod faults;
mod health;
pub mod manual;
mod objects;
mod plan;
mod preflight;
mod setup;
mod writers;

pub use ending::{go_back, retire_the_old};
pub use faults::explain_pull;
pub use health::{unmirrored, unproved, without_joiners};
pub use manual::Instructions;
pub use objects::{joiners, relays};
pub use plan::{Failures, REMOVE_SETTINGS, asked, ledger, with_pull_names};
pub use preflight::{obstacles, other_mirror};
pub use setup::{Mirrored, note_proved, refuse_a_node_port, start, start_relays};
pub use writers::Writers;

#[cfg(test)]
pub use objects::writer;
