//! Makes the original image names work, by a block in each node's registry files.
//!
//! `plan` decides which nodes get the block, and the ledger lists them. `setup` starts the relays on the mirror's port, has
//! `writers` put the block on the nodes, and proves it. `ending` takes it off again.

mod ending;
mod faults;
mod health;
mod joiners;
pub mod manual;
mod objects;
mod plan;
mod preflight;
mod setup;
mod writers;

pub use ending::{go_back, retire_the_old};
pub use faults::explain_pull;
pub use health::{problems, unproved};
pub use joiners::joiners;
pub use manual::Instructions;
pub use objects::relays;
pub use plan::{Failures, REMOVE_SETTINGS, plan, planned_ledger, with_pull_names};
pub use preflight::{obstacles, other_mirror, refuse_a_node_port};
pub use setup::{Mirrored, note_proved, start, start_relays};
pub use writers::Writers;

#[cfg(test)]
pub use objects::{Job, writer};
